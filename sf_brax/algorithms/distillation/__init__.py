"""Distillation trains a student to act as the run that `--teacher` names."""
