"""One rewrite of a kernel and its launches, stated in values."""

import ast
import copy
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce

from search.ir.conditions import Condition
from search.ir.errors import NotApplicable
from search.ir.function import Edge, Loop
from search.ir.kernel import Kernel
from search.ir.legality import rewritable
from search.ir.operations import OPERATORS, SYMBOLS
from search.ir.value import Value
from search.rewrite.constants import run_time_reads
from search.rewrite.editor import ATOM, PRODUCT, bracket, level_of_symbol
from search.rewrite.file import FileEdit
from search.rewrite.guards import Wanted, add_guards
from search.rewrite.inline import inlined
from search.rewrite.launches import LaunchEdit
from search.rewrite.respell import Respell
from search.rewrite.spelling import Names, Speller
from search.rewrite.tidy import tidied

Use = tuple[Value, Value]
"""A value, and one of its operands."""


class Rewrite(FileEdit):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.names = Names(self)
        self.conditions: list[Condition[Value]] = []
        self._launches: dict[ast.Call, LaunchEdit] = {}
        self._wanted: dict[ast.Call, Wanted] = {}
        self._updates: dict[ast.AugAssign, str] = {}
        self._otherwise: dict[ast.stmt, None] = {}
        self._next: list[Callable[[Rewrite], object]] = []
        self._last: list[Callable[[str], str]] = []
        self._untidy: set[Kernel] = set()

    def within(self, kernel: Kernel) -> "Rewrite":
        """The same edit, for another kernel of the file."""
        other = copy.copy(self)
        other.kernel = kernel
        return other

    def importing_into(self, main: FileEdit) -> "Rewrite":
        """For text that is to be a copy of the kernel's in the `main` edit, whose names it shares."""
        self._main, self._taken = main, main._taken
        return self

    # Values as source.

    def speller(self, at: ast.AST, is_after: bool = False) -> Speller:
        return Speller(self, self.names, self.kernel.function, at, is_after)

    def spell(self, value: Value, at: ast.AST, level: int = 0) -> str:
        """Its source before a statement, or in an expression's place. There it reuses the expression's own parts."""
        speller, values = self.speller(at), self.kernel.function.value
        if not hasattr(at, "body") or isinstance(at, ast.expr):
            parts = [node for node in ast.walk(at) if node in values and (node is at or not isinstance(node, ast.stmt))]
            speller.ready = {values[node]: partial(self.expression, node) for node in reversed(parts)}
        return bracket(speller(value), level)

    def static(self, value: Value, at: ast.AST, level: int = 0) -> str:
        """As `spell`, in terms of parameters and constants, so that Triton can fold it."""
        speller = self.speller(at)
        speller.opens = lambda part: (
            part.op not in ("parameter", "named", "outer") or not (part.is_static or part.op == "parameter")
        )
        return bracket(speller(value), level)

    def text(self, source: str) -> Value:
        return self.kernel.table.text(source)

    def nodes(self, value: Value) -> list[ast.expr | ast.AugAssign]:
        """The kernel's own expressions that compute a value. One in a helper has the helper written out first."""
        self.require_own(value)
        return [
            node for node in self.kernel.function.places.get(value, ()) if isinstance(node, ast.expr | ast.AugAssign)
        ]

    def require_own(self, *parts: Value | Loop) -> None:
        for part in (part for part in parts if part in self.kernel.function.hidden):
            line = part.line if isinstance(part, Loop) else self.kernel.function.line(part)
            reason = f"line {line} is in a helper that cannot be written out"
            raise Respell(self._written_out, reason) if self.kernel.can_edit(part) else NotApplicable(reason)

    def _written_out(self, kernel: Kernel) -> Kernel:
        """`kernel` is the move's, which need not be this one."""
        return kernel.again(inlined(self.kernel).text.source)

    # Changes to values.

    def substitute(self, values: Mapping[Value, Value], uses: Mapping[Use, Value] | None = None) -> None:
        """Compute a new value wherever an old one was; and give a value a new operand in an old one's place.

        A new value may be made of the old one. Variables keep their names, and what nothing reads any more is dropped.
        """
        jobs: list[tuple[ast.expr | ast.stmt, Callable[[], None]]] = []
        edges = [
            (node, child, new) for (user, old), new in (uses or {}).items() for node, child in self._uses(user, old)
        ]
        jobs += [
            (at, partial(self._retarget, at, new))
            for at, child, new in edges
            if isinstance(at, ast.AugAssign) and child is at.target
        ]
        jobs += [(node, partial(self.put, node, new)) for old, new in values.items() for node in self._computing(old)]
        jobs += [
            (child, partial(self.put, child, new))
            for at, child, new in edges
            if child is not getattr(at, "target", None)
        ]
        # Inner expressions come first, so that the outer ones are written with them.
        for _, job in sorted(
            jobs, key=lambda at: (at[0].end_lineno, at[0].end_col_offset, -at[0].lineno, -at[0].col_offset)
        ):
            job()
        self.leaves_dead_code()

    def set_operand(self, value: Value, name: str, new: Value) -> None:
        """In the call as the author laid it out."""
        for call in self.nodes(value):
            assert isinstance(call, ast.Call)
            if given := self.kernel.function.operands[call].get(name):
                self.put(given, new)
            else:
                self.set_keyword(call, name, self.spell(new, call))

    def rejoin(self, edge: Edge, new: Value) -> None:
        """Set the variable anew on one way into a loop or out of a branch."""
        block = getattr(edge.statement, edge.block, None)
        line = (
            f"{edge.name} = {(self.speller(block[-1], is_after=True) if block else self.speller(edge.statement))(new)}"
        )
        if block:
            self.after(block[-1], line)
        elif edge.block:
            self.after(edge.statement, *["else:"] * (edge.statement not in self._otherwise), self.unit + line)
            self._otherwise[edge.statement] = None
        else:
            self.before(edge.statement, line)
        self.leaves_dead_code()

    def make_constexpr(self, *parameters: Value) -> None:
        """Call it before taking the source of anything that reads them."""
        for parameter in (at for at in parameters if not at.is_static and at.data.node not in self._new):
            name = parameter.data.name
            self.replace(parameter.data.node, f"{name}: {self.tl}.constexpr")
            if reads := run_time_reads(self.kernel, parameter):
                tensor = self.fresh(f"{name}_value")
                self.before(
                    self.kernel.body[0], f"{tensor} = {name}  # a tensor, so that it keeps the GPU's arithmetic"
                )
                for read in reads:
                    self.replace(read, tensor)

    def _computing(self, value: Value) -> list[ast.expr | ast.AugAssign]:
        if not (nodes := self.nodes(value)):
            raise NotApplicable(
                f"a value near line {self.kernel.function.line(value)} has no expression of its own to change"
            )
        return nodes

    def _uses(self, user: Value, operand: Value) -> Iterator[tuple[ast.AST, ast.expr]]:
        """Each expression that computes the user, with the part of it that gives the operand."""
        function = self.kernel.function
        for node in self._computing(user):
            parts = function.operands[node].values() if function.operands.get(node) else ast.iter_child_nodes(node)
            if not (found := [at for at in parts if isinstance(at, ast.expr) and function.value.get(at) is operand]):
                raise NotApplicable(f"line {node.lineno} has no place for another operand")
            yield from ((node, part) for part in found)

    def expression(self, node: ast.AST, target: str = "") -> str:
        """With the edits so far. For `x += y` that is `x + y`."""
        if not isinstance(node, ast.AugAssign):
            assert isinstance(node, ast.expr)
            return self.of(node)
        op = OPERATORS[type(node.op)][0]
        left, right = (
            bracket(target or self.of(node.target), level_of_symbol(op)),
            self.of(node.value, level_of_symbol(op) + 1),
        )
        return self._updates.get(node) or f"{left} {SYMBOLS[op]} {right}"

    def _retarget(self, node: ast.AugAssign, new: Value) -> None:
        self._updates[node] = self.expression(node, self.spell(new, node.target))
        self.replace(node, f"{self.of(node.target)} = {self._updates[node]}")

    def put(self, node: ast.expr | ast.AugAssign, new: Value) -> None:
        """In the place of one expression alone."""
        function, text = self.kernel.function, self.spell(new, node)
        if lost := [
            at for at in re.findall(r"#.*", self.expression(node)) if at not in text and "\n" in self._text.of(node)
        ]:
            self.before(function.statement(node), *lost)
        if not isinstance(node, ast.AugAssign):
            return self.replace(node, text)
        name, is_update = self.of(node.target), new.op in SYMBOLS and new.inputs[:1] == (function.value[node.target],)
        if is_update and len(new.inputs) == 2 and node not in self._updates:
            self.replace(node, f"{name} {SYMBOLS[new.op]}= {self.spell(new.inputs[1], node)}")
        else:
            self.replace(node, f"{name} = {text}")
        self._updates[node] = text

    # The launches.

    def launches(self) -> list[LaunchEdit]:
        """All of them, provided that they can all be rewritten."""
        for launch in rewritable(self.kernel):
            self._launches.setdefault(launch.call, LaunchEdit(self, self.names, launch))
        return [self._launches[launch.call] for launch in self.kernel.launches]

    def require(self, *conditions: Condition[Value]) -> None:
        """The rewrite holds only where these do. The host tests them, and otherwise launches the kernel as it was."""
        self.conditions += [condition for condition in dict.fromkeys(conditions) if condition not in self.conditions]

    def when_guarded(self, launch: LaunchEdit, *setup: str, undo: str = "") -> None:
        """Lines around the launch, inside its guard."""
        self._wanted[launch.launch.call] = Wanted([], list(setup), undo)

    def written(self, condition: Condition[Value], spell: Callable[[Value], str]) -> Condition[str]:
        tensors = [f"{{{at}}}." in condition.kind.value for at in range(len(condition.operands))]
        texts = (
            bracket(spell(at), ATOM if is_tensor else PRODUCT)
            for at, is_tensor in zip(condition.operands, tensors, strict=True)
        )
        return Condition(condition.kind, tuple(texts))

    # The end.

    def leaves_dead_code(self) -> None:
        self._untidy.add(self.kernel)

    def then(self, step: Callable[["Rewrite"], object]) -> None:
        """Afterwards do this to the new kernel, if it applies."""
        self._next.append(step)

    def finally_(self, step: Callable[[str], str]) -> None:
        """Do this to the whole file at the very end."""
        self._last.append(step)

    def close(self) -> tuple[Condition[str], ...]:
        """Write the guards. Returns their conditions, in terms of the kernel's parameters."""
        if self.conditions:
            wanted = {at.launch: self._wanted.get(at.launch.call, Wanted()) for at in self.launches()}
            for launch in self.launches():
                wanted[launch.launch].conditions = [self.written(at, launch.spell) for at in self.conditions]
            add_guards(self, wanted)
        return tuple(self.written(at, partial(self.static, at=self.kernel.body[0])) for at in self.conditions)

    def finished(self) -> str:
        source = self.result()
        for kernel in sorted(self._untidy, key=lambda kernel: kernel.node.lineno):
            source = tidied(kernel, kernel.again(source))
        for step in self._next:
            with suppress(NotApplicable, Respell):
                step(edit := Rewrite(self.kernel.again(source)))
                source = edit.finished()
        return reduce(lambda text, step: step(text), self._last, source)
