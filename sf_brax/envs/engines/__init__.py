"""An engine steps a batch of agents: by a fused kernel, by XLA, or in Python."""
