"""Typed, frozen settings, and the flags that follow from them."""
