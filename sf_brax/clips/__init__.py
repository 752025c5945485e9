"""Motion clips are read, checked, and fitted to a robot here. See docs/clips.md."""
