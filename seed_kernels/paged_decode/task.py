"""Each sequence's one query attends to its first `lengths[b]` tokens. Token t is in page `table[b, t // 16]`."""

import torch

PAGE = 16
# Sequences, their mean length, query heads, key heads and head size: Llama 3 8B and Qwen2.5-7B.
GRADER_SHAPES = [(128, 2560, 32, 8, 128), (16, 8192, 28, 4, 128)]
CHECK_SHAPES = [(1, 1, 1, 1, 16), (3, 9, 6, 2, 32), (2, 64, 7, 1, 128), (4, 90, 4, 2, 64)]


def make_inputs(shape, dtype, device):
    batch, mean, heads, kv_heads, dim = shape
    most = -(-(2 * mean - 1) // PAGE)
    q = torch.randn(batch, heads, dim, dtype=dtype, device=device)
    k_cache, v_cache = (torch.randn(batch * most, PAGE, kv_heads, dim, dtype=dtype, device=device) for _ in range(2))
    table = torch.randperm(batch * most, dtype=torch.int32, device=device).view(batch, most)
    # In pairs around the mean, so that every draw is the same amount of work.
    spread = torch.randint(mean, (batch // 2,), dtype=torch.int32, device=device)
    lengths = mean + torch.cat([spread, -spread, spread.new_zeros(batch % 2)])
    return q, k_cache, v_cache, table, lengths[torch.randperm(batch, device=device)]


def accepts(q, k_cache, v_cache, table, lengths):
    return lengths.min() >= 1 and lengths.max() <= PAGE * table.shape[1]


def reference(q, k_cache, v_cache, table, lengths):
    tokens = torch.arange(PAGE * table.shape[1], device=q.device)
    is_live = tokens < lengths[:, None]
    slots = table[:, tokens // PAGE] * PAGE + tokens % PAGE
    slots = torch.where(is_live, slots, slots[:, :1])
    k, v = (cache.flatten(0, 1)[slots].transpose(1, 2) for cache in (k_cache, v_cache))
    grouped = q.unflatten(1, (k.shape[1], -1))
    return torch.nn.functional.scaled_dot_product_attention(grouped, k, v, is_live[:, None, None]).flatten(1, 2)


def canonical_work(batch, mean, heads, kv_heads, dim):
    """Bytes: the live keys and values, the queries and the output."""
    return 2 * 2 * batch * dim * (mean * kv_heads + heads)
