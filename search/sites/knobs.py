"""`knobs`: what a file offers to tune, and a few traits of its kernels."""

import ast
from collections.abc import Iterator
from typing import TypedDict

from harness.source.text import code_in
from search.sites.sites import TRITON_DEFAULTS, Site, Value, sites
from search.source.program import TL, Program, program_of


class SiteRow(TypedDict):
    name: str
    value: Value
    kernel: str
    line: int


class Knobs(TypedDict):
    block: Value
    block_n: Value
    num_warps: Value
    num_stages: Value
    autotune: bool
    uses_rsqrt: bool
    uses_max_sub: bool
    n_loads: int
    n_stores: int
    sites: list[SiteRow]


def knobs(src: str) -> Knobs:
    """Read a file's knobs from its syntax tree. Source that does not parse has none."""
    src = code_in(src) if isinstance(src, str) else src
    found = sites(src)
    try:
        program = program_of(src)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        program = program_of("")
    called = [program.called(call) for call in program.calls]
    in_kernels = [node for kernel in program.kernels for node in ast.walk(kernel)]
    block, block_n = _main_tiles(program, found)
    return Knobs(
        block=block.value if block else None,
        block_n=block_n.value if block_n else None,
        num_warps=_first(found, "num_warps", block),
        num_stages=_first(found, "num_stages", block),
        autotune="triton.autotune" in called,
        uses_rsqrt=any(_operation(program, node) == "rsqrt" for node in in_kernels),
        uses_max_sub=any(_subtracts_max(program, node) for node in in_kernels),
        n_loads=called.count(TL + "load"),
        n_stores=called.count(TL + "store"),
        sites=[SiteRow(name=site.name, value=site.value, kernel=site.kernel, line=site.line) for site in found],
    )


def obstacles(src: str) -> Iterator[str]:
    """What keeps a file's kernels from being tuned, each with the way out. The file must parse."""
    program = program_of(src)
    if not program.kernels:
        yield f"No Triton kernel found. {_why_no_kernel(program)}"
    launched = {launch.kernel for launch in program.launches}
    helpers = {program.definition(node) for kernel in program.kernels for node in program.bodies(kernel)}
    for kernel in program.tuned_kernels:
        own = [site for site in sites(src) if site.kernel == kernel.name]
        if kernel in launched:
            yield from (_why_fixed(program, kernel, site) for site in own if not site.choices)
            if not any(site.kind == "tile" for site in own):
                yield f"{kernel.name} has no tile: no constant sizes a `tl.arange`, a `tl.zeros` or a block shape."
        elif kernel not in helpers:
            yield (
                f"{kernel.name} is never launched in this file as `{kernel.name}[grid](...)`, and a launch is what "
                "sets tiles, warps and stages. Put the code that launches it in this file, and launch it by that name."
            )


def is_left_out(site: Site) -> bool:
    """Whether Triton's default holds. A computed option has no value either, but writing one adds no keyword."""
    return site.kind in TRITON_DEFAULTS and site.value is None and any(site.name in at.text for at in site.write(1))


def _why_no_kernel(program: Program) -> str:
    for call in program.calls:
        if program.called(call) == "triton.jit" and call.args:
            return f"Line {call.lineno} calls `triton.jit` as a function. Write it as the decorator `@triton.jit`."
        if isinstance(call.func, ast.Subscript) and (name := program.dotted(call.func.value)):
            return f"Line {call.lineno} launches {name} from another file. Copy its definition into this one."
    return "khone tunes functions marked `@triton.jit`. Give it the file that defines and launches them."


def _why_fixed(program: Program, kernel: ast.FunctionDef, site: Site) -> str:
    name = f"{site.name} of {kernel.name}"
    # A tile that nothing in the file decides is placed at its parameter.
    is_undecided = site.value is None and kernel.lineno <= site.line < kernel.body[0].lineno
    if is_undecided and program.wrapper(kernel, "autotune"):
        return f"{name} comes from the autotuner's configs. A run writes each config in, and can then tune it."
    if site.covers and not is_undecided:
        return f"{name} must cover a whole axis, so it stays. A rewrite may loop over it: see `khone moves`."
    if site.kind == "tile" and site.value is None and not site.is_tied:
        return (
            f"{name} comes from the caller or from another file. "
            "Unless it is a size of the data, write a number in this file to have it tuned."
        )
    return f"{name} also reaches code that would not follow a change. To have it tuned, give the launch its own number."


def _main_tiles(program: Program, found: tuple[Site, ...]) -> tuple[Site | None, Site | None]:
    """The largest tile (the first, in a kernel with `tl.dot`), and that kernel's last-axis tile if it has several."""
    tiles = [site for site in found if site.kind == "tile"]
    if not tiles:
        return None, None
    with_dot = {k.name for k in program.kernels if any(program.called(n) == TL + "dot" for n in program.bodies(k))}
    largest = max(tiles, key=lambda site: int(site.value or 0))
    main = next((site for site in tiles if site.kernel in with_dot), largest)
    siblings = list({site.name: site for site in reversed(tiles) if site.kernel == main.kernel}.values())[::-1]
    if len(siblings) < 2:
        return main, None
    return main, next((site for site in siblings if site.last_axis), siblings[1])


def _first(found: tuple[Site, ...], kind: str, block: Site | None) -> Value:
    given = [site for site in found if site.kind == kind and site.value is not None]
    given.sort(key=lambda site: block is not None and site.kernel != block.kernel)
    return given[0].value if given else None


def _operation(program: Program, node: ast.AST) -> str:
    """The last word of what a call calls, for `tl.max(x)` and `x.max()` alike."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr
    path = program.called(node)
    return "" if path.startswith("builtins.") else path.rpartition(".")[2]


def _subtracts_max(program: Program, node: ast.AST) -> bool:
    if not (isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Sub)):
        return False
    subtrahend = node.right if isinstance(node, ast.BinOp) else node.value
    return any(_operation(program, other) == "max" for other in program.reach(subtrahend))
