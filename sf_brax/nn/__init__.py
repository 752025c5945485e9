"""This package has the actor-critic's layers, distributions, normalisers and optimisers."""
