"""Checks of the tests, repeated for every env: `make sweeps`. They take about half an hour."""
