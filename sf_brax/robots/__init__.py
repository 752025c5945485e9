"""From a maker's model file to a robot that stands. It uses MuJoCo and NumPy, and no JAX."""
