"""What runs inside a user's own program: recording its Triton launches, and serving them with winners.

`reach`, `calls` and `server` are copied into an exported patch, so they import nothing else of khone's.
"""
