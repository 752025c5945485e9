"""Other trainers on stock Brax, unmodified but for the shims that each module describes."""
