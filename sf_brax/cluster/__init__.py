"""This package holds `task`, under the name that batch scripts know it by."""
