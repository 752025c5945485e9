"""MuJoCo Playground's envs."""
