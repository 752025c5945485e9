"""A policy that plays in real time, driven from a browser."""
