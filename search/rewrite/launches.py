"""Edits to one launch: its arguments and its grid."""

import ast
from collections.abc import Sequence
from functools import partial

from search.ir.errors import NotApplicable
from search.ir.launch import Launch
from search.ir.operations import SIZE_ARITHMETIC
from search.ir.origins import entries
from search.ir.value import Value, closure, rebuilt
from search.rewrite.file import FileEdit
from search.rewrite.spelling import Names, Speller
from search.source.program import argument

_ON_HOST = {*SIZE_ARITHMETIC, "neg", "truediv", "named", "constant", "parameter", "import", "text"}
_WRITTEN_OUT = {*SIZE_ARITHMETIC, "next_power_of_2", "named"}


class LaunchEdit:
    def __init__(self, edit: FileEdit, names: Names, launch: Launch) -> None:
        self.launch, self._edit, self._names, self._program = launch, edit, names, launch.program
        self._variables: dict[str, str] = {}
        self._spread: dict[ast.Starred, list[str]] = {}

    def before(self, *lines: str) -> None:
        self._edit.before(self.launch.statement, *lines)

    def named(self, name: str, text: str) -> str:
        """A host variable with this value, so that the grid and the arguments follow one knob."""
        if text.isidentifier():
            return text
        self.before(f"{name} = {text}")
        return name

    def argument(self, name: str) -> str:
        """The source of what a parameter gets, valid just before the launch."""
        launch = self.launch
        if name in self._variables:
            return self._variables[name]
        if not (given := launch.argument(name)):
            raise NotApplicable(f"cannot tell what the launch on line {launch.line} passes for {name}")
        if given.keyword == "**":
            tables = (at.value for at in launch.call.keywords if not at.arg and entries(self._program, at.value, name))
            return f'{self._edit.of(next(tables))}["{name}"]'
        is_direct = given.node and self._program.holds(launch.call, given.node)
        return self._edit.of(given.node) if given.node and is_direct else self._speller()(given.value)

    def variable(self, name: str, stem: str = "") -> str:
        """As `argument`, but a variable, which the launch then passes."""
        if name not in self._variables:
            text = self._variables[name] = self.argument(name)
            if not text.isidentifier() and getattr(self.launch.argument(name), "keyword", "") != "**":
                self._variables[name] = self.named(self._edit.fresh(stem or name.lower()), text)
                self.pass_value(name, self._variables[name])
        return self._variables[name]

    def spell_knobs(self, value: Value) -> str:
        """As `spell`, with a variable for each tile size that the launch has as a literal, so that the two stay one."""
        for part in closure([value], lambda part: part.inputs):
            given = self.launch.given(part.data.name) if part.op == "parameter" else None
            if given and given.op == "constant":
                self.variable(part.data.name, part.data.name)
        return self.spell(value)

    def spell(self, value: Value) -> str:
        """A scalar of the kernel, as the host would write it at the launch."""
        parts = closure([value], lambda part: () if _is_outer(part) else part.inputs)
        is_knob = any(
            at.op == "named" and at.is_static and at.inputs[0].op == "constant" and not _is_outer(at) for at in parts
        )
        if is_knob or not all(part.op in _ON_HOST or _is_outer(part) for part in parts):
            raise NotApplicable(
                f"the host cannot compute a size that the kernel of line {self.launch.kernel.lineno} needs"
            )
        changes = {at: self.launch.stand_in(at.data.name) for at in parts if at.op == "parameter"}
        speller = self._speller()
        speller.ready = {at: partial(self.argument, at.data) for at in changes.values()}
        return speller(rebuilt(value, changes, lambda part: not _is_outer(part)))

    def pass_value(self, name: str, text: str) -> None:
        launch, program, given = self.launch, self._program, self.launch.passed.get(name)
        rules = program.wrapper(launch.kernel, "heuristics")
        if rules and (table := argument(rules, "values", 0)) and entries(program, table, name):
            raise NotApplicable(f"a heuristic sets {name}, whatever the launch passes")
        is_parameter = any(at.arg == name for at in (*launch.kernel.args.args, *launch.kernel.args.kwonlyargs))
        if given and given.node and given.keyword != "**" and program.holds(launch.call, given.node):
            self._edit.replace(given.node, text)
        elif given and given.keyword in ("", "*") and self._replace_in_tuple(name, text):
            pass
        elif (given or is_parameter) and (stars := {"*", "**"} & {*launch.value.names, given.keyword if given else ""}):
            raise NotApplicable(f"{name} reaches the launch on line {launch.line} through `{max(stars)}`")
        else:
            self._edit.set_keyword(launch.call, name, text)

    def grid(self) -> list[str]:
        """The grid's sizes, valid just before the launch. A tile size that they share with the launch gets a name."""
        speller, asked = self._speller(), self._asked()
        speller.ready = {at: partial(self.variable, at.data) for at in asked}
        return list(map(speller, self.launch.grid))

    def set_grid(self, sizes: Sequence[str]) -> None:
        text, written = as_tuple(sizes), self.launch.written.grid
        binding = self._program.binding.get(written)
        is_local = (
            binding and binding.scope.node is self.launch.host.node and isinstance(binding.scope.node, ast.FunctionDef)
        )
        made = self.launch.host.statement(binding.writes[0]) if binding and is_local else None
        # In `ctx.grid = grid = ...` the statement serves another as well.
        is_alone = isinstance(made, ast.FunctionDef) or [*map(type, getattr(made, "targets", ()))] == [ast.Name]
        is_own = binding and len(binding.reads) == len(binding.writes) == 1
        if binding and made and is_alone and is_own and len(self.launch.host.block_of(made)) > 1:
            self._edit.remove(made)
            self.before(f"{binding.name} = {text}")
        else:
            self._edit.replace(written, text)

    def freeze(self) -> None:
        """Write the launch's knobs out as numbers, so that tuning another does not reach it through a variable."""
        launch, speller = self.launch, self._speller()
        if "**" in launch.value.names:
            return
        speller.opens = _is_knob
        speller.ready = {
            at: partial(speller, *at.inputs) if at.inputs else partial(self.argument, at.data) for at in self._asked()
        }
        self._edit.replace(launch.written.grid, as_tuple(list(map(speller, launch.grid))))
        for node in (*launch.call.args, *(keyword.value for keyword in launch.call.keywords)):
            value = launch.host.value[node.value if isinstance(node, ast.Starred) else node]
            if isinstance(node, ast.Starred) and value.op == "tuple" and value.inputs:
                self._edit.replace(node, ", ".join(map(speller, value.inputs)))
            elif _is_knob(value) and value.op != "constant":
                self._edit.replace(node, speller(value))

    def _asked(self) -> list[Value]:
        """What a grid function reads from the launch's arguments."""
        return [value for value in self.launch.host.upstream(self.launch.grid) if value.op == "argument"]

    def _replace_in_tuple(self, name: str, text: str) -> bool:
        """The tuple behind a `*` is written out in the call, since it was made before the new value."""
        launch = self.launch
        place = [at.arg for at in (*launch.kernel.args.posonlyargs, *launch.kernel.args.args)].index(name)
        for node in launch.call.args:
            if not isinstance(node, ast.Starred):
                place -= 1
                continue
            whole = launch.host.value[node.value]
            if whole.op != "tuple" and node not in launch.spread:
                break
            parts = launch.spread.get(node, whole.inputs)
            if place < len(parts):
                texts = self._spread.setdefault(node, list(map(self._speller(), parts)))
                texts[place] = text
                self._edit.replace(node, ", ".join(texts))
                return True
            place -= len(parts)
        raise NotApplicable(f"{name} reaches the launch on line {launch.line} through `*`")

    def _speller(self) -> Speller:
        return Speller(self._edit, self._names, self.launch.host, self.launch.statement)


def _is_outer(value: Value) -> bool:
    return value.op in ("named", "outer") and bool(value.data and value.data.is_outer)


def _is_knob(value: Value) -> bool:
    """Whether it is arithmetic on a number that the file chose."""
    parts = closure([value], lambda part: part.inputs if part.op in _WRITTEN_OUT else ())
    return any(part.op == "argument" or (part.op == "constant" and part.integer is not None) for part in parts)


def as_tuple(sizes: Sequence[str]) -> str:
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"
