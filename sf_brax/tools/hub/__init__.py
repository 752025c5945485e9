"""Runs on the Hugging Face Hub. Nothing here imports torch or JAX."""
