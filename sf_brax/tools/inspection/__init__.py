"""Reads runs back, ours and other trainers', and reports on them without torch or JAX."""
