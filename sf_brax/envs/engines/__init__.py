"""What steps a batch of agents: a fused kernel, XLA, or Python."""
