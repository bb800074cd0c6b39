"""The tasks as a Helion user would write them. Its tuner chooses tiles, reduction loops, indexing and program order."""

import helion.language as hl
import torch


def rmsnorm(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        wide = x[rows, :].to(torch.float32)
        scale = torch.rsqrt(torch.mean(wide * wide, dim=-1) + 1e-6)
        y[rows, :] = (wide * scale[:, None] * w[:].to(torch.float32)).to(y.dtype)
    return y


def softmax(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        y[rows, :] = torch.nn.functional.softmax(x[rows, :], dim=1)
    return y


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    c = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, cols in hl.tile([a.size(0), b.size(1)]):
        total = hl.zeros([rows, cols], dtype=torch.float32)
        for inner in hl.tile(a.size(1)):
            total = torch.addmm(total, a[rows, inner], b[inner, cols])
        c[rows, cols] = total.to(c.dtype)
    return c
