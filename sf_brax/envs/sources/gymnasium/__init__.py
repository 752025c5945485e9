"""Gymnasium's envs, stepped in Python."""
