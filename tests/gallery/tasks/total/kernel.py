import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({"BLOCK": 2048}), triton.Config({"BLOCK": 8192})]


@triton.autotune(configs=CONFIGS, key=["n"], reset_to_zero=["out_ptr"])
@triton.jit
def sum_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + at, mask=at < n, other=0.0)))


def run(x):
    out = torch.zeros((), dtype=x.dtype, device=x.device)
    sum_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out
