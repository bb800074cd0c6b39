"""Turns a change to the representation back into source, with the author's names and comments."""
