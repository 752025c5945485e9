"""Where two geoms touch. Each collider takes one pair, and gives a fixed number of points."""
