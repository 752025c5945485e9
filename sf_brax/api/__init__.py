"""What a Python program calls to train, to load a policy and to make an env."""
