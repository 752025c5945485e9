"""A trained policy: find it, load it, play it, export it."""
