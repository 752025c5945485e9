"""The functions that a Python program calls to train, load a policy and make an env."""
