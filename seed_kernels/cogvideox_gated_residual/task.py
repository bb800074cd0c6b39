"""x + gate * update. The first `text_tokens` of each sequence take the text's gate, and the others the video's."""

import torch

# Batch, tokens, width and text tokens: CogVideoX 5B and 2B on 49 frames of 480×720, which are 13×30×45 tokens.
GRADER_SHAPES = [(4, 17776, 3072, 226), (2, 17776, 1920, 226)]
CHECK_SHAPES = [(1, 2, 1, 1), (2, 5, 37, 2), (1, 16, 128, 8), (2, 7, 530, 3)]


def make_inputs(shape, dtype, device):
    batch, tokens, width, text_tokens = shape
    x, update = (torch.randn(batch, tokens, width, dtype=dtype, device=device) for _ in range(2))
    text_gate, video_gate = (torch.randn(batch, width, dtype=dtype, device=device) for _ in range(2))
    return x, update, text_gate, video_gate, text_tokens


def reference(x, update, text_gate, video_gate, text_tokens):
    is_text = torch.arange(x.shape[1], device=x.device)[:, None] < text_tokens
    return torch.addcmul(x, torch.where(is_text, text_gate[:, None], video_gate[:, None]), update)


def canonical_work(batch, tokens, width, text_tokens):
    """Bytes: each input read once, and the output written once."""
    return 2 * batch * (3 * tokens + 2) * width
