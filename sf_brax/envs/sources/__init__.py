"""Where envs come from. `envs/registry.py` lists these."""
