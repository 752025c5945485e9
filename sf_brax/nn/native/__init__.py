"""This package is the native backend, which generates machine code for a CPU."""
