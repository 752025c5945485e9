"""This package turns a maker's file into a robot that stands, by MuJoCo and NumPy, without JAX."""
