"""APPO is Sample Factory's PPO, with a decoupled loss for samples that lag."""
