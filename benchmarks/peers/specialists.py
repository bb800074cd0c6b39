"""For a task of the wider suite, the library kernel that its users would pick.

Each takes the task's inputs, changes whatever layouts the library wants changed once, and returns the call to time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Call = Callable[[], Any]


def _cudnn(reference: Callable[..., Any], *inputs: Any) -> Call:
    return partial(sdpa_kernel(SDPBackend.CUDNN_ATTENTION)(reference), *inputs)


def _flex_attention(_: object, q: Tensor, k: Tensor, v: Tensor, chosen: Tensor) -> Call:
    from torch.nn.attention.flex_attention import BlockMask, flex_attention

    *_, blocks, kept = chosen.shape
    counts, indices = torch.full_like(chosen[..., 0], kept), functional.pad(chosen, (0, blocks - kept))
    size = q.shape[2] // blocks
    mask = BlockMask.from_kv_blocks(torch.zeros_like(counts), torch.zeros_like(indices), counts, indices, size)
    options: Any = {"BLOCK_M": size, "BLOCK_N": size}
    return partial(torch.compile(flex_attention, dynamic=False), q, k, v, block_mask=mask, kernel_options=options)


def _grouped_mm(_: object, x: Tensor, weight: Tensor, offsets: Tensor) -> Call:
    ends = offsets[1:].clone()

    def call() -> Tensor:
        gate, up = torch._grouped_mm(x, weight.mT, ends).chunk(2, dim=-1)
        return functional.silu(gate) * up

    return call


def _scaled_mm(_: object, a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Call:
    return partial(torch._scaled_mm, a, b.T, a_scale.T.contiguous().T, b_scale.T, out_dtype=torch.bfloat16)


def _int4_mm(_: object, x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor) -> Call:
    """It has the even weight in the high bits, and computes (code - 8) * scale + offset."""
    packed = torch._convert_weight_to_int4pack(codes << 4 | codes >> 4, 8)
    both = torch.stack([scales, (8 - zeros.to(scales.dtype)) * scales], dim=-1).transpose(0, 1).contiguous()
    return partial(torch._weight_int4pack_mm, x, packed, x.shape[1] // scales.shape[1], both)


def _simple_gla(_: object, q: Tensor, k: Tensor, v: Tensor, gate: Tensor) -> Call:
    from fla.ops.simple_gla import chunk_simple_gla

    return partial(chunk_simple_gla, q, k, v, gate, output_final_state=True)


def _liger_loss(_: object, x: Tensor, weight: Tensor, labels: Tensor) -> Call:
    from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy

    leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()

    def call() -> tuple[Tensor, ...]:
        """It has gradients only for the sum of the losses, so it returns no loss for each token."""
        with torch.enable_grad():
            return torch.autograd.grad(liger_fused_linear_cross_entropy(*leaves, labels, reduction="sum"), leaves)

    return call


def _fused_adamw(_: object, *inputs: Any) -> Call:
    *tensors, step, lr, beta1, beta2, eps, decay = inputs
    steps = [torch.tensor(float(step), device=tensors[0].device)]
    settings = {"lr": lr, "beta1": beta1, "beta2": beta2, "weight_decay": decay, "eps": eps}
    lists = ([tensor] for tensor in tensors)
    return partial(torch._fused_adamw_, *lists, [], steps, **settings, amsgrad=False, maximize=False)


SPECIALISTS: dict[str, tuple[str, Callable[..., Call]]] = {
    "adamw": ("`torch._fused_adamw_`", _fused_adamw),
    "attention_backward": ("cuDNN", _cudnn),
    "fp8_block_gemm": ("`torch._scaled_mm`", _scaled_mm),
    "gated_linear_attention": ("flash-linear-attention", _simple_gla),
    "gqa_prefill": ("cuDNN", _cudnn),
    "linear_cross_entropy": ("Liger", _liger_loss),
    "moe_grouped_swiglu": ("`torch._grouped_mm`", _grouped_mm),
    "video_sparse_attention": ("FlexAttention", _flex_attention),
    "w4a16_decode": ("`torch._weight_int4pack_mm`", _int4_mm),
}
"""By task: the library's name, and a function of the reference and the inputs. `conv3d` in eager is cuDNN already."""
