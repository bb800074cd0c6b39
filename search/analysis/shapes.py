"""The shape of each tile in a kernel, with every size as its source text."""

import ast
from collections.abc import Iterable
from itertools import zip_longest

from search.analysis.flow import Flow
from search.analysis.operations import ATOMICS, ELEMENTWISE, HINTS, REDUCTIONS, SCANS, Operations

TileShape = tuple[str, ...]
_SCALARS = {"program_id", "num_programs", "swizzle2d", "range", "static_range"}


class Shapes:
    def __init__(self, operations: Operations, flow: Flow) -> None:
        self._ops, self._flow = operations, flow
        self._known: dict[ast.AST, TileShape | None] = {}

    def of(self, node: ast.AST) -> TileShape | None:
        """Empty for a scalar, and None where it cannot be told."""
        if node not in self._known:
            self._known[node] = self._infer(node)
        return self._known[node]

    def _infer(self, node: ast.AST) -> TileShape | None:
        match node:
            case ast.Name():
                # Triton gives a variable one shape throughout a loop, so the write before the loop settles it.
                writes = sorted(self._flow.reaching.get(node, ()), key=lambda write: (write.lineno, write.col_offset))
                return self._broadcast(self._flow.inputs(writes[0])) if writes and writes[0] is not node else ()
            case ast.Attribute(value, "T"):
                return (shape := self.of(value)) and shape[::-1]
            case ast.Constant() | ast.Attribute():
                return ()
            case ast.BinOp() | ast.BoolOp() | ast.UnaryOp() | ast.Compare() | ast.IfExp():
                return self._broadcast(child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
            case ast.Subscript(value, index):
                return self._indexed(self.of(value), index)
            case ast.Call():
                return self._call(node)
        return None

    def _broadcast(self, nodes: Iterable[ast.AST | None]) -> TileShape | None:
        shapes = [self.of(node) for node in nodes if node]
        if None in shapes:
            return None
        axes = zip_longest(*(reversed(shape or ()) for shape in shapes), fillvalue="1")
        return tuple(next((size for size in sizes if size != "1"), "1") for sizes in axes)[::-1]

    @staticmethod
    def _indexed(shape: TileShape | None, index: ast.expr) -> TileShape | None:
        parts = [ast.unparse(part) for part in (index.elts if isinstance(index, ast.Tuple) else [index])]
        if shape is None or not {":", "None"}.issuperset(parts) or parts.count(":") > len(shape):
            return None
        sizes = iter(shape)
        return (*("1" if part == "None" else next(sizes) for part in parts), *sizes)

    def _call(self, call: ast.Call) -> TileShape | None:
        ops, name = self._ops, self._ops.op(call)
        operands = ops.operands(call)
        if name in _SCALARS:
            return ()
        if name in ELEMENTWISE or name in ATOMICS or name in ("load", "store"):
            return self._broadcast(operands)
        if name in ("zeros", "full"):
            return self._listed(ops.operand(call, "shape"))
        if name == "arange" and (end := ops.operand(call, "end")) and ops.integer(ops.operand(call, "start")) == 0:
            return (ast.unparse(end),)
        if name == "broadcast_to":
            return self._listed(operands[-1])
        if name == "descriptor_load" and isinstance(made := self._flow.resolve(operands[0]), ast.Call):
            return self._listed(ops.operand(made, "block_shape"))
        if not operands or (first := self.of(operands[0])) is None:
            return None
        if name in SCANS or name in HINTS:
            return first
        if name == "trans" and len(first) == 2:
            return first[::-1]
        if name == "dot" and len(operands) > 1 and (second := self.of(operands[1])):
            return first[:-1] + second[-1:]
        if name in REDUCTIONS and first:
            axis = ops.operand(call, "axis")
            if axis and ops.integer(axis) is None:
                return None
            gone = {(ops.integer(axis) or 0) % len(first)} if axis else set(range(len(first)))
            keeps = ops.is_set(call, "keep_dims")
            return tuple("1" if at in gone else size for at, size in enumerate(first) if keeps or at not in gone)
        return None

    @staticmethod
    def _listed(node: ast.expr | None) -> TileShape | None:
        return tuple(map(ast.unparse, node.elts)) if isinstance(node, ast.Tuple | ast.List) else None
