"""Paged attention for decoding: one program for each (sequence, KV head)."""

import torch
import triton
import triton.language as tl

TOKENS_PER_STEP = 32


@triton.jit
def paged_attention_kernel(
    output_ptr,
    query_ptr,
    key_cache_ptr,
    value_cache_ptr,
    block_table_ptr,
    seq_lens_ptr,
    scale,
    max_blocks,
    num_kv_heads,
    queries_per_kv,
    PAGE_SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PADDED_QUERIES: tl.constexpr,
    TILE: tl.constexpr,
):
    seq_idx = tl.program_id(0)
    kv_head_idx = tl.program_id(1)
    seq_len = tl.load(seq_lens_ptr + seq_idx)

    group = tl.arange(0, PADDED_QUERIES)
    dim = tl.arange(0, HEAD_SIZE)
    query_heads = (seq_idx * num_kv_heads + kv_head_idx) * queries_per_kv + group
    query_offsets = query_heads[:, None] * HEAD_SIZE + dim[None, :]
    head_mask = group[:, None] < queries_per_kv
    query = tl.load(query_ptr + query_offsets, mask=head_mask, other=0.0)

    running_max = tl.full([PADDED_QUERIES], -float("inf"), dtype=tl.float32)
    denominator = tl.zeros([PADDED_QUERIES], dtype=tl.float32)
    numerator = tl.zeros([PADDED_QUERIES, HEAD_SIZE], dtype=tl.float32)

    for step in range(tl.cdiv(seq_len, TILE)):
        positions = step * TILE + tl.arange(0, TILE)
        valid = positions < seq_len
        pages = tl.load(block_table_ptr + seq_idx * max_blocks + positions // PAGE_SIZE, mask=valid, other=0)
        slots = pages.to(tl.int64) * PAGE_SIZE + positions % PAGE_SIZE
        kv_offsets = (slots[:, None] * num_kv_heads + kv_head_idx) * HEAD_SIZE + dim[None, :]
        keys = tl.load(key_cache_ptr + kv_offsets, mask=valid[:, None], other=0.0)
        values = tl.load(value_cache_ptr + kv_offsets, mask=valid[:, None], other=0.0)

        logits = scale * tl.dot(query, tl.trans(keys))
        logits = tl.where(valid[None, :], logits, -float("inf"))
        next_max = tl.maximum(running_max, tl.max(logits, axis=1))
        probs = tl.exp(logits - next_max[:, None])
        rescale = tl.exp(running_max - next_max)
        denominator = denominator * rescale + tl.sum(probs, axis=1)
        numerator = numerator * rescale[:, None] + tl.dot(probs.to(values.dtype), values)
        running_max = next_max

    result = numerator / denominator[:, None]
    tl.store(output_ptr + query_offsets, result.to(output_ptr.dtype.element_ty), mask=head_mask)


def run(q, k_cache, v_cache, table, lengths):
    q, k_cache, v_cache = q.contiguous(), k_cache.contiguous(), v_cache.contiguous()
    table, lengths = table.contiguous(), lengths.contiguous()
    num_seqs, num_heads, head_size = q.shape
    page_size, num_kv_heads = k_cache.shape[1], k_cache.shape[2]
    queries_per_kv = num_heads // num_kv_heads
    output = torch.empty_like(q)
    paged_attention_kernel[(num_seqs, num_kv_heads)](
        output,
        q,
        k_cache,
        v_cache,
        table,
        lengths,
        head_size**-0.5,
        table.shape[1],
        num_kv_heads,
        queries_per_kv,
        PAGE_SIZE=page_size,
        HEAD_SIZE=head_size,
        # tl.dot needs at least 16 rows.
        PADDED_QUERIES=max(16, triton.next_power_of_2(queries_per_kv)),
        TILE=TOKENS_PER_STEP,
    )
    return output
