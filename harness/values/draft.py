"""What the driver and the workers tell each other about drafts: Triton files that Inductor writes from a reference."""

import ast
from dataclasses import dataclass, field

from harness.values.verdict import Shape

MARK = "Drafted by Inductor"
"""Begins the docstring of a draft's host function. Moves keep that function, so it is in all that descends from one."""
PARTIAL_MARK = f"{MARK} for some sizes alone"
"""That of a draft which does not take the task's check shapes, and so has to be checked at its timed one."""


@dataclass(frozen=True)
class Style:
    """One of the ways in which a reference can be drafted."""

    templates: bool = False
    """Whether products and convolutions are Triton kernels, where Inductor has one, and not the vendor's."""
    channels_last: bool = False
    tf32: bool = False
    narrow: str = ""
    """The 16-bit dtype that the operands of products and convolutions are cast to."""


@dataclass(frozen=True)
class Holdings:
    """What a draft has to share with a kernel file to take its place."""

    weights: dict[str, str] = field(default_factory=dict)
    """For each tensor of the problem's model, the name of the module's own that surely stands for it."""
    updated: tuple[str, ...] = ()
    """The module's buffers that a call changes."""
    calls_cudnn: bool = True
    """If it does not, a draft's convolutions are TF32 only where the file's products are."""
    contiguous: tuple[bool, ...] = ()
    """For each tensor that it returns."""
    calls_cublas: bool = True
    """If it does not, torch's switch for TF32 products does not reach it, and must not reach a draft."""
    turned: tuple[str, ...] = ()
    """The matrices among the `weights` that the module holds transposed."""


@dataclass(frozen=True)
class Draft:
    imports: tuple[str, ...]
    definitions: tuple[str, ...]
    """The kernels and their host function, once for each of Inductor's choices of knobs."""
    call: str
    """Over the entry point's parameters, as `test` is."""
    shapes: tuple[Shape, ...] = ()
    """The timed shapes that it takes."""
    test: str = ""
    """Whether the draft is right for a call. Only a draft that is to be the seed has one."""


def is_draft(source: str) -> bool:
    """Or a descendant of one."""
    return f'"""{MARK}' in source


def can_be_interpreted(source: str) -> bool:
    """Triton's own interpreter has no libdevice."""
    return "libdevice" not in source


def is_draft_host(function: ast.FunctionDef) -> bool:
    return (ast.get_docstring(function) or "").startswith(MARK)


def is_partial_draft(source: str) -> bool:
    return f'"""{PARTIAL_MARK}' in source
