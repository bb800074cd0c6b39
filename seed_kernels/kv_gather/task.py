"""Gather from a paged KV cache: out[i * page + t] = cache[table[i], t]."""

import torch

# Pages, tokens in a page, and values for each token: the keys of Qwen2.5-7B and Llama 3 8B, and DeepSeek-V3's latent.
GRADER_SHAPES = [(16384, 16, 512), (24576, 16, 1024), (4096, 64, 576)]
CHECK_SHAPES = [(1, 1, 1), (3, 2, 7), (5, 4, 128), (3, 3, 1025), (2, 2, 5000)]


def make_inputs(shape, dtype, device):
    pages, page, width = shape
    held = pages + pages // 4 + 1
    cache = torch.randn(held, page, width, dtype=dtype, device=device)
    return cache, torch.randperm(held, device=device)[:pages].to(torch.int32)


def reference(cache, table):
    return cache.index_select(0, table).flatten(0, 1)


def canonical_work(pages, page, width):
    """Bytes: each named page read once and written once, and the table."""
    return pages * (2 * 2 * page * width + 4)
