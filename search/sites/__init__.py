"""Where a file can be tuned: the tiles, warps, stages and hints that its kernels take, and how to write each."""
