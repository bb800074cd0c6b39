"""Inductor's `call` as a plain function: torch's own allocations and views, and `kernel[grid](...)`."""

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence

from harness.draft.errors import NoDraft
from harness.draft.kernels import Kernel
from harness.draft.trees import assigned, callee, expression, reads, rename, rewritten, statement, substituted, writes
from harness.draft.vendors import SPELLINGS

STRIDED = '''\
def {name}(tensor, strides):
    """The kernels rely on these strides, which the library that made the tensor does not promise."""
    if all(size == 1 or a == b for size, a, b in zip(tensor.shape, tensor.stride(), strides)):
        return tensor
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device).copy_(tensor)'''
_BOOKKEEPING = re.compile(r"args\.clear|torch\.cuda\.set_device|get_raw_stream|copy_\w*misaligned\w*|assert_\w+")
_LAYOUTS = ("assert_size_stride", "assert_tensor_metadata")
_EXTERN = {"bias_addmm": "addmm", "mm_dtype": "mm", "bmm_dtype": "bmm"}
_NAMES = {
    "inf": "float('inf')",
    "nan": "float('nan')",
    "aten": "torch.ops.aten",
    "empty_strided": "torch.empty_strided",
}
_FORMATS = {4: "torch.channels_last", 5: "torch.channels_last_3d"}


class Host:
    def __init__(self, call: ast.FunctionDef, names: Sequence[str], strided: str) -> None:
        """`names` are for its arguments, and `strided` for the function `STRIDED`."""
        lines = list(_flattened(call.body))
        match lines[0]:
            case ast.Assign([ast.Tuple(given)], ast.Name("args")) if len(given) == len(names):
                renamed = dict(zip(map(ast.unparse, given), names, strict=True))
            case _:
                raise NoDraft("its `call` does not begin by unpacking the arguments that were expected")
        symbols = dict.fromkeys(name for line in lines for name in writes(line) if re.fullmatch(r"s\d+", name))
        rename(call, renamed | {name: f"n{at}" for at, name in enumerate(symbols)})
        self._names, self._strided = names, strided
        self.lines = list(self._plain(lines[1:]))

    def launches(self) -> Iterator[tuple[str, ast.Call]]:
        for line in self.lines:
            match line:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(kernel), "run")) as call):
                    yield kernel, call

    def calls_library(self) -> bool:
        return any(re.search(r"\btorch\.(?!empty)[\w.]+\(", ast.unparse(line)) for line in self.lines)

    def results(self) -> list[str]:
        last = self.lines[-1]
        return list(map(ast.unparse, getattr(last.value, "elts", ()))) if isinstance(last, ast.Return) else []

    def body(self, kernels: Mapping[str, Kernel], choice: int) -> list[str]:
        """Without the `return`. Each kernel gets its config of this number."""
        found, launches = [], {call: name for name, call in self.launches()}
        for line in (line for line in self.lines if not isinstance(line, ast.Return)):
            if isinstance(line, ast.Expr) and isinstance(line.value, ast.Call) and line.value in launches:
                found += _launch(kernels[launches[line.value]], line.value.args, choice)
            else:
                found.append(ast.unparse(line))
        return found

    def _plain(self, lines: list[ast.stmt]) -> Iterator[ast.stmt]:
        kept: list[ast.stmt] = []
        values: dict[str, ast.expr] = {}
        for line in lines:
            line = substituted(line, values)
            if isinstance(line, ast.Expr) and isinstance(line.value, ast.Call) and callee(line.value) in _LAYOUTS:
                self._lay_out(kept, *line.value.args[:3])
            elif _BOOKKEEPING.fullmatch(callee(getattr(line, "value", None))):
                continue
            elif (pair := assigned(line)) and (isinstance(pair[1], ast.Name) or re.search("(numel|_size)$", pair[0])):
                values[pair[0]] = pair[1]
            elif not isinstance(line, ast.Delete):
                kept.append(rewritten(line, _in_plain_torch))
        # A size or a view that nothing reads.
        needed = {name for line in kept for name in reads(line)}
        kept = [at for at in kept if not re.fullmatch(r"n\d+", name := (assigned(at) or ("",))[0]) or name in needed]
        return _with_releases(kept)

    def _lay_out(self, lines: list[ast.stmt], tensor: ast.expr, sizes: ast.expr, strides: ast.expr) -> None:
        """A library may return another layout on another card, and does on the CPU."""
        name = ast.unparse(tensor)
        assignments = (at for at in reversed(lines) if isinstance(at, ast.Assign))
        if made := next((at for at in assignments if name in writes(at.targets[0])), None):
            text, order = ast.unparse(made.value), _order(sizes, strides)
            if order is None:
                if any(re.fullmatch(r"u\d+", size) for size in reads(strides)):
                    raise NoDraft("a size in it depends on the data")
                made.value = expression(f"{self._strided}({text}, {ast.unparse(strides)})")
            else:
                made.value = expression(f"{text}.contiguous({f'memory_format={order}' * bool(order)})")


def _flattened(lines: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for line in lines:
        yield from _flattened(line.body) if isinstance(line, ast.With) else [line]


def _in_plain_torch(node: ast.AST) -> ast.AST | None:
    given = list(map(ast.unparse, getattr(node, "args", ()))) if isinstance(node, ast.Call) else []
    match node:
        case ast.Name(name, ast.Load()) if name in _NAMES:
            return expression(_NAMES[name])
        case ast.Attribute(ast.Name("extern_kernels"), name):
            return expression(f"torch.{_EXTERN.get(name, name)}")
        case ast.Attribute() if ast.unparse(node) in SPELLINGS:
            return expression(SPELLINGS[ast.unparse(node)])
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size"), []), axis):
            return expression(f"{ast.unparse(tensor)}.shape[{ast.unparse(axis)}]")
        case ast.Call(ast.Name("device")):
            return expression("device")
        case ast.Call(ast.Name("empty_strided_cuda"), [sizes, strides, _]):
            is_plain = _order(sizes, strides) == ""
            # torch reads sizes faster one by one than from a tuple.
            is_spread = isinstance(sizes, ast.Tuple) and len(sizes.elts) > 1
            spelt = given[0][1:-1] if is_spread else given[0]
            maker = f"empty({spelt}" if is_plain else f"empty_strided({given[0]}, {given[1]}"
            return expression(f"torch.{maker}, dtype={given[2]}, device=device)")
        case ast.Call(ast.Name("reinterpret_tensor")):
            offset = f", {given[0]}.storage_offset() + {given[3]}" if given[3:] not in ([], ["0"]) else ""
            return expression(f"{given[0]}.as_strided({given[1]}, {given[2]}{offset})")
    return None


def _order(sizes: ast.expr, strides: ast.expr) -> str | None:
    """The memory format that has these strides, which is empty for the usual one. Symbols get unrelated values."""
    names = {name: 97 + 6 * at for at, name in enumerate(dict.fromkeys(reads(sizes) + reads(strides)))}
    names = {name: number for name, number in names.items() if name not in ("max", "min", "math")}
    lengths, steps = (eval(ast.unparse(at), {"math": math}, names) for at in (sizes, strides))
    rank = len(lengths)
    orders = {"": list(range(rank))} | ({_FORMATS[rank]: [0, *range(2, rank), 1]} if rank in _FORMATS else {})
    for name, axes in orders.items():
        wanted = {axis: math.prod(lengths[inner] for inner in axes[at + 1 :]) for at, axis in enumerate(axes)}
        if all(lengths[axis] == 1 or steps[axis] == wanted[axis] for axis in axes):
            return name
    return None


def _with_releases(lines: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A buffer goes after its last use if more memory is asked for later, or a deep network would hold them all."""
    buffers = {name for line in lines for name in writes(line) if name.startswith("buf")}
    last = {name: at for at, line in enumerate(lines) for name in reads(line) if name in buffers}
    allocations = [at for at, line in enumerate(lines) if re.match(r"buf\d+ = (?!\w+\.as_strided)", ast.unparse(line))]
    for at, line in enumerate(lines):
        yield line
        if (gone := [name for name, end in last.items() if end == at]) and at < max(allocations, default=0):
            yield statement(f"del {', '.join(gone)}")


def _launch(kernel: Kernel, arguments: list[ast.expr], choice: int) -> list[str]:
    config, count = kernel.configs[choice % len(kernel.configs)], len(kernel.parameters)
    tiles = {name: value for name, value in config.items() if not name.startswith("num_")}
    given = dict(zip(kernel.parameters, arguments, strict=False)) | {"cdiv": expression("triton.cdiv")}
    axes = [substituted(expression(ast.unparse(axis)), given) for axis in kernel.grid]
    axes += arguments[count:][len(axes) :]
    while len(axes) > 1 and ast.unparse(axes[-1]) == "1":
        axes.pop()
    passed = [
        *map(ast.unparse, arguments[:count]),
        *(f"{name}={name if name in tiles else at}" for name, at in config.items()),
    ]
    return [
        *(f"{name} = {value}" for name, value in tiles.items()),
        f"grid = {ast.unparse(ast.Tuple(axes))}",
        f"{kernel.node.name}[grid]({', '.join(passed)})",
    ]
