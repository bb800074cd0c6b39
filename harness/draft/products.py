"""The types and layouts that a style gives the operands of a matrix product.

Each function is a decomposition. It is asked again about the product that it makes, and then has nothing to change.
"""

from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher

from harness.values.draft import Style

_USES_FOR_A_COPY = 512
_WIDE_LOAD_BYTES = 16
# Triton knows of an integer argument only whether this divides it.
_PADDED_TO = 16


def styled_product(style: Style, a: torch.Tensor, b: torch.Tensor) -> Any:
    """The sums stay in float32: a template's result is never rounded to the type that it is traced as."""
    # Padded ones could agree where these do not.
    torch._check(a.shape[-1] == b.shape[-2])
    left, right = _operands(style, a, b)
    if left is a and right is b:
        return NotImplemented
    if left.dtype is a.dtype or style.templates:
        result = (torch.mm if a.dim() == 2 else torch.bmm)(left, right).to(a.dtype)
    else:
        result = (torch.ops.khone.mm if a.dim() == 2 else torch.ops.khone.bmm)(left, right, out_dtype=a.dtype)
    # Inductor folds the copy into whatever reads the result.
    return result[..., : b.shape[-1]].contiguous() if _hint(right.shape[-1]) > _hint(b.shape[-1]) else result


def styled_addmm(
    style: Style, bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, beta: float = 1, alpha: float = 1
) -> Any:
    if (product := styled_product(style, a, b)) is NotImplemented:
        return NotImplemented
    product = product if alpha == 1 else alpha * product
    # As in BLAS, a NaN in the bias does not come through a beta of 0.
    return torch.add(product, bias, alpha=beta) if beta else product


def _operands(style: Style, a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if style.narrow and a.dtype is torch.float32:
        a, b = (at.to(getattr(torch, style.narrow)) for at in (a, b))
    is_single, (rows, depth, columns) = a.dtype is torch.float32, map(_hint, (*a.shape[-2:], b.shape[-1]))
    has_tensor_cores = a.dtype in (torch.float16, torch.bfloat16) or (is_single and (style.tf32 or style.templates))
    if not has_tensor_cores or 1 in (rows, depth, columns):
        return a, b
    # Hopper's TF32 products take twice as long or more on an operand that is not K-major.
    wants_k_major = is_single and style.tf32 and style.templates
    is_large = min(rows, columns) >= _USES_FOR_A_COPY
    # cuBLAS needs the rows of its result aligned too.
    deeper, wider = is_large and _is_odd(a, depth), is_large and not style.templates and _is_odd(b, columns)

    def is_worth_a_copy(matrix: torch.Tensor, uses: int) -> bool:
        """Its last axis is K."""
        strides = list(map(_hint, matrix.stride()[-2:]))
        is_strided = wants_k_major and strides[1] != 1 and uses >= _USES_FOR_A_COPY
        return is_strided or (is_large and _is_odd(matrix, max(strides)))

    if deeper or is_worth_a_copy(a, columns):
        a = _packed(_padded(a, False, deeper))
    if deeper or wider or is_worth_a_copy(b.mT, rows):
        b = _packed(_padded(b.mT, wider, deeper)).mT
    return a, b


def _is_odd(matrix: torch.Tensor, elements: int) -> bool:
    """Whether rows of that length begin where no wide load can, so that each element is fetched by itself."""
    return elements * matrix.element_size() % _WIDE_LOAD_BYTES != 0


def _padded(matrix: torch.Tensor, *grows: bool) -> torch.Tensor:
    """With zeros along those of its last two axes that grow. Along K both operands get them, so no NaN meets one."""
    if not any(grows):
        return matrix
    missing = ((size + _PADDED_TO - 1) // _PADDED_TO * _PADDED_TO - size for size in matrix.shape[-2:])
    rows, columns = (count if is_grown else 0 for count, is_grown in zip(missing, grows, strict=True))
    # Only its Python form takes symbols.
    with enable_python_dispatcher():
        return torch.nn.functional.pad(matrix, (0, columns, 0, rows))


def _packed(matrix: torch.Tensor) -> torch.Tensor:
    """Left to itself, Inductor would give the copy the layout of what it copies."""
    from torch._inductor.inductor_prims import force_stride_order

    packed: torch.Tensor = force_stride_order(copy := matrix.contiguous(), copy.stride())
    return packed


def _hint(size: Any) -> int:
    """To compare a symbol itself would limit the draft to sizes on that side. One from the data counts as 1."""
    return size if isinstance(size, int) else int(size.node.hint or 1)
