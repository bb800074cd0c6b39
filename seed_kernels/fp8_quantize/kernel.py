import torch
import triton
import triton.language as tl

FP8_MAX = torch.finfo(torch.float8_e4m3fn).max


@triton.jit
def _token_scales(x, scales, hidden, fp8_max, CHUNK: tl.constexpr):
    token = tl.program_id(0)
    absmax = 0.0
    for offset in range(0, hidden, CHUNK):
        idx = offset + tl.arange(0, CHUNK)
        chunk = tl.load(x + token * hidden + idx, mask=idx < hidden, other=0.0).to(tl.float32)
        absmax = tl.maximum(absmax, tl.max(tl.abs(chunk)))
    tl.store(scales + token, tl.maximum(absmax, 1e-10) / fp8_max)


@triton.jit
def _cast_to_fp8(x, scales, codes, hidden, fp8_max, CHUNK: tl.constexpr):
    token = tl.program_id(0)
    idx = tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    chunk = tl.load(x + token * hidden + idx, mask=idx < hidden).to(tl.float32)
    scaled = tl.clamp(chunk / tl.load(scales + token), -fp8_max, fp8_max)
    tl.store(codes + token * hidden + idx, scaled.to(codes.dtype.element_ty), mask=idx < hidden)


def run(x):
    x = x.contiguous()
    tokens, hidden = x.shape
    scales = torch.empty((tokens, 1), dtype=torch.float32, device=x.device)
    codes = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    _token_scales[(tokens,)](x, scales, hidden, FP8_MAX, CHUNK=1024)
    _cast_to_fp8[(tokens, triton.cdiv(hidden, 1024))](x, scales, codes, hidden, FP8_MAX, CHUNK=1024)
    return codes, scales
