import torch
import triton
import triton.language as tl


@triton.jit
def gather_kernel(cache_ptr, table_ptr, out_ptr, page_size, width, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    page = tl.load(table_ptr + token // page_size).to(tl.int64)
    source = cache_ptr + (page * page_size + token % page_size) * width
    for start in range(0, width, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        values = tl.load(source + cols, mask=cols < width)
        tl.store(out_ptr + token * width + cols, values, mask=cols < width)


def run(cache, table):
    cache = cache.contiguous()
    _, page_size, width = cache.shape
    n_tokens = table.numel() * page_size
    out = torch.empty(n_tokens, width, dtype=cache.dtype, device=cache.device)
    gather_kernel[(n_tokens,)](cache, table, out, page_size, width, BLOCK=256)
    return out
