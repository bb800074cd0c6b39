"""`best.py`: the seed's file with each shape's winner added, behind an entry point that picks among them."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from harness.outline import Outline, written
from search.export.lean import lean
from search.source.edits import Edit, Text
from search.source.inert import is_bare_string, is_main_guard
from search.source.program import Program
from search.source.scopes import parse

Signature = tuple[tuple[int, ...] | int | None, ...]

_IMPORTS = (ast.Import, ast.ImportFrom)
_GENERAL = "Any other shape: the seed"


@dataclass(frozen=True)
class Winner:
    source: str
    signature: Signature
    """For each argument: a tensor's shape, an integer's value, or None for one that does not matter."""
    note: str


def compose(seed: str, winners: Sequence[Winner], entry: str, header: Sequence[str]) -> str:
    """One file that runs each winner on its own shape, and the seed on any other. The seed's names all stay."""
    sources = list(dict.fromkeys(winner.source for winner in winners if winner.source != seed))
    if not sources:
        return with_header(seed, header)
    taken = set(re.findall(r"\w+", "\n".join([seed, *sources])))
    original, general = _File(seed, entry), _unused("_general", taken)
    sections, entries = [], {}
    for number, source in enumerate(sources, 1):
        suffix = _unused(f"_{number}", taken)
        title = "; ".join(winner.note for winner in winners if winner.source == source)
        sections.append(f"# {title}\n{_File(source, entry).beside(original, suffix)}")
        entries[source] = entry + suffix
    table = {winner.signature: entries[winner.source] for winner in winners if winner.source != seed}
    files = [original, *(_File(source, entry) for source in sources)]
    sections.append(_dispatcher(files, entry + general, table, _unused("_WINNERS", taken)))
    end = original.end_of(original.needed[-1])
    edits = [*original.renames({entry}, general), Edit(end, end, "".join(f"\n\n\n{text}" for text in sections))]
    source = original.text.apply(edits)
    first = original.text.source.count("\n", 0, end) + 2
    added = range(first, first + source.count("\n") - seed.count("\n"))
    return with_header(lean(source, added), header)


def with_header(source: str, header: Sequence[str]) -> str:
    shebang = re.match(r"\ufeff?(#![^\n]*\n)?", source)
    assert shebang
    comment = "".join(f"# {' '.join(line.split())}\n" for line in header)
    return f"{shebang[1] or ''}{comment}\n{source[shebang.end() :]}"


def _unused(suffix: str, taken: set[str]) -> str:
    while any(word.endswith(suffix) for word in taken):
        suffix += "_"
    return suffix


class _File:
    def __init__(self, source: str, entry: str) -> None:
        self.entry, self.text, self.program = entry, Text(source), Program(parse(source))
        self.outline = outline = Outline(self.program.tree)
        names = outline.reach([entry])
        self.needed = [statement for statement in outline.tree.body if written(statement) & names]

    @property
    def function(self) -> ast.FunctionDef | None:
        last = self.outline.writers[self.entry][-1]
        return last if isinstance(last, ast.FunctionDef) else None

    def beside(self, seed: "_File", suffix: str) -> str:
        """What this file has that the seed's cannot serve for, under suffixed names."""
        outline, tests = self.outline, self.outline.self_tests(self.entry)
        theirs = {ast.dump(statement) for statement in seed.outline.tree.body}
        new = {statement for statement in outline.tree.body if ast.dump(statement) not in theirs}
        variables = {name for name, writers in outline.writers.items() if self._is_variable(name, writers)}
        changed = variables | {name for at in new if not isinstance(at, _IMPORTS) for name in written(at)}
        own = {name for name in outline.reach([self.entry]) if outline.reach([name]) & changed} | {self.entry}
        kept = [
            statement
            for statement in outline.tree.body
            if not (statement in tests or is_main_guard(statement) or is_bare_string(statement))
            and (
                statement in new
                or written(statement) & own
                or (not written(statement) and outline.reads[statement] & own)
            )
        ]
        own |= {name for at in kept if not isinstance(at, _IMPORTS) for name in written(at)}
        edits = self.renames(own, suffix, kept)
        pieces = []
        for statement in kept:
            start, end = self._start_of(statement), self.end_of(statement)
            inside = [Edit(e.start - start, e.end - start, e.text) for e in edits if start <= e.start <= end]
            pieces.append(Text(self.text.source[start:end]).apply(inside))
        return "\n\n\n".join(pieces)

    def _is_variable(self, name: str, writers: list[ast.stmt]) -> bool:
        """Winners must not share what a call may change, such as a cache of buffers."""
        if any(name in declaration.names for _, declaration in self.program.declarations):
            return True
        values = [at.value for at in writers if isinstance(at, ast.Assign | ast.AnnAssign) and at.value]
        return any(not isinstance(value, ast.Constant) and self.program.constant(value) is None for value in values)

    def renames(self, names: Collection[str], suffix: str, within: Sequence[ast.stmt] = ()) -> list[Edit]:
        program, text = self.program, self.text
        inside = {node for statement in within or self.needed for node in ast.walk(statement)}
        renamed = {
            binding
            for name, binding in program.module.bindings.items()
            if name in names and not any(isinstance(write, ast.alias) for write in binding.writes)
        }
        edits = []
        for node, binding in program.binding.items():
            if binding in renamed and node in inside:
                assert isinstance(node, ast.expr | ast.stmt | ast.ExceptHandler | ast.pattern)
                edits.append(_suffix_after(text, node, binding.name, suffix))
        for scope, declaration in program.declarations:
            listed = [name + suffix * (program.lookup(scope, name) in renamed) for name in declaration.names]
            if declaration in inside and listed != declaration.names:
                edits.append(text.replace(declaration, f"{type(declaration).__name__.lower()} {', '.join(listed)}"))
        return edits

    def _start_of(self, statement: ast.stmt) -> int:
        decorators = getattr(statement, "decorator_list", None)
        return (
            self.text.source.rindex("@", 0, self.text.span(decorators[0])[0])
            if decorators
            else self.text.span(statement)[0]
        )

    def end_of(self, statement: ast.stmt) -> int:
        """Past a comment on its last line."""
        end = self.text.span(statement)[1]
        return end + len(re.findall(r"^(?:[ \t]*#[^\r\n]*)?", self.text.source[end:])[0])


def _suffix_after(
    text: Text, node: ast.expr | ast.stmt | ast.ExceptHandler | ast.pattern, name: str, suffix: str
) -> Edit:
    start, end = text.span(node)  # type: ignore[arg-type]
    keyword = r"(?:def|class|as)\s+" if isinstance(node, ast.stmt | ast.ExceptHandler) else ""
    found = re.compile(rf"\b{keyword}{re.escape(name)}\b").search(text.source, start, end)
    position = found.end() if found else end
    return Edit(position, position, suffix)


def _dispatcher(files: Sequence[_File], general: str, table: Mapping[Signature, str], name: str) -> str:
    first, entry, function = next(iter(table)), files[0].entry, files[0].function
    positional = [at.arg for at in function.args.posonlyargs + function.args.args] if function else []
    packed = len(first) >= (files[0].outline.packs_from(entry) or len(first) + 1)
    # A default may be a knob, and then the seed's must not be passed on to a winner.
    alike = function and all(
        file.function and ast.dump(file.function.args) == ast.dump(function.args) for file in files
    )
    if function and alike and (packed or len(positional) >= len(first)) and not _has_own_defaults(function):
        given = function.args
        passed = [*positional, *(f"*{at.arg}" for at in [given.vararg] if at)]
        passed += [f"{at.arg}={at.arg}" for at in given.kwonlyargs] + [f"**{at.arg}" for at in [given.kwarg] if at]
        returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
        head, forwarded, after = f"def {entry}({ast.unparse(given)}){returns}:", ", ".join(passed), ""
        arguments = [f"{positional[0]}[{index}]" for index in range(len(first))] if packed else positional
        guard = ""
    else:
        head, forwarded = f"def {entry}(*args, **kwargs):", "*args, **kwargs"
        after = f"\n\n\n{entry}.__wrapped__ = {general}"
        arguments = [f"args{'[0]' * packed}[{index}]" for index in range(len(first))]
        guard = f" if len(args) >= {1 if packed else len(first)} else None"
    if function and is_bare_string(function.body[0]):
        head += f"\n    {files[0].text.of(function.body[0])}"
    used = [at for at, part in enumerate(first) if part is not None and all(type(s[at]) is type(part) for s in table)]
    parts = [arguments[index] + (".shape" if isinstance(first[index], tuple) else "") for index in used]
    key = f"({', '.join(parts)}{',' * (len(parts) == 1)}){guard}"
    rows = "".join(
        f"    {tuple(signature[index] for index in used)}: {winner},\n" for signature, winner in table.items()
    )
    return (
        f"# {_GENERAL}\n{name} = {{\n{rows}}}\n\n\n{head}\n    return {name}.get({key}, {general})({forwarded}){after}"
    )


def _has_own_defaults(function: ast.FunctionDef) -> bool:
    """One that names a module's constant may stand for another value in a winner."""
    defaults = [*function.args.defaults, *filter(None, function.args.kw_defaults)]
    return any(isinstance(default, ast.Name) for default in defaults)
