"""Batches of agents over torch tensors. A source provides an env, and an engine steps it."""
