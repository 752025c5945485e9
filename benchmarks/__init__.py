"""Measurements. Run each as `python -m benchmarks.NAME`, with nothing else running."""
