"""Child processes, their signals and the memory that they share."""
