"""The run directory and its files. Nothing here imports torch or JAX."""
