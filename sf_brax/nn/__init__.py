"""The actor-critic: its layers, distributions, normalisers and optimiser. Tensors in and out."""
