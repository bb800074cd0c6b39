"""A kernel file as the export edits it: its statements' extents, and copies of them under other names."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache

from harness.source.outline import Outline, free_names, methods, written
from search.source.edits import Edit, Text
from search.source.inert import is_bare_string
from search.source.program import Program
from search.source.scopes import parameters, parse


class File:
    def __init__(self, source: str, entry: str) -> None:
        self.entry, self.text, self.program = entry, Text(source), Program(parse(source))
        self.outline = Outline(self.program.tree)
        self.reached = self.outline.reach([entry])
        self.needed = [statement for statement in self.outline.tree.body if written(statement) & self.reached]
        self.called, self.owner = self.outline.called(entry), self.outline.owner(entry)

    @cached_property
    def defined(self) -> set[str]:
        """The names that a copy may put a suffix on."""
        inner = (node.name for node in self.program.nodes if isinstance(node, ast.FunctionDef | ast.ClassDef))
        return {*self.outline.writers, *inner}

    @cached_property
    def dumps(self) -> dict[ast.stmt, str]:
        return {statement: ast.dump(statement) for statement in self.outline.tree.body}

    @cached_property
    def layers(self) -> dict[str, ast.ClassDef]:
        """The module's class, and those that it is built from. Its instances hold weights, so these are not copied."""
        writers = self.outline.writers
        found: dict[str, ast.ClassDef] = {}
        names = [self.entry] if self.owner else []
        for name in names:
            statement = writers[name][-1]
            parts: list[ast.AST] = [statement]
            if isinstance(statement, ast.ClassDef):
                if any(ast.unparse(base).endswith("Function") for base in statement.bases):
                    continue
                found[name] = statement
                parts = [*statement.bases, *filter(None, [methods(statement).get("__init__")])]
            names += sorted({read for part in parts for read in free_names(part)} & writers.keys() - set(names))
        return found

    def renames(self, suffixes: Mapping[str, str], nodes: Iterable[ast.AST]) -> list[Edit]:
        """Edits that give each of these top-level names its suffix, wherever it stands among the nodes."""
        program, edits = self.program, []
        renamed = {
            binding: suffixes[name]
            for name, binding in program.module.bindings.items()
            if name in suffixes and not any(isinstance(write, ast.alias) for write in binding.writes)
        }
        inside = set(nodes)
        for node in inside:
            if (binding := program.binding.get(node)) in renamed:
                assert binding and isinstance(node, ast.expr | ast.stmt | ast.ExceptHandler | ast.pattern)
                edits.append(self.suffix_after(node, binding.name, renamed[binding]))
        for scope, declaration in program.declarations:
            listed = [name + renamed.get(program.lookup(scope, name), "") for name in declaration.names]  # type: ignore[arg-type]
            if declaration in inside and listed != declaration.names:
                edits.append(
                    self.text.replace(declaration, f"{type(declaration).__name__.lower()} {', '.join(listed)}")
                )
        return edits

    def suffix_after(self, node: ast.expr | ast.stmt | ast.ExceptHandler | ast.pattern, name: str, suffix: str) -> Edit:
        start, end = self.text.span(node)  # type: ignore[arg-type]
        keyword = r"(?:def|class|as)\s+" if isinstance(node, ast.stmt | ast.ExceptHandler) else ""
        found = re.compile(rf"\b{keyword}{re.escape(name)}\b").search(self.text.source, start, end)
        position = found.end() if found else end
        return Edit(position, position, suffix)

    def copy(self, statement: ast.stmt, edits: Iterable[Edit], decorated: bool = True) -> str:
        start, end = self.text.span(statement)[0], self.end_of(statement)
        if decorated and (decorators := getattr(statement, "decorator_list", None)):
            start = self.text.source.rindex("@", 0, self.text.span(decorators[0])[0])
        inside = [at for at in edits if start <= at.start <= end]
        inside += [more for edit in inside if edit.start == edit.end for more in self._realigned(edit, end)]
        return Text(self.text.source[start:end]).apply(Edit(at.start - start, at.end - start, at.text) for at in inside)

    def _realigned(self, insertion: Edit, end: int) -> Iterator[Edit]:
        """Arguments that are lined up under a bracket after the insertion move with it."""
        position = self._line_start(insertion.start)
        first, *rest = self.text.source[position:end].split("\n")
        column, position = insertion.start - position, position + len(first) + 1
        for line in rest:
            indent = len(line) - len(line.lstrip(" "))
            if indent <= column or first[indent - 1 : indent] != "(" or '"""' in first or "'''" in first:
                return
            yield Edit(position, position, " " * len(insertion.text))
            position += len(line) + 1

    def end_of(self, statement: ast.stmt) -> int:
        """Past a comment on its last line."""
        end = self.text.span(statement)[1]
        return end + len(re.findall(r"^(?:[ \t]*#[^\r\n]*)?", self.text.source[end:])[0])

    def indent(self, statement: ast.stmt) -> str:
        """That of the line on which it starts."""
        line = self.text.source[self._line_start(self.text.span(statement)[0]) :]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def prologue(self, function: ast.FunctionDef, lines: Iterable[str]) -> list[Edit]:
        """Edits that put these lines first in a function, after its docstring. A tab in them is one level of indent."""
        body, source = function.body, self.text.source
        has_docstring = is_bare_string(body[0]) and len(body) > 1
        first = body[has_docstring]
        start = self.text.span(next(iter(getattr(first, "decorator_list", [])), first))[0]
        unit = "\t" if "\t" in self.indent(first) else "    "
        is_alone = not source[self._line_start(start) : start].strip(" \t@")
        indent = self.indent(first) + unit * (not is_alone and first.lineno == function.lineno)
        text = "".join(f"{indent}{line.replace(chr(9), unit)}\n" for line in lines)
        if is_alone:
            # The comments above the first statement belong to it.
            position = self._line_start(start)
            while source[self._line_start(position - 1) : position].lstrip().startswith("#"):
                position = self._line_start(position - 1)
            position = max(position, source.index("\n", self.end_of(body[0])) + 1) if has_docstring else position
            return [Edit(position, position, text)]
        head = self.text.span(body[0])[0]
        docstring = f"{indent}{self.text.of(body[0])}\n" * has_docstring
        return [Edit(len(source[:head].rstrip()), start, f"\n{docstring}{text}{indent}")]

    def _line_start(self, position: int) -> int:
        return self.text.source.rfind("\n", 0, position) + 1


@lru_cache(maxsize=16)
def file_of(source: str, entry: str) -> File:
    """Each new leader has the export written again with the others, and the GPU waits meanwhile."""
    return File(source, entry)


def names_of(given: ast.arguments) -> list[str]:
    return [parameter.arg for parameter in parameters(ast.Lambda(given, ast.Constant(0)))]


def forwarding(given: ast.arguments) -> str:
    """The arguments of a call that passes every parameter on."""
    passed = [at.arg for at in given.posonlyargs + given.args] + [f"*{at.arg}" for at in [given.vararg] if at]
    return ", ".join(
        passed + [f"{at.arg}={at.arg}" for at in given.kwonlyargs] + [f"**{at.arg}" for at in [given.kwarg] if at]
    )


def bare(given: ast.arguments) -> str:
    """The parameters without their hints and defaults."""
    plain = [[ast.arg(at.arg) for at in group] for group in (given.posonlyargs, given.args, given.kwonlyargs)]
    stars = [at and ast.arg(at.arg) for at in (given.vararg, given.kwarg)]
    return ast.unparse(ast.arguments(plain[0], plain[1], stars[0], plain[2], [None] * len(plain[2]), stars[1], []))
