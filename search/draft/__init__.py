"""Drafts from PyTorch: as the seed where there is no kernel, and beside the seed where there is one."""
