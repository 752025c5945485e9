"""Brax's envs."""
