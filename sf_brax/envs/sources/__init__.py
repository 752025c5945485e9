"""Each source provides a family of envs. `envs/registry.py` lists them."""
