"""All that a kernel does with one pointer parameter, provided that it only offsets it and loads through it."""

import ast
from dataclasses import dataclass, field

from search.analysis.errors import NotApplicable
from search.analysis.flow import Write
from search.analysis.kernel import Access, Kernel


@dataclass
class Pointers:
    nodes: set[ast.AST] = field(default_factory=set)
    """The expressions that point into the tensor."""
    writes: list[Write] = field(default_factory=list)
    """The parameter, and then the variables that hold such a pointer."""
    offsets: list[ast.expr] = field(default_factory=list)
    """Whatever is added to one, or subtracted."""
    loads: list[Access] = field(default_factory=list)


def pointers_from(kernel: Kernel, parameter: str) -> Pointers:
    found, reaching = Pointers(writes=[kernel.parameters[parameter]]), kernel.flow.reaching
    for write in found.writes:
        for read in kernel.reads(write.arg if isinstance(write, ast.arg) else write.id):
            if write in reaching[read] and read not in found.nodes:
                _climb(kernel, read, found, parameter)
    for node in found.nodes:
        if not reaching.get(node, frozenset()) <= set(found.writes):
            raise NotApplicable(f"{ast.unparse(node)} does not always point into {parameter}")
    return found


def _climb(kernel: Kernel, node: ast.expr, found: Pointers, parameter: str) -> None:
    found.nodes.add(node)
    match parent := kernel.program.parent[node]:
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right) if node is left or type(operator) is ast.Add:
            found.offsets.append(right if node is left else left)
            _climb(kernel, parent, found, parameter)
        case ast.Subscript(value) if value is node:
            _climb(kernel, parent, found, parameter)
        case ast.Assign([ast.Name() as target]):
            found.writes.append(target)
        case ast.AugAssign(ast.Name() as target, ast.Add() | ast.Sub(), step) if target is node:
            found.writes.append(target)
            found.offsets.append(step)
        case ast.Attribute(attr="dtype" | "type"):
            pass
        case _:
            if not (loads := [at for at in kernel.accesses if at.pointer is node and at.op == "load"]):
                raise NotApplicable(f"line {node.lineno} does more with {parameter} than load from it")
            found.loads += loads
