"""This package is soft actor-critic (Haarnoja et al., arXiv 1812.05905)."""
