"""The scripts behind the figures in docs/benchmarks.md. Run each with `python -m benchmarks.NAME`."""
