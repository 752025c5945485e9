"""A latent world model: `python -m sf_brax.world_model record | train | evaluate`."""

from sf_brax.world_model.command import main

__all__ = ["main"]
