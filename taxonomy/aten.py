"""Labels for ATen operators: by name, and more finely by the shapes that they ran on."""

import math
import re
from collections.abc import Sequence

from taxonomy.vocabulary import UNKNOWN, Label, label

Size = tuple[int, ...]
Operator = tuple[str, tuple[Size, ...], Size]
"""A name, the shapes of its tensor arguments, and the shape of its first result."""

_OPERATORS = {
    "matmul_gemm": "mm addmm matmul linear bilinear einsum tensordot scaled_mm int_mm addmm_activation linalg_matmul",
    "matmul_bmm": "bmm baddbmm addbmm grouped_mm",
    "matmul_matvec": "mv addmv dot vdot inner",
    "conv_conv1d_standard": "conv1d conv_tbc",
    "conv_conv2d_standard": "conv2d convolution cudnn_convolution mkldnn_convolution slow_conv2d convolution_mode",
    "conv_conv2d_depthwise": "conv_depthwise2d",
    "conv_conv3d_standard": "conv3d slow_conv3d conv_depthwise3d",
    "conv_convtranspose1d": "conv_transpose1d",
    "conv_convtranspose2d": "conv_transpose2d cudnn_convolution_transpose slow_conv_transpose2d",
    "conv_convtranspose3d": "conv_transpose3d slow_conv_transpose3d",
    **{f"activation_{name}": name for name in ("elu", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "mish")},
    **{f"activation_{name}": name for name in ("selu", "sigmoid", "softplus", "softsign", "tanh")},
    "activation_hardtanh": "hardtanh relu6",
    "activation_relu": "relu threshold",
    "activation_swish": "silu",
    "activation_other": "celu prelu rrelu glu log_sigmoid hardshrink softshrink erf",
    "normalization_batchnorm": "batch_norm batch_norm_legit batch_norm_legit_no_training cudnn_batch_norm"
    " batch_norm_impl_index batch_norm_with_update batch_norm_no_update",
    "normalization_groupnorm": "group_norm",
    "normalization_instancenorm": "instance_norm",
    "normalization_layernorm": "layer_norm",
    "normalization_rmsnorm": "rms_norm fused_rms_norm",
    "normalization_l2norm": "norm linalg_norm linalg_vector_norm",
    "normalization_frobeniusnorm": "frobenius_norm linalg_matrix_norm",
    "softmax_softmax": "softmax safe_softmax",
    "softmax_log_softmax": "log_softmax",
    "softmax_logsumexp": "logsumexp logcumsumexp",
    "pooling_avg_pool": "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d",
    "pooling_max_pool": "max_pool1d max_pool2d max_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
    **{f"reduction_{name}": name for name in ("argmax", "argmin", "cumprod", "cumsum", "prod")},
    "reduction_max": "max amax cummax topk sort argsort kthvalue any",
    "reduction_min": "min amin cummin aminmax all",
    "reduction_mean": "mean nanmean var std var_mean std_mean median",
    "reduction_sum": "sum nansum trace count_nonzero bincount histc",
    "attention_scaled_dot_product": "scaled_dot_product_attention scaled_dot_product_attention_math flash_attention"
    " scaled_dot_product_flash_attention scaled_dot_product_flash_attention_for_cpu efficient_attention"
    " scaled_dot_product_efficient_attention scaled_dot_product_cudnn_attention multi_head_attention",
    "loss_cross_entropy": "cross_entropy_loss cross_entropy nll_loss nll_loss_nd nll_loss2d binary_cross_entropy"
    " binary_cross_entropy_with_logits",
    "loss_hinge": "hinge_embedding_loss margin_ranking_loss multi_margin_loss",
    "loss_huber": "huber_loss smooth_l1_loss l1_loss",
    "loss_kldiv": "kl_div",
    "loss_mse": "mse_loss",
    "loss_triplet_margin": "triplet_margin_loss",
    "elementwise_add": "add addcmul addcdiv lerp",
    "elementwise_sub": "sub rsub subtract neg",
    "elementwise_mul": "mul multiply square outer",
    "elementwise_div": "div divide true_divide floor_divide reciprocal remainder fmod",
    "elementwise_clamp": "clamp clamp_min clamp_max clip maximum minimum fmax fmin",
    "elementwise_cast": "to to_copy type_as",
    "memory_movement_copy": "copy clone contiguous cat concat stack pad constant_pad_nd repeat"
    " repeat_interleave roll flip",
    "memory_movement_embedding": "embedding embedding_bag",
    "memory_movement_gather": "gather index index_select take take_along_dim masked_select",
    "memory_movement_scatter": "scatter scatter_add scatter_reduce index_put index_add index_copy masked_scatter",
    "memory_movement_transpose": "transpose permute t movedim swapaxes",
    "other_dropout": "dropout feature_dropout alpha_dropout",
}
_L2 = {name: l2 for l2, names in _OPERATORS.items() for name in names.split()}
# The vocabulary has these at the first level alone.
_ELEMENTWISE = re.compile(
    "abs|exp2?|expm1|log(2|10|1p)?|r?sqrt|pow|a?(sin|cos|tan)h?|sign|floor|ceil|round|trunc|where|masked_fill|tri[lu]|"
    r"eq|ne|[lg][te]|(bitwise|logical)_\w+"
)
# Operations that references spell out, as the operators that they come to.
_IDIOMS = {
    "normalization_rmsnorm": r"(pow|square|mul) mean add (sqrt div|rsqrt mul)",
    "normalization_l1norm": r"abs (sum|mean) div",
    "normalization_l2norm": r"(norm|linalg_(vector_)?norm)( clamp_min)? div",
    "activation_softsign": r"abs add div",
    "activation_mish": r"softplus tanh (mul|multiply)",
    "activation_gelu": r"(mul )?pow mul add mul tanh add mul",
    "softmax_softmax": r"((a?max )?sub )?exp sum div",
    "loss_mse": r"sub (pow|square) mean(?! add)",
}


def infer_from_aten(op: object) -> str:
    """The L1 label of an operator such as `aten::mm` or `aten.addmm.default`."""
    name = _bare(str(op))
    return label(_L2[name])[0] if name in _L2 else "elementwise" if _ELEMENTWISE.fullmatch(name) else UNKNOWN[0]


def label_operators(operators: Sequence[Operator]) -> list[Label]:
    """The label of each operation, in order. An operator that the vocabulary lacks, such as `exp`, gives none."""
    # Arithmetic on scalars, such as batch norm's count of its calls, is no operation of the kernel's.
    steps = [(name, shapes, result) for op, shapes, result in operators if _is_known(name := _bare(op)) and any(shapes)]
    # Nobody would call a kernel by its casts, unless it is nothing else.
    steps = [step for step in steps if _L2.get(step[0]) != "elementwise_cast"] or steps
    found, position = [], 0
    while position < len(steps):
        l2, length = _idiom(steps[position:]) or (_refined(*steps[position]), 1)
        found += [label(l2)] if l2 else []
        position += length
    return found


def _bare(op: str) -> str:
    name = re.sub(r"^((torch\.)?(ops\.)?)(aten(::|\.))?", "", op.strip()).partition(".")[0].strip("_")
    return re.sub(r"^native_|(_with_indices)?(_backward(_data)?|_forward)?$", "", name)


def _is_known(name: str) -> bool:
    return name in _L2 or bool(_ELEMENTWISE.fullmatch(name))


def _idiom(steps: Sequence[Operator]) -> tuple[str, int] | None:
    names = " ".join(name for name, _, _ in steps[:10]) + " "
    if names.startswith("sigmoid mul ") and steps[1][1] == (steps[0][2],) * 2:
        return "activation_swish", 2
    for l2, pattern in _IDIOMS.items():
        if found := re.match(pattern + " ", names):
            is_whole = l2 == "normalization_l2norm" and not steps[0][2]
            return "normalization_frobeniusnorm" if is_whole else l2, len(found[0].split())
    return None


def _refined(name: str, shapes: tuple[Size, ...], result: Size) -> str:
    l2 = _L2.get(name, "")
    counts = sorted(map(math.prod, shapes))
    has_scalar = len(counts) < 2 or counts[0] == 1
    match l2:
        case "matmul_gemm" if name in ("matmul", "einsum") and len(result) > 2:
            return "matmul_bmm"
        case "matmul_gemm" if name != "linear" and (len(result) < 2 or 1 in result):
            return "matmul_matvec"
        case "conv_conv2d_standard" if len(shapes) > 1 and len(shapes[1]) == 4:
            if shapes[1][1] == 1 < shapes[0][-3]:
                return "conv_conv2d_depthwise"
            return "conv_conv2d_pointwise" if shapes[1][2:] == (1, 1) else l2
        case "pooling_avg_pool" if name.startswith("adaptive") and math.prod(result[2:]) == 1:
            return "pooling_global_avg_pool"
        case "reduction_max" | "reduction_min" if len(shapes) == 2:
            return "elementwise_clamp"
        case "elementwise_add" if not has_scalar and counts[0] < counts[-1]:
            return "elementwise_bias_add"
        case "elementwise_mul" if has_scalar and name != "square":
            return "elementwise_scaling"
    return l2
