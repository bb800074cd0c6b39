"""For each head and token in turn: state = exp(gate) * state + kᵀ v, and out = q state / sqrt(key_dim)."""

import torch

# Batch, tokens, heads, key size and value size: MiniMax-Text-01's lightning attention, and Mamba-2 1.3B.
GRADER_SHAPES = [(3, 8192, 64, 128, 128), (4, 2048, 64, 128, 64)]
CHECK_SHAPES = [(1, 1, 1, 16, 16), (2, 37, 2, 32, 16), (1, 128, 1, 128, 128), (1, 300, 2, 64, 32)]
CHUNK = 256


def make_inputs(shape, dtype, device):
    batch, tokens, heads, key_dim, value_dim = shape
    sizes = (key_dim, key_dim, value_dim)
    q, k, v = (torch.randn(batch, tokens, heads, size, dtype=dtype, device=device) for size in sizes)
    # A token is remembered for about a hundred steps, and so across chunks.
    return q, k, v, torch.nn.functional.logsigmoid(torch.randn(batch, tokens, heads, device=device)) / 64


def reference(q, k, v, gate):
    """The recurrence, taken a chunk of tokens at a time."""
    state, outs = gate.new_zeros(len(q), q.shape[2], q.shape[3], v.shape[3]), []
    for chunk in zip(*(tensor.split(CHUNK, dim=1) for tensor in (q, k, v, gate[..., None])), strict=True):
        qs, ks, vs, gates = (tensor.transpose(1, 2).to(gate.dtype) for tensor in chunk)
        decay = gates.cumsum(2)
        within = (qs @ ks.mT) * (decay - decay.mT).clamp(max=0).exp().tril()
        outs.append((within @ vs + (qs * decay.exp()) @ state).transpose(1, 2))
        state = decay[:, :, -1:].exp() * state + (ks * (decay[:, :, -1:] - decay).exp()).mT @ vs
    return (torch.cat(outs, dim=1) * q.shape[3] ** -0.5).to(v.dtype), state


def canonical_work(batch, tokens, heads, key_dim, value_dim):
    """Bytes: q, k, v and the gates read once, and the output and the last state written once."""
    return 4 * batch * heads * (tokens * (key_dim + value_dim + 1) + key_dim * value_dim)
