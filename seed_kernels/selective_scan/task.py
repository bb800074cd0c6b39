"""For each channel and token in turn, with step = softplus(delta):

state = exp(step * a) * state + step * u * b, and out = state · c + d * u.
"""

import torch

# Batch, tokens, channels and state size: Mamba 2.8B and 370M.
GRADER_SHAPES = [(40, 1024, 5120, 16), (4, 2048, 2048, 16)]
CHECK_SHAPES = [(1, 1, 1, 16), (2, 3, 7, 4), (1, 16, 64, 16), (1, 35, 40, 16)]


def make_inputs(shape, dtype, device):
    batch, tokens, channels, size = shape
    u = torch.randn(batch, tokens, channels, dtype=dtype, device=device)
    delta = torch.randn_like(u).mul_(2).sub_(2)
    a = -torch.randn(channels, size, device=device).sub(1).exp()
    b, c = (torch.randn(batch, tokens, size, dtype=dtype, device=device) for _ in range(2))
    return u, delta, a, b, c, torch.randn(channels, device=device)


def accepts(u, delta, a, b, c, d):
    """The state decays."""
    return a.max() <= 0


def reference(u, delta, a, b, c, d):
    steps = torch.nn.functional.softplus(delta.to(a.dtype))[..., None]
    state, outs = a.new_zeros(len(u), *a.shape), []
    for t in range(u.shape[1]):
        state = (steps[:, t] * a).exp() * state + steps[:, t] * u[:, t, :, None] * b[:, t, None]
        outs.append((state * c[:, t, None]).sum(-1))
    return (torch.stack(outs, dim=1) + d * u).to(u.dtype)


def canonical_work(batch, tokens, channels, size):
    """Bytes: each input read once, and the output written once."""
    return 2 * batch * tokens * (3 * channels + 2 * size) + 4 * channels * (size + 1)
