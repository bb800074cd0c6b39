import torch
import triton
import triton.language as tl


@triton.heuristics({"WIDTH": lambda args: triton.next_power_of_2(args["n_cols"])})
@triton.jit
def rows_in_turn(out, inp, stride, n_rows, n_cols, WIDTH: tl.constexpr):
    cols = tl.arange(0, WIDTH)
    inside = cols < n_cols
    for row in tl.range(tl.program_id(0), n_rows, tl.num_programs(0), num_stages=2):
        z = tl.load(inp + row * stride + cols, mask=inside, other=float("-inf")).to(tl.float32)
        p = tl.exp2((z - z.max(0)) * 1.4426950408889634)
        tl.store(out + row * stride + cols, (p * (1.0 / p.sum(0))).to(tl.float16), mask=inside)


def run(x):
    assert x.is_cuda and x.dtype == torch.float16
    sms = torch.cuda.get_device_properties(x.device).multi_processor_count
    out = torch.empty(x.shape, device="cuda", dtype=x.dtype)
    with torch.cuda.device(x.device):
        rows_in_turn[(min(4 * sms, x.shape[0]),)](out, x, x.stride(0), *x.shape, num_warps=8)
    return out
