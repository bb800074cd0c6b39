"""`best.py`: each shape's winner side by side in one file, behind an entry point that picks among them."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from search.source.edits import Edit, Text
from search.source.inert import is_bare_string, is_main_guard
from search.source.program import Program
from search.source.scopes import parameters, parse

Signature = tuple[tuple[int, ...] | int | None, ...]


@dataclass(frozen=True)
class Winner:
    source: str
    signature: Signature
    """For each argument: a tensor's shape, an integer's value, or None for one that does not matter."""
    note: str


def compose(seed: str, winners: Sequence[Winner], entry: str, header: Sequence[str]) -> str:
    """One file that runs each winner on its own shape, and the seed on any other."""
    comment = "".join(f"# {' '.join(line.split())}\n" for line in header) + "\n"
    sources = list(dict.fromkeys(winner.source for winner in winners if winner.source != seed))
    if not sources:
        return comment + seed
    taken = set(re.findall(r"\w+", "\n".join([seed, *sources])))
    imports: dict[str, None] = {}
    sections, entries = [], {}
    for number, source in enumerate([seed, *sources]):
        suffix = _unused(f"_{number}" if number else "_general", taken)
        title = "; ".join(w.note for w in winners if w.source == source) if number else "Any other shape: the seed"
        sections.append(f"# {title}\n{_section(source, suffix, imports)}")
        entries[source] = entry + suffix
    table = {winner.signature: entries[winner.source] for winner in winners if winner.source != seed}
    sections.append(_dispatcher(seed, entry, entries[seed], table, _unused("_WINNERS", taken)))
    return comment + "\n".join(imports) + "\n\n\n" + "\n\n\n".join(sections) + "\n"


def _unused(suffix: str, taken: set[str]) -> str:
    while any(word.endswith(suffix) for word in taken):
        suffix += "_"
    return suffix


def _section(source: str, suffix: str, imports: dict[str, None]) -> str:
    """The source with its top-level names suffixed. Its leading imports move to `imports`."""
    program, text = Program(parse(source)), Text(source)
    edits = []
    leading = True
    for statement in program.tree.body:
        leading &= isinstance(statement, ast.Import | ast.ImportFrom) or is_bare_string(statement)
        if leading and not is_bare_string(statement):
            imports[text.of(statement)] = None
        if leading or is_main_guard(statement):
            start, end = text.span(statement)
            edits.append(Edit(start, end + len(re.findall(r"^[ \t]*;?[ \t]*", source[end:])[0]), ""))
    renamed = {b for b in program.module.bindings.values() if not any(isinstance(w, ast.alias) for w in b.writes)}
    for node, binding in program.binding.items():
        if binding in renamed:
            assert isinstance(node, ast.expr | ast.stmt | ast.ExceptHandler | ast.pattern)
            edits.append(_suffix_after(text, node, binding.name, suffix))
    for scope, declaration in program.declarations:
        names = [name + suffix * (program.lookup(scope, name) in renamed) for name in declaration.names]
        edits.append(text.replace(declaration, f"{type(declaration).__name__.lower()} {', '.join(names)}"))
    return text.apply(edits).strip("\ufeff\r\n")


def _suffix_after(
    text: Text, node: ast.expr | ast.stmt | ast.ExceptHandler | ast.pattern, name: str, suffix: str
) -> Edit:
    start, end = text.span(node)  # type: ignore[arg-type]
    keyword = r"(?:def|class|as)\s+" if isinstance(node, ast.stmt | ast.ExceptHandler) else ""
    found = re.compile(rf"\b{keyword}{re.escape(name)}\b").search(text.source, start, end)
    position = found.end() if found else end
    return Edit(position, position, suffix)


def _dispatcher(seed: str, entry: str, general: str, table: Mapping[Signature, str], name: str) -> str:
    first = next(iter(table))
    names = _plain_parameters(seed, entry)
    is_plain = len(names) == len(first)
    arguments = names if is_plain else [f"args[{index}]" for index in range(len(first))]
    forwarded = ", ".join(names) if is_plain else "*args, **kwargs"
    used = [at for at, part in enumerate(first) if part is not None and all(type(s[at]) is type(part) for s in table)]
    parts = [arguments[index] + (".shape" if isinstance(first[index], tuple) else "") for index in used]
    key = f"({', '.join(parts)}{',' * (len(parts) == 1)})"
    if not is_plain:
        key = f"{key} if len(args) >= {len(first)} else None"
    rows = "".join(
        f"    {tuple(signature[index] for index in used)}: {winner},\n" for signature, winner in table.items()
    )
    return f"{name} = {{\n{rows}}}\n\n\ndef {entry}({forwarded}):\n    return {name}.get({key}, {general})({forwarded})"


def _plain_parameters(seed: str, entry: str) -> list[str]:
    """The entry point's parameter names, if it has nothing but ordinary ones without defaults."""
    for node in parse(seed).body:
        if isinstance(node, ast.FunctionDef) and node.name == entry and not node.args.defaults:
            return [parameter.arg for parameter in node.args.args] if parameters(node) == node.args.args else []
    return []
