"""Turning a run's winners into a file."""
