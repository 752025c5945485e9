"""The CPU learner's matrix products, as generated machine code."""
