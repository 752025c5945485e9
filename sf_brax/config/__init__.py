"""Typed, frozen settings, the flags derived from them, presets and validation."""
