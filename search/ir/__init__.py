"""The one representation of a program: a graph of the values that its kernels and its host code compute.

Variables, helpers, aliases and the order of operands leave no mark on it, so a move that reads it cannot depend on
them. Each value still knows where it was written.
"""
