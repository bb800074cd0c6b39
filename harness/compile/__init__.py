"""Compiling a candidate without a GPU."""
