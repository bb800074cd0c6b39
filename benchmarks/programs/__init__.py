"""Whole programs on other people's packages, captured, tuned and served."""
