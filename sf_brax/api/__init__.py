"""What a Python program calls to train, and to load a policy."""
