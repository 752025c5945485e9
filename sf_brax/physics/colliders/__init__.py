"""Colliders find where two geoms touch. Each takes one pair, and gives a fixed number of points."""
