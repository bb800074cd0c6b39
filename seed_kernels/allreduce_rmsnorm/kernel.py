import torch
import torch.distributed as dist
import triton
import triton.language as tl


@triton.jit
def add_rmsnorm_kernel(total_ptr, residual_ptr, weight_ptr, normed_ptr, hidden, eps, BLOCK: tl.constexpr):
    start = tl.program_id(0) * hidden
    cols = tl.arange(0, BLOCK)
    mask = cols < hidden
    total = tl.load(total_ptr + start + cols, mask=mask, other=0.0).to(tl.float32)
    total += tl.load(residual_ptr + start + cols, mask=mask, other=0.0).to(tl.float32)
    # The reduced buffer is ours, so it becomes the new residual.
    tl.store(total_ptr + start + cols, total, mask=mask)
    scale = tl.rsqrt(tl.sum(total * total) / hidden + eps)
    tl.store(normed_ptr + start + cols, total * scale * tl.load(weight_ptr + cols, mask=mask), mask=mask)


def run(partial, residual, weight):
    total = partial.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    tokens, hidden = total.shape
    normed = torch.empty_like(total)
    add_rmsnorm_kernel[(tokens,)](
        total, residual.contiguous(), weight.contiguous(), normed, hidden, 1e-6, BLOCK=triton.next_power_of_2(hidden)
    )
    return normed, total
