"""Deciding whether a candidate is right."""
