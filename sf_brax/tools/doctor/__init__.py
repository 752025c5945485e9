"""The checks of `sf-brax doctor`. Each returns what it found, or raises what is wrong."""
