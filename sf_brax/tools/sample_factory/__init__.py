"""Stock Sample Factory on our envs."""
