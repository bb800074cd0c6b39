"""Reads the tunings out of CUB's headers. It needs the `cccl` extra; a run reads only what it wrote."""
