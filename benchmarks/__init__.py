"""Measurements. Run each as `python -m benchmarks.NAME` from the checkout, with nothing beside it."""
