"""Compiling and judging on an existing Dask cluster. It needs the `cluster` extra."""
