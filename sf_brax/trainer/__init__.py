"""The training loop as plain objects, with no signals or processes. Read `loop.py` first."""
