import torch
import triton
import triton.language as tl


@triton.autotune(configs=[triton.Config({"TILE": t}, num_warps=w) for t, w in ((512, 2), (2048, 8))], key=["count"])
@triton.jit
def _clamp(source, result, count, TILE: tl.constexpr):
    index = tl.program_id(axis=0) * TILE + tl.arange(0, TILE)
    value = tl.load(source + index, mask=index < count, other=0.0)
    tl.store(result + index, tl.where(value > 0, value, 0.0), mask=index < count)


def run(x):
    result = torch.zeros_like(x)
    _clamp[lambda meta: (triton.cdiv(len(x), meta["TILE"]),)](x, result, len(x))
    return result
