"""Analysis of traces, with no GPU and no torch."""
