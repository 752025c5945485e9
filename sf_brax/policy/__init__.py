"""This package finds, loads, plays and exports a trained policy."""
