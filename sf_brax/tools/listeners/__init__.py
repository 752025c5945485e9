"""Listeners follow a run from the side, in the supervisor. None imports torch or JAX."""
