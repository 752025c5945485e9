"""What follows a run from the side, in the supervisor. Nothing here imports torch or JAX."""
