"""Sweeps, on Slurm or on one machine. Nothing here imports torch or JAX."""
