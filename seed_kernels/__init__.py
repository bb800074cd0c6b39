"""The built-in tasks, one folder each. They are data: the harness loads them by path."""
