"""One of Inductor's kernels as a plain `@triton.jit` function, with its knobs and its grid out in the open."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.draft.errors import NoDraft
from harness.draft.folding import tidy
from harness.draft.knobs import first_configs
from harness.draft.trees import (
    Namer,
    assigned,
    callee,
    expression,
    reads,
    rename,
    rewritten,
    statement,
    substituted,
    writes,
)

_GRIDS = {
    "Grid1D": "cdiv(xnumel, XBLOCK),",
    "Grid2D": "cdiv(xnumel, XBLOCK), cdiv(ynumel, YBLOCK)",
    "Grid3D": "cdiv(xnumel, XBLOCK), cdiv(ynumel, YBLOCK), cdiv(znumel, ZBLOCK)",
    # A grid's second axis ends at 65,535, and these kernels go on along the third.
    "Grid2DWithYZOverflow": "cdiv(xnumel, XBLOCK), cdiv(cdiv(ynumel, YBLOCK), cdiv(ynumel, 65535 * YBLOCK)),"
    " cdiv(ynumel, 65535 * YBLOCK)",
    "SplitScanGrid": "cdiv(r0_numel, R0_BLOCK), xnumel",
}
# A template's launch has its grid as numbers. These are the first axes again, in the template's own sizes.
_TEMPLATE_GRIDS = (
    "cdiv(M, BLOCK_M) * cdiv(N, BLOCK_N),",
    "cdiv(BATCH * OUT_D * OUT_H * OUT_W, BLOCK_M), cdiv(OUT_C, BLOCK_N)",
    "cdiv(BATCH * OUT_H * OUT_W, BLOCK_M), cdiv(OUT_C, BLOCK_N)",
)
_TILES = ("BLOCK_M", "BLOCK_N", "BLOCK_K")
_LARGEST_TILE, _SMALLEST_TILE, _ROW_BYTES = 128, 16, 128
_DEEPEST_TUNED = 256
_POINTER = re.compile(r"(in_|out_|in_out_)ptr\d+|arg_\w+")
_STORE = re.compile(r"tl\.(store|atomic_)")
_IN_TRITON = {"tl_math": "tl", "triton_helpers.math": "tl"}


@dataclass
class Kernel:
    node: ast.FunctionDef
    parameters: list[str]
    """Those that Inductor's launch gives, by their first names."""
    grid: list[ast.expr]
    """Over those and the knobs. The launch's own further arguments are the remaining axes."""
    configs: list[dict[str, int]]


def plain_kernel(source: str, name: str, arguments: Sequence[ast.expr], retiles: bool) -> Kernel:
    """`arguments` are those of one launch. With `retiles`, a template's tiles are chosen here and not kept."""
    node = [at for at in ast.parse(source).body if isinstance(at, ast.FunctionDef)][-1]
    decorator = node.decorator_list[0]
    assert isinstance(decorator, ast.Call)
    settings = {at.arg: at.value for at in decorator.keywords}
    kind = ast.literal_eval(_entry(settings["inductor_meta"], "grid_type"))
    types = ast.literal_eval(_entry(settings["triton_meta"], "signature"))
    node.name, node.decorator_list = name, [expression("triton.jit")]
    parameters = [at.arg for at in node.args.args if not at.annotation]
    rewritten(node, _in_plain_triton)
    if kind == "FixedGrid" and callee(decorator).endswith("template"):
        grid, config = _open_template(node, parameters)
        config |= {key: ast.literal_eval(settings[key]) for key in ("num_warps", "num_stages")}
        configs = [_retiled(node, config, types[parameters[0]]) if retiles and grid else config]
        if grid:
            _assert_even_depth(node)
    elif kind in _GRIDS:
        grid, knobs = _axes(_GRIDS[kind]), [*(at.arg for at in node.args.args), "num_warps"]
        configs = [{key: at[key] for key in knobs if key in at} for at in first_configs(node, decorator)]
        grid = [substituted(at, {} if "XBLOCK" in knobs else {"XBLOCK": expression("1")}) for at in grid]
    else:
        raise NoDraft(f"one of its kernels has a grid of the kind {kind}")
    _declare_sizes(node, types)
    tidy(node)
    _name(node, dict(zip(parameters, arguments, strict=False)))
    return Kernel(node, parameters, grid, configs)


def computes(kernel: ast.FunctionDef) -> bool:
    """Whether it stores anything but what it has loaded."""
    loaded = {at[0] for at in map(assigned, ast.walk(kernel)) if at and callee(_uncast(at[1])) == "tl.load"}
    stored = [at.args[1] for at in ast.walk(kernel) if isinstance(at, ast.Call) and _STORE.match(callee(at))]
    return any(ast.unparse(_uncast(value)) not in loaded for value in stored)


def _uncast(value: ast.expr) -> ast.expr:
    match value:
        case ast.Call(ast.Attribute(inner, "to")):
            return _uncast(inner)
    return value


def _entry(table: ast.expr, key: str) -> ast.expr:
    assert isinstance(table, ast.Dict)
    return next(value for at, value in zip(table.keys, table.values, strict=True) if getattr(at, "value", "") == key)


def _axes(text: str) -> list[ast.expr]:
    return list(getattr(expression(text), "elts", ()))


def _in_plain_triton(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Attribute(owner, name) if ast.unparse(owner) in _IN_TRITON:
            return expression(f"tl.{name}")
        case ast.Call(ast.Attribute(ast.Name("triton_helpers" | "tl"), "maximum" | "minimum" as name), [a, b, *rest]):
            keeps_nan = rest or callee(node).startswith("triton_helpers")
            text = f"tl.{name}({ast.unparse(a)}, {ast.unparse(b)}, propagate_nan=tl.PropagateNan.ALL)"
            return expression(text) if keeps_nan else None
        case ast.Attribute(ast.Name("libdevice"), "exp" | "exp2" | "erf" | "rsqrt" | "floor" | "ceil" as name):
            return expression(f"tl.{name}")
        case ast.Attribute(ast.Name("triton_helpers"), "fmax2"):
            return expression("tl.max")
        case ast.Subscript(tile, ast.Slice(None, None, None)):
            return tile
        case ast.Call(_, [pointer, ast.Constant(None)]) if callee(node) == "tl.load":
            node.args = [pointer]
        case ast.Call(_, [pointer, value, ast.Constant(None)]) if callee(node) == "tl.store":
            node.args = [pointer, value]
    return None


def _declare_sizes(node: ast.FunctionDef, types: dict[str, str]) -> None:
    """Inductor compiles a size in by assigning to its parameter, and fixes each parameter's type."""
    parameters = {at.arg: at for at in node.args.args}
    for line in list(node.body):
        if (pair := assigned(line)) and pair[0] in parameters and isinstance(pair[1], ast.Constant):
            parameters[pair[0]].annotation = expression("tl.constexpr")
            node.body.remove(line)
        elif pair and pair[0] == "R0_BLOCK" and isinstance(line, ast.AnnAssign) and parameters["r0_numel"].annotation:
            # As a number it would look like a knob, but the tile must be the whole row.
            line.value = expression("triton.next_power_of_2(r0_numel)")
    is_wide = "i64" in (types.get("xnumel"), types.get("r0_numel")) or "constexpr = tl.int64" in ast.unparse(node)
    for name, parameter in parameters.items():
        if is_wide and types.get(name) == "i64" and not parameter.annotation:
            parameter.annotation = expression("tl.int64")


def _open_template(node: ast.FunctionDef, parameters: list[str]) -> tuple[list[ast.expr], dict[str, int]]:
    """Make its tiles parameters, if its grid is of a known form. Returns that grid, and the tiles."""
    once = {name for name in writes(node) if writes(node).count(name) == 1}
    values = {pair[0]: pair[1] for pair in map(assigned, node.body) if pair and pair[0] in once}
    known = {name for name, value in values.items() if set(reads(value)) <= set(parameters)} | {"cdiv"}
    grids = (grid for grid in map(_axes, _TEMPLATE_GRIDS) if {name for at in grid for name in reads(at)} <= known)
    if not (grid := next(grids, [])) or not known >= set(_TILES):
        return [], {}
    tiles = {name: ast.literal_eval(values.pop(name)) for name in _TILES}
    node.body = [line for line in node.body if (assigned(line) or ("",))[0] not in tiles]
    node.args.args += [ast.arg(name, expression("tl.constexpr")) for name in tiles]
    return [substituted(axis, values) for axis in grid], tiles


def _numbers(node: ast.FunctionDef) -> dict[str, object]:
    return {at[0]: at[1].value for at in map(assigned, node.body) if at and isinstance(at[1], ast.Constant)}


def _assert_even_depth(node: ast.FunctionDef) -> None:
    """Where its first tile divides K, a template loads without masks. The knobs keep to what a kernel asserts."""
    numbers = _numbers(node)
    if numbers.get("EVEN_K") and isinstance(depth := numbers.get("K"), int) and depth % _DEEPEST_TUNED:
        node.body.insert(0, statement(f"tl.static_assert({depth} % BLOCK_K == 0)"))


def _retiled(node: ast.FunctionDef, config: dict[str, int], pointer_type: str) -> dict[str, int]:
    """Inductor would time dozens. This is the usual first guess, cut down to the sizes that are fixed."""
    numbers = _numbers(node)

    def side(most: int, *names: str) -> int:
        size = next((at for name in names if isinstance(at := numbers.get(name), int)), most)
        return max(_SMALLEST_TILE, min(most, 1 << (size - 1).bit_length()))

    depth = side(_ROW_BYTES * 8 // int(re.findall(r"\d+", pointer_type)[0]), "K", "IN_C")
    while (
        numbers.get("EVEN_K")
        and depth > config["BLOCK_K"]
        and not (isinstance(k := numbers.get("K"), int) and k % depth == 0)
    ):
        depth //= 2
    rows, columns = side(_LARGEST_TILE, "M"), side(_LARGEST_TILE, "N", "OUT_C")
    warps = 8 if rows * columns == _LARGEST_TILE**2 else 4
    return {"BLOCK_M": rows, "BLOCK_N": columns, "BLOCK_K": depth, "num_warps": warps, "num_stages": 3}


def _name(node: ast.FunctionDef, arguments: dict[str, ast.expr]) -> None:
    """A parameter goes by what it is given, and a loaded value by its tensor."""
    fresh = Namer({*reads(node), *writes(node), *(at.arg for at in node.args.args), "triton", "tl", "libdevice"})
    names, tensors = {}, {}
    for parameter, given in arguments.items():
        if _POINTER.fullmatch(parameter) and reads(given):
            tensors[parameter] = re.findall(r"\w+", ast.unparse(given))[0]
            names[parameter] = fresh(f"{tensors[parameter]}_ptr")
        elif re.fullmatch(r"ks\d+", parameter) and isinstance(given, ast.Name):
            names[parameter] = fresh(given.id)
    temporaries = dict.fromkeys(re.findall(r"(?<![a-z])tmp\d+", ast.unparse(node)))
    for name, value in filter(None, map(assigned, ast.walk(node))):
        pointers = [at for at in reads(value) if at in tensors]
        if name in temporaries and pointers and callee(_uncast(value)) == "tl.load":
            names[name] = fresh(tensors[pointers[0]])
    numbers = {name: at for at, name in enumerate((name for name in temporaries if name not in names), 1)}
    for name in dict.fromkeys(writes(node)):
        if (found := re.fullmatch(r"(_?)(tmp\d+)(\w*)", name)) and name not in names and found[2] in numbers:
            names[name] = fresh(f"{'acc' if found[1] else 't'}{numbers[found[2]]}{found[3]}")
    rename(node, names)
