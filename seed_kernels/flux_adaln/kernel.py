import torch
import triton
import triton.language as tl


@triton.jit
def _layer_norm(X, Y, D, eps, BLOCK_D: tl.constexpr):
    row = tl.program_id(0)
    d = tl.arange(0, BLOCK_D)
    x = tl.load(X + row * D + d, mask=d < D, other=0.0).to(tl.float32)
    centered = tl.where(d < D, x - tl.sum(x) / D, 0.0)
    rstd = 1 / tl.sqrt(tl.sum(centered * centered) / D + eps)
    tl.store(Y + row * D + d, centered * rstd, mask=d < D)


@triton.jit
def _modulate(Y, SHIFT, SCALE, OUT, L, D, BLOCK_D: tl.constexpr):
    row = tl.program_id(0)
    d = tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D)
    image = row // L
    y = tl.load(Y + row * D + d, mask=d < D).to(tl.float32)
    scale = tl.load(SCALE + image * D + d, mask=d < D).to(tl.float32)
    shift = tl.load(SHIFT + image * D + d, mask=d < D).to(tl.float32)
    tl.store(OUT + row * D + d, y * (1 + scale) + shift, mask=d < D)


def layer_norm(x: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    B, L, D = x.shape
    y = torch.empty_like(x)
    _layer_norm[(B * L,)](x, y, D, eps, BLOCK_D=triton.next_power_of_2(D))
    return y


def modulate(y: torch.Tensor, shift: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    B, L, D = y.shape
    out = torch.empty_like(y)
    _modulate[(B * L, triton.cdiv(D, 1024))](y, shift, scale, out, L, D, BLOCK_D=1024)
    return out


def run(x: torch.Tensor, shift: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return modulate(layer_norm(x.contiguous()), shift.contiguous(), scale.contiguous())
