"""Which values size a kernel's tiles, found from how the kernel uses them."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from search.ir.kernel import Kernel
from search.ir.operations import LOADS, SYMBOLS
from search.ir.value import Value, closure

Root = ast.arg | ast.Name | ast.Constant
"""A kernel parameter, a read of a constant's name, or a literal."""

_SHAPES = {"arange": "end", "full": "shape", "make_block_ptr": "block_shape", "make_tensor_descriptor": "block_shape"}
# A smaller literal, such as the 1 in `[BLOCK, 1]`, is structure and no size to tune.
_SMALLEST = 8


@dataclass(frozen=True)
class Tile:
    root: Root
    name: str
    covers: bool
    """Whether it must cover an axis: nothing steps by it, or some mask holds its lanes alone against a size."""
    needs_grid: bool
    """Whether only the program id steps by it, so that the grid must follow it."""
    last_axis: bool
    copies: tuple[ast.expr, ...] = ()
    """For a literal: the other places in the kernel where the same number means the same tile."""
    axes: frozenset[int] = frozenset()
    """Those of the grid whose program id steps by it."""
    extents: frozenset[str] = frozenset()
    """The parameters that it divides, or that a mask holds its lanes against."""
    widths: frozenset[str] = frozenset()
    """The parameters that the kernel rounds up to a power of two, for the other side of a tile that it loads."""
    is_square: bool = False
    """Whether it is two sides of one tile."""


def tiles(kernel: Kernel) -> list[Tile]:
    """The kernel's tile sizes: parameters in the order of its signature, then the rest."""
    uses, found = _Uses(kernel), []
    for size in uses.sizes:
        if places := uses.places(size):
            root, copies = places[0], tuple(at for at in places[1:] if isinstance(at, ast.Constant))
            name = root.arg if isinstance(root, ast.arg) else getattr(root, "id", "tile")
            covers = size not in uses.steps or size in uses.held_to_a_size
            needs_grid = size in uses.steps and not uses.steps[size]
            around = uses.axes(size), uses.extents(size), uses.widths(size), uses.is_square(size)
            found.append(Tile(root, name, covers, needs_grid, size in uses.last_axes, copies, *around))
    return sorted(found, key=lambda tile: (not isinstance(tile.root, ast.arg), tile.root.lineno, tile.root.col_offset))


def _roots(size: Value) -> list[Value]:
    """The parameters and constants that a size is made of. A number in a product with one of them is no size."""
    parts = closure([size], lambda value: value.inputs if value.op in SYMBOLS or _is_alias(value) else ())
    roots = [at for at in parts if at.op in ("parameter", "named", "outer", "import") and not _is_alias(at)]
    roots = [at.plain if at.op == "named" and not at.data.name else at for at in roots]
    return roots or [size] * (size.op == "constant" and size.integer is not None)


def _is_alias(value: Value) -> bool:
    """Whether it is a kernel's own name for something other than a number."""
    if value.op != "named" or value.inputs[0].op == "constant":
        return False
    return not value.data.is_outer


class _Uses:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._function = kernel, kernel.function
        self._literals: dict[Value, list[ast.AST]] = {}
        made = [
            (at, at[_SHAPES[at.op]].plain if at.op != "arange" else None) for at in self._function.written(*_SHAPES)
        ]
        shapes = [
            (shape, shape.inputs) if shape and shape.op == "tuple" else (user, (user[_SHAPES[user.op]],))
            for user, shape in made
        ]
        found = (root for user, shape in shapes for size in shape for root in self._noted(user, size))
        self.sizes = dict.fromkeys(at for at in found if at.op != "constant" or at.literal >= _SMALLEST)
        self.steps: dict[Value, bool] = {}
        """The sizes that something steps by, and whether a loop does."""
        self._counts: dict[Value, list[Value]] = {}
        """What each size is multiplied by, where that counts programs or iterations."""
        for user, step, is_looped in self._stepping():
            for root in self._noted(user, step):
                self.steps[root] = self.steps.get(root, False) or is_looped
        self.held_to_a_size = {root for test in self._function.written("lt", "le") for root in self._held(test)}
        wide = [shape[-1] for _, shape in shapes if len(shape) > 1]
        rows = [
            at.shape[-1] for at in self._function.written("expand") if at.data == (0,) and at.shape and at.rank == 2
        ]
        self.last_axes = {root for size in wide or rows for root in _roots(size)}
        for mask in self._function.written("or"):
            if kernel.index.guarded(mask):
                tests = [part for test in mask.inputs if test.op == "eq" for part in (test, *test.inputs)]
                for user in (at for at in tests if at.op in ("eq", "mod")):
                    for size in user.inputs:
                        self._noted(user, size)

    def axes(self, size: Value) -> frozenset[int]:
        ids = (at for at in self._function.upstream(self._counts.get(size, ())) if at.op == "program_id")
        return frozenset(axis for at in ids if (axis := at["axis"].integer) is not None)

    def extents(self, size: Value) -> frozenset[str]:
        function = self._function
        lanes = function.downstream(at for at in function.written("arange") if size in _roots(at["end"]))
        limits = [test.inputs[1] for test in function.written("lt") if test.inputs[0] in lanes]
        limits += [at.inputs[0] for at in function.written("cdiv", "floordiv") if _roots(at.inputs[1]) == [size]]
        roots = (root for limit in limits for root in _roots(limit))
        return frozenset(at.data.name for at in roots if at.op == "parameter" and at not in self.sizes)

    def widths(self, size: Value) -> frozenset[str]:
        shapes = (at.shape for at in self._kernel.values(*LOADS) if at.shape and size in at.shape)
        rounded = (side.plain.inputs[0] for shape in shapes for side in shape if side.plain.op == "next_power_of_2")
        return frozenset(at.data.name for at in rounded if at.op == "parameter")

    def is_square(self, size: Value) -> bool:
        return any((at.shape or ()).count(size) > 1 for at in self._kernel.values(*LOADS, "store", "dot"))

    def places(self, size: Value) -> Sequence[Root]:
        """Where a size is first named. For a literal: every place where it stands for the tile."""
        program = self._kernel.program
        if size.op == "parameter":
            return [size.data.node]
        if size.op == "constant":
            return list(dict.fromkeys(at for at in self._literals.get(size, ()) if isinstance(at, ast.Constant)))
        names = (at for at in program.bodies(self._kernel.node) if isinstance(at, ast.Name) and at in program.binding)
        if size.op == "import":
            return [at for at in names if program.dotted(at) == size.data][:1]
        binding = program.binding.get(size.data.node) if size.data else None
        return [at for at in names if program.binding[at] is binding and isinstance(at.ctx, ast.Load)][:1]

    def _noted(self, user: Value | ast.AST, size: Value) -> list[Value]:
        """A size's roots. If it is a literal, this is one of its places."""
        if size.op == "named" and not size.data.name:
            self._literals.setdefault(size.plain, []).append(size.data.node)
        elif size.op == "constant":
            nodes = self._function.places[user] if isinstance(user, Value) else [user]
            children = (
                at.value if isinstance(at, ast.keyword) else at for node in nodes for at in ast.iter_child_nodes(node)
            )
            self._literals.setdefault(size, []).extend(
                at for at in children if getattr(at, "value", None) == size.literal
            )
        return _roots(size)

    def _stepping(self) -> Iterator[tuple[Value | ast.AST, Value, bool]]:
        kernel = self._kernel
        for loop in kernel.loops:
            yield loop.header, loop.bounds[2], True
        for user in self._function.written("add", "mul"):
            for size, other in user.pairs():
                if size.shape != () or not kernel.is_fixed(size) or self.sizes.keys().isdisjoint(_roots(size)):
                    continue
                if user.op == "add" and other.op == "carried":
                    yield user, size, True
                is_count = other.loops or kernel.follows(other, "program_id", "helper")
                if user.op == "mul" and is_count and (not kernel.follows(other, "arange") or self._is_offset(user)):
                    for root in _roots(size):
                        self._counts.setdefault(root, []).append(other)
                    yield user, size, bool(other.loops)

    def _is_offset(self, product: Value) -> bool:
        """Its count may come from a search through a vector, as when a program looks for its expert."""
        return product.shape == () and product in self._kernel.addressing

    def _held(self, test: Value) -> list[Value]:
        """The size of the lanes in a mask such as `tl.arange(0, BLOCK) < N`, which no program or loop moves on."""
        parts = self._function.upstream([test]) if self._kernel.is_fixed(test) else {}
        lanes = [part for part in parts if part.op == "arange"]
        has_limit = any(part.op == "parameter" and part not in self.sizes for part in parts)
        return _roots(lanes[0]["end"]) if len(lanes) == 1 and has_limit else []
