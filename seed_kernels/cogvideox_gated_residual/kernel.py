import torch
import triton
import triton.language as tl


@triton.jit
def gated_add(res, upd, gate_txt, gate_vid, dst, numel, seq, channels, n_txt, XBLOCK: tl.constexpr):
    i = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    ok = i < numel
    # Flat index -> (batch, token, channel).
    c = i % channels
    s = (i // channels) % seq
    b = i // (channels * seq)
    g_txt = tl.load(gate_txt + b * channels + c, mask=ok)
    g_vid = tl.load(gate_vid + b * channels + c, mask=ok)
    g = tl.where(s < n_txt, g_txt, g_vid).to(tl.float32)
    tl.store(dst + i, tl.load(res + i, mask=ok).to(tl.float32) + g * tl.load(upd + i, mask=ok), mask=ok)


def run(x, update, text_gate, video_gate, text_tokens):
    x, update = x.contiguous(), update.contiguous()
    text_gate, video_gate = text_gate.contiguous(), video_gate.contiguous()
    dst = torch.empty_like(x)
    numel = x.numel()
    gated_add[((numel + 255) // 256,)](
        x, update, text_gate, video_gate, dst, numel, x.size(1), x.size(2), text_tokens, XBLOCK=256
    )
    return dst
