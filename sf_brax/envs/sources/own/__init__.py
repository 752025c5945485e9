"""A user's own JAX env."""
