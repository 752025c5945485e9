"""This package decides a run's settings. `resolve.py` has the order in which its layers apply."""
