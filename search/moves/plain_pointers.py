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

from search.ir.errors import NotApplicable
from search.ir.operations import JOINS, LOADS
from search.ir.value import Value, closure
from search.moves.structural import structural
from search.rewrite.editor import ATOM, PRODUCT, SUM, bracket
from search.rewrite.rewrite import Rewrite

_OWN_KEYWORDS = ("pointer", "value", "boundary_check", "padding_option")


@structural("plain_pointers", "spell block pointers out, for the other moves", weight=5, retune=True)
def PLAIN_POINTERS(edit: Rewrite) -> None:
    if not edit.kernel.values("make_block_ptr"):
        raise NotApplicable("the kernel has no block pointer")
    _Spelling(edit).rewrite()
    edit.leaves_dead_code()


class _Spelling:
    """Each variable that holds a block pointer becomes one index for each axis."""

    def __init__(self, edit: Rewrite) -> None:
        kernel = self.kernel = edit.kernel
        self.edit, self._variable = edit, cache(lambda name, axis: edit.fresh(f"{name}_{axis}"))
        self._made: dict[Value, Value] = {}
        """The `tl.make_block_ptr` behind each block pointer."""
        for made in kernel.values("make_block_ptr"):
            for pointer in closure(
                [made], lambda at: (user for user in kernel.users(at) if user.op in (*JOINS, "advance"))
            ):
                if self._made.setdefault(pointer, made) is not made:
                    raise NotApplicable(
                        f"the block pointer of line {kernel.function.line(made)} is made in several places"
                    )

    def rewrite(self) -> None:
        kernel, edit, function = self.kernel, self.edit, self.kernel.function
        uses = [(user, pointer) for pointer in self._made for user in kernel.users(pointer) if user not in self._made]
        for user, pointer in uses:
            is_type = user.data in ("dtype", "type") and all(at.data == "element_ty" for at in kernel.users(user))
            if not (is_type or (user.op in ("load", "store") and user.inputs.index(pointer) == 0)):
                raise NotApplicable(
                    f"line {function.line(user)} does more with a block pointer than load, store or advance"
                )
        edit.require_own(*self._made, *(user for user, _ in uses))
        for node, value in function.value.items():
            if value in self._made and isinstance(node, ast.expr):
                match parent := kernel.program.parent[node]:
                    case ast.Assign([ast.Name(id=name)]):
                        edit.replace(parent, "\n".join(self._assignments(name, node)))
                    case ast.Attribute(attr="dtype" | "type"):
                        edit.replace(node, edit.spell(self._made[value]["base"], node, ATOM))
                    case ast.Tuple() | ast.IfExp() | ast.Assign():
                        raise NotApplicable(
                            f"line {node.lineno} does more with a block pointer than load, store or advance"
                        )
        for access in sorted((user for user, _ in uses if user.op != "attribute"), key=lambda access: access.id):
            for call in edit.nodes(access):
                assert isinstance(call, ast.Call)
                edit.replace(call, self._access(access, call))

    def _each(self, listed: Value | None, at: ast.AST) -> tuple[Value, ...]:
        if listed and listed.plain.op != "tuple":
            raise NotApplicable(
                f"line {getattr(at, 'lineno', 0)}: a block pointer's sizes or axes are not written out as a tuple"
            )
        return listed.plain.inputs if listed else ()

    def _indices(self, node: ast.expr) -> list[str]:
        edit, value = self.edit, self.kernel.function.value[node]
        sizes = self._each(self._made[value]["block_shape"], node)
        if isinstance(node, ast.Name):
            return [self._variable(node.id, axis) for axis in range(len(sizes))]
        if value.op == "advance":
            earlier = self.kernel.function.operands[node]["base"]
            pairs = zip(self._indices(earlier), self._each(value["offsets"], node), strict=True)
            return [at if step.literal == 0 else f"{at} + {edit.spell(step, node, SUM + 1)}" for at, step in pairs]
        return [
            f"{edit.spell(offset, node, SUM)} + " * (offset.literal != 0)
            + f"{edit.tl}.arange(0, {edit.spell(size, node)})"
            for offset, size in zip(self._each(value["offsets"], node), sizes, strict=True)
        ]

    def _assignments(self, name: str, source: ast.expr) -> Iterator[str]:
        for axis, index in enumerate(self._indices(source)):
            own = self._variable(name, axis)
            if index != own:
                yield f"{own} += {index[len(own) + 3 :]}" if index.startswith(f"{own} + ") else f"{own} = {index}"

    def _access(self, access: Value, call: ast.Call) -> str:
        edit, operands, made = self.edit, self.kernel.function.operands[call], self._made[access["pointer"]]
        if len(call.args) > (2 if access.op == "store" else 1):
            raise NotApplicable(f"line {call.lineno} passes a block pointer's options by position")
        indices = self._indices(operands["pointer"])
        axes = range(len(indices))
        if len(indices) > 1:
            views = [", ".join(":" if other == axis else "None" for other in axes) for axis in axes]
            indices = [f"{bracket(index)}[{view}]" for index, view in zip(indices, views, strict=True)]
        terms = [edit.spell(made["base"], call, SUM)]
        for index, stride in zip(indices, self._each(made["strides"], call), strict=True):
            wide = f"{bracket(index)}.to({edit.tl}.int64) * {edit.spell(stride, call, PRODUCT + 1)}"
            terms.append(bracket(index, SUM + 1) if stride.literal == 1 else wide)
        sizes, tests = self._each(made["shape"], call), []
        for axis in (axis.integer or 0 for axis in self._each(access.get("boundary_check"), call)):
            tests.append(f"({indices[axis]} < {edit.spell(sizes[axis], call, SUM)})")
            tests += [f"({indices[axis]} >= 0)"] * self._may_go_back(access["pointer"])
        parts = [" + ".join(terms), *(edit.of(value) for value in [operands.get("value")] if value)]
        parts += [f"mask={' & '.join(tests) if tests[1:] else tests[0][1:-1]}"] if tests else []
        if tests and access.op == "load":
            is_nan = (padding := access.get("padding_option")) and padding.literal == "nan"
            parts.append('other=float("nan")' if is_nan else "other=0.0")
        parts += [edit.of(at) for at in call.keywords if at.arg not in _OWN_KEYWORDS]
        return f"{edit.of(call.func)}({', '.join(parts)})"

    def _may_go_back(self, pointer: Value) -> bool:
        """Whether an offset could be negative. A boundary check covers both ends."""
        pointers = closure([pointer], lambda value: (at for at in value.inputs if at in self._made))
        parts = self.kernel.function.upstream(at["offsets"] for at in pointers if "offsets" in at.names)
        return any(part.op in ("sub", "neg", "helper", *LOADS) or (part.number or 0) < 0 for part in parts)
