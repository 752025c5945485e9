"""Inspection reads our runs and other trainers', and reports on them without torch or JAX."""
