"""A guard launches the rewritten kernel where its conditions hold, and a copy of the old one elsewhere."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from search.ir.conditions import Condition, Kind, condition_in
from search.ir.errors import NotApplicable
from search.ir.graph import Graph
from search.ir.launch import Launch
from search.ir.value import Value
from search.rewrite.editor import NOT, Editor, bracket
from search.rewrite.file import FileEdit
from search.rewrite.launches import LaunchEdit
from search.rewrite.spelling import Names
from search.source.edits import Edit, Text
from search.source.program import FALLBACK, HAS_GLUON


@dataclass(frozen=True)
class Guard:
    """One that is in the file."""

    node: ast.If
    launch: Launch
    fallback: Launch
    conditions: dict[ast.expr, Condition[Value]]


@dataclass
class Wanted:
    """What one launch is to get."""

    conditions: list[Condition[str]] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    undo: str = ""
    """It runs after the launch, even if that raises."""


def guards(graph: Graph, of_platforms: bool = False) -> Iterator[Guard]:
    """A fallback behind any test that is no condition of a move's is the author's, and may not serve every input.

    Only with `of_platforms` does it find those that also test the platform, and those around such a one.
    """
    program = graph.program
    launches = {launch.call: launch for launch in program.launches}
    for call, old in launches.items():
        node = program.parent[program.parent[call]]
        if old.kernel in program.tuned_kernels or not (
            isinstance(node, ast.If) and node.orelse == [program.parent[call]]
        ):
            continue
        last = _last_step(node)
        if of_platforms and isinstance(last, ast.If) and any(map(_tests_platform, ast.walk(last.test))):
            last = _last_step(last)
        new = launches.get(last.value) if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) else None
        terms = node.test.values if isinstance(node.test, ast.BoolOp) and type(node.test.op) is ast.And else [node.test]
        found = {term: condition for term in terms if (condition := condition_in(graph.value(term)))}
        for term in filter(_tests_platform, terms) if of_platforms else ():
            found[term] = Condition(Kind.PLATFORM, (graph.value(term),))
        if new and old.kernel.name.startswith(new.kernel.name + FALLBACK) and len(found) == len(terms):
            yield Guard(node, Launch(graph, new), Launch(graph, old), found)


def _last_step(guard: ast.If) -> ast.stmt:
    last = guard.body[-1]
    return last.body[-1] if isinstance(last, ast.Try) and not last.handlers else last


def _tests_platform(term: ast.AST) -> bool:
    return isinstance(term, ast.Name) and term.id.startswith(HAS_GLUON)


def add_guards(edit: FileEdit, wanted: Mapping[Launch, Wanted]) -> None:
    """Launches that an earlier rewrite has guarded keep their one fallback, behind the conditions of both."""
    earlier = {guard.launch.call: guard for guard in guards(edit.kernel.graph)}
    if any(at.kind is Kind.PLATFORM for own in wanted.values() for at in own.conditions):
        # Elsewhere all that the earlier rewrites have gained still holds.
        earlier = {}
    if all(at.call in earlier and _can_join(edit, earlier[at.call], wanted[at]) for at in wanted):
        for launch, own in wanted.items():
            _narrow(edit, earlier[launch.call], own.conditions)
            edit.before(launch.statement, *own.setup)
            if own.undo:
                edit.replace(launch.statement, _undone(edit, launch, own))
        return
    kernel, old = edit.kernel, edit.aside()
    name = edit.fresh(kernel.name + FALLBACK)
    edit.after(
        kernel.node, "", "", re.sub(rf"\bdef\s+{kernel.name}\b", f"def {name}", old.statement(kernel.node), count=1)
    )
    for launch, own in wanted.items():
        assert isinstance(launch.call.func, ast.Subscript)
        if not (isinstance(launch.statement, ast.Expr) and launch.statement.value is launch.call):
            raise NotApplicable(f"the launch on line {launch.line} is part of a larger statement")
        old.replace(launch.call.func.value, name)
        with suppress(NotApplicable):
            LaunchEdit(old, _NoNames(old), launch).freeze()
        new = edit.nested(
            f"if {_laid_out(edit, list(map(str, own.conditions)))}:",
            "\n".join([*own.setup, _undone(edit, launch, own)]),
        )
        edit.replace(launch.statement, f"{new}\n{edit.nested('else:', old.statement(launch.statement))}")


class _NoNames(Names):
    """A fallback is copied as one statement, so it can add none."""

    def of(self, function: object, node: ast.expr | ast.arg, stem: str) -> str:
        raise NotApplicable(f"line {node.lineno} computes what the fallback would need")


def _undone(edit: FileEdit, launch: Launch, wanted: Wanted) -> str:
    own = edit.statement(launch.statement)
    return f"{edit.nested('try:', own)}\n{edit.nested('finally:', wanted.undo)}" if wanted.undo else own


def _can_join(edit: FileEdit, guard: Guard, wanted: Wanted) -> bool:
    """Whether the new conditions mean at the guard what they do at the launch."""
    inside = (node for step in guard.node.body for node in ast.walk(step) if isinstance(node, ast.Name))
    changed = {name.id for name in inside if not isinstance(name.ctx, ast.Load)}
    tests = (node for condition in wanted.conditions for node in ast.walk(ast.parse(f"({condition})")))
    return not edit.is_elif(guard.node) and changed.isdisjoint(getattr(node, "id", "") for node in tests)


def _narrow(edit: FileEdit, guard: Guard, conditions: Sequence[Condition[str]]) -> None:
    text, node = edit.kernel.text, guard.node
    terms = [*(bracket(text.of(term), NOT) for term in guard.conditions), *map(str, conditions)]
    set_test(edit, text, node, _laid_out(edit, terms).replace("\n", "\n" + edit.indent(node)))


def set_test(edit: Editor, text: Text, guard: ast.If, test: str) -> None:
    """The brackets around the old one go with it."""
    keyword = "elif" if edit.is_elif(guard) else "if"
    colon = text.source.index(":", text.span(guard.test)[1])
    edit.splice(guard, Edit(text.span(guard)[0], colon, f"{keyword} {test}"))


def _laid_out(edit: FileEdit, terms: Sequence[str]) -> str:
    """With no term twice, and a line for each where there are several."""
    first, *others = dict.fromkeys(terms)
    lines = "".join(f"{edit.unit}{line}\n" for line in [first, *(f"and {term}" for term in others)])
    return f"(\n{lines})" if others else first
