import torch
import triton
import triton.language as tl

SIDE = torch.cuda.Stream()


@triton.jit
def half(x_ptr, y_ptr, first, last, BLOCK: tl.constexpr):
    at = first + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.maximum(tl.load(x_ptr + at, mask=at < last), 0.0), mask=at < last)


def run(x):
    y, n = torch.empty_like(x), x.numel()
    grid, main = (triton.cdiv(n, 2048),), torch.cuda.current_stream()
    SIDE.wait_stream(main)
    with torch.cuda.stream(SIDE):
        half[grid](x, y, 0, n // 2, 1024)
    half[grid](x, y, n // 2, n, 1024)
    main.wait_stream(SIDE)
    return y
