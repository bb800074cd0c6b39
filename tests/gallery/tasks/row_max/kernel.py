import torch
import triton
import triton.language as tl


@triton.jit
def max_kernel(x_ptr, value_ptr, index_ptr, M, N, ROWS: tl.constexpr, COLS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    cols = tl.arange(0, COLS)
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    x = tl.load(x_ptr + rows[:, None] * N + cols[None, :], mask=inside, other=-float("inf"))
    values, indices = tl.max(x, axis=1, return_indices=True)
    tl.store(value_ptr + rows, values, mask=rows < M)
    tl.store(index_ptr + rows, indices, mask=rows < M)


def run(x):
    M, N = x.shape
    values, indices = x.new_empty(M), x.new_empty(M, dtype=torch.int64)
    max_kernel[(triton.cdiv(M, 4),)](x, values, indices, M, N, ROWS=4, COLS=triton.next_power_of_2(N))
    return values, indices
