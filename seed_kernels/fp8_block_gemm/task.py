"""a bᵀ in bfloat16, where a[i, k] stands for itself times a_scale[i, k // 128], and b[j, k] for itself times
b_scale[j // 128, k // 128].
"""

import torch

BLOCK = 128
# Tokens, outputs and inputs: DeepSeek-V3's attention output, and the up projection of its queries.
GRADER_SHAPES = [(4096, 7168, 16384), (4096, 24576, 1536)]
CHECK_SHAPES = [(1, 16, 128), (5, 130, 200), (64, 128, 256), (70, 200, 384)]


def make_inputs(shape, dtype, device):
    m, n, k = shape
    a, b = ((100 * torch.randn(rows, k, device=device)).clamp(-448, 448).to(torch.float8_e4m3fn) for rows in (m, n))
    blocks = -(-k // BLOCK)
    a_scale, b_scale = (1e-3 * torch.randn(rows, blocks, device=device).exp() for rows in (m, -(-n // BLOCK)))
    return a, a_scale, b, b_scale


def accepts(a, a_scale, b, b_scale):
    return a_scale.min() >= 0 and b_scale.min() >= 0


def reference(a, a_scale, b, b_scale):
    n, k = b.shape
    a = a.to(a_scale.dtype) * a_scale.repeat_interleave(BLOCK, 1)[:, :k]
    b = b.to(b_scale.dtype) * b_scale.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:n, :k]
    return (a @ b.T).to(torch.bfloat16)


def canonical_work(m, n, k):
    return 2 * m * n * k
