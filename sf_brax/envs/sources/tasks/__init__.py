"""Tasks: `velocity:ROBOT`, a TOML file that describes one, or a user's own."""
