import torch
import triton
import triton.language as tl


@triton.jit
def _norm(X, W, Y, sx, rows, D, TILE: tl.constexpr, EPS: tl.constexpr = 1e-6):
    """One token for each program."""
    token = tl.program_id(axis=0).to(tl.int64)
    if token >= rows:
        return
    X = X + token * sx
    Y = Y + token * sx
    lane = tl.arange(0, TILE)
    energy = tl.zeros((), dtype=tl.float32)
    for step in range((D + TILE - 1) // TILE):
        ok = step * TILE + lane < D
        v = tl.load(X + step * TILE + lane, ok, 0.0).to(tl.float32)
        part = (v * v).sum()
        energy = energy + part
    rms = tl.sqrt(energy / D + EPS)
    for step in range(tl.cdiv(D, TILE)):
        ok = lane < D - step * TILE
        v = tl.load(X + lane + TILE * step, ok)  # padded lanes are never stored
        tl.store(Y + lane + TILE * step, v / rms * tl.load(W + step * TILE + lane, ok), ok)


def run(hidden, weight):
    out = torch.empty_like(hidden)
    tokens = hidden.shape[0]
    _norm[(tokens + 1,)](
        hidden,
        weight,
        out,
        hidden.stride(0),
        tokens,  # one program too many, on purpose
        hidden.shape[1],
        2048,
        num_warps=8,
    )
    return out
