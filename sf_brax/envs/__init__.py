"""Batched Brax envs over torch tensors, stepped by a fused kernel or by XLA."""
