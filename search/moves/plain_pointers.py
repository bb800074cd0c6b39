"""Spell block pointers out as indices and masks, which the other moves can read.

    p = tl.make_block_ptr(x, (N,), (1,), (0,), (B,), (0,))      p_0 = tl.arange(0, B)
    v = tl.load(p, boundary_check=(0,))                    ->   v = tl.load(x + p_0, mask=p_0 < N, other=0.0)
    p = tl.advance(p, (B,))                                     p_0 += B

Valid where each block pointer is only loaded, stored, advanced or copied, and comes from one `tl.make_block_ptr`.
Offsets stay 64 bits wide, as a block pointer's are.
"""

import ast
from collections.abc import Iterator
from functools import cache

from search.analysis.editor import ATOM, PRODUCT, SUM, bracket
from search.analysis.errors import NotApplicable
from search.analysis.kernel import Kernel
from search.analysis.rewrite import Rewrite
from search.analysis.tidy import without_dead_code
from search.moves.structural import structural
from search.source.program import argument

_FIELDS = ("base", "shape", "strides", "offsets", "block_shape")
_OWN_KEYWORDS = ("pointer", "value", "boundary_check", "padding_option")


@structural("plain_pointers", "spell block pointers out, for the other moves", weight=5, retune=True)
def PLAIN_POINTERS(kernel: Kernel) -> Iterator[str]:
    if not kernel.calls("make_block_ptr"):
        raise NotApplicable("the kernel has no block pointer")
    yield without_dead_code(kernel.again(_Spelling(kernel).result()))


class _Spelling:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.edit = kernel, Rewrite(kernel)
        self._variable = cache(lambda name, axis: self.edit.fresh(f"{name}_{axis}"))

    def result(self) -> str:
        kernel, edit = self.kernel, self.edit
        for node in reversed(kernel.nodes):
            if not (isinstance(node, ast.expr) and (made := self._made(node))):
                continue
            parent = kernel.program.parent[node]
            outer = kernel.program.parent[parent]
            match parent:
                case ast.Assign([ast.Name(id=name)]):
                    edit.replace(parent, "\n".join(self._assignments(name, node, made)))
                case ast.Attribute(attr="dtype" | "type") if getattr(outer, "attr", "") == "element_ty":
                    edit.replace(node, edit.of(self._field(made, "base"), ATOM))
                case ast.Call() if kernel.op(parent) in ("load", "store") and kernel.operand(parent, "pointer") is node:
                    pass
                case _ if kernel.op(outer if isinstance(parent, ast.Attribute) else parent) != "advance":
                    raise NotApplicable(
                        f"line {node.lineno} does more with a block pointer than load, store or advance"
                    )
        for access in reversed(kernel.accesses):
            if made := self._made(access.pointer):
                edit.replace(access.call, self._access(access.call, access.pointer, made))
        return edit.result()

    def _made(self, node: ast.expr) -> ast.Call | None:
        """The `tl.make_block_ptr` behind an expression, if it is a block pointer."""
        kernel, found, reached = self.kernel, [], [node]
        for current in reached:
            if isinstance(current, ast.Call) and kernel.op(current) == "advance":
                reached.append(kernel.operands(current)[0])
            elif isinstance(current, ast.Call) and kernel.op(current) == "make_block_ptr":
                found.append(current)
            values = map(kernel.program.assigned, kernel.flow.reaching.get(current, ()))
            reached += [value for value in values if value and value not in reached]
        if len(set(found)) > 1:
            raise NotApplicable(f"the block pointer on line {node.lineno} is made in several places")
        return next(iter(found), None)

    def _field(self, made: ast.Call, name: str) -> ast.expr:
        if not (value := argument(made, name, _FIELDS.index(name))):
            raise NotApplicable(f"cannot find the {name} on line {made.lineno}")
        # These are written again at each access, and must mean the same there.
        flow = self.kernel.flow
        names = [read.id for read in ast.walk(value) if isinstance(read, ast.Name) and read in flow.reaching]
        later = [at for at in names for write in flow.writes[at][1:] if write.lineno > made.lineno]
        if later and name in ("base", "shape", "strides"):
            raise NotApplicable(f"{later[0]} changes after the block pointer on line {made.lineno} is made")
        return value

    def _each(self, node: ast.expr | None) -> list[ast.expr]:
        if isinstance(node, ast.Tuple | ast.List):
            return node.elts
        if node:
            raise NotApplicable(f"line {node.lineno}: {ast.unparse(node)} is not written out as a tuple")
        return []

    def _indices(self, node: ast.expr, made: ast.Call) -> list[str]:
        kernel, edit, sizes = self.kernel, self.edit, self._each(self._field(made, "block_shape"))
        if isinstance(node, ast.Name):
            return [self._variable(node.id, axis) for axis in range(len(sizes))]
        if isinstance(node, ast.Call) and node is not made:
            pointer, steps = kernel.operands(node)
            pairs = zip(self._indices(pointer, made), self._each(steps), strict=True)
            return [at if kernel.integer(step) == 0 else f"{at} + {edit.of(step, SUM + 1)}" for at, step in pairs]
        return [
            f"{edit.of(offset, SUM)} + " * (kernel.integer(offset) != 0) + f"{edit.tl}.arange(0, {edit.of(size)})"
            for offset, size in zip(self._each(self._field(made, "offsets")), sizes, strict=True)
        ]

    def _assignments(self, name: str, value: ast.expr, made: ast.Call) -> Iterator[str]:
        for axis, index in enumerate(self._indices(value, made)):
            own = self._variable(name, axis)
            if index != own:
                yield f"{own} += {index[len(own) + 3 :]}" if index.startswith(f"{own} + ") else f"{own} = {index}"

    def _access(self, call: ast.Call, pointer: ast.expr, made: ast.Call) -> str:
        kernel, edit, indices = self.kernel, self.edit, self._indices(pointer, made)
        if len(call.args) > (2 if kernel.op(call) == "store" else 1):
            raise NotApplicable(f"line {call.lineno} passes a block pointer's options by position")
        axes = range(len(indices))
        if len(indices) > 1:
            views = [", ".join(":" if other == axis else "None" for other in axes) for axis in axes]
            indices = [f"{bracket(index)}[{view}]" for index, view in zip(indices, views, strict=True)]
        terms = [edit.of(self._field(made, "base"), SUM)]
        for index, stride in zip(indices, self._each(self._field(made, "strides")), strict=True):
            wide = f"{bracket(index)}.to({edit.tl}.int64) * {edit.of(stride, PRODUCT + 1)}"
            terms.append(bracket(index, SUM + 1) if kernel.integer(stride) == 1 else wide)
        sizes, tests = self._each(self._field(made, "shape")), []
        for axis in (kernel.integer(axis) or 0 for axis in self._each(argument(call, "boundary_check"))):
            tests.append(f"({indices[axis]} < {edit.of(sizes[axis], SUM)})")
            tests += [f"({indices[axis]} >= 0)"] * self._may_go_back(pointer)
        parts = [" + ".join(terms), *(edit.of(value) for value in [kernel.operand(call, "value")] if value)]
        parts += [f"mask={' & '.join(tests) if tests[1:] else tests[0][1:-1]}"] if tests else []
        if tests and kernel.op(call) == "load":
            is_nan = (padding := argument(call, "padding_option")) and "nan" in ast.unparse(padding)
            parts.append('other=float("nan")' if is_nan else "other=0.0")
        parts += [f"{at.arg}={edit.of(at.value)}" for at in call.keywords if at.arg not in _OWN_KEYWORDS]
        return f"{edit.of(call.func)}({', '.join(parts)})"

    def _may_go_back(self, pointer: ast.expr) -> bool:
        """Whether an offset could be negative. A boundary check covers both ends."""
        kernel, fed = self.kernel, self.kernel.flow.feeds(pointer)
        steps = [kernel.operands(call)[-1] for call in kernel.calls("advance") if call in fed]
        steps += [self._field(call, "offsets") for call in kernel.calls("make_block_ptr") if call in fed]
        parts = kernel.flow.feeding(steps)
        return any(isinstance(part, ast.Sub | ast.USub) or kernel.op(part) in ("load", "helper") for part in parts)
