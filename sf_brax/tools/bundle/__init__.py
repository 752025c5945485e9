"""A bundle holds all that a controller needs to run a policy, in one folder."""
