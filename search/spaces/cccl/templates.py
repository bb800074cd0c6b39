"""Tunings that are types: specialisations such as `sm90_tuning<float, …>`, and the older chained policies."""

import re
from collections.abc import Iterator
from typing import Any

from tree_sitter import Node

from search.spaces.cccl.header import Header, children, declared, line_of, name_of, text, unqualified
from search.spaces.cccl.rows import Row, key_of, row_of
from search.spaces.cccl.values import Evaluator, Scope

_TUNING = re.compile(r"(sm\d+)_(\w+_)?tuning")
_CHAINED = re.compile(r"(?i)chained_?policy< ?(\d+)")
_MOST_BASES = 8


def specialisations(header: Header) -> Iterator[tuple[str, Row | None]]:
    """Each with its architecture. None stands for one that is empty."""
    for name, structs in header.structs.items():
        if not (found := _TUNING.fullmatch(name)):
            continue
        names = next((_parameters(struct) for struct in structs if not _pattern(struct)), [])
        for struct in filter(_pattern, structs):
            given = zip(names, map(text, _pattern(struct)), strict=False)
            keys = {_snake(key): key_of(value) for key, value in given if value not in _parameters(struct)}
            about = {"keys": keys, "kind": "specialisation", "name": name, "line": line_of(struct)}
            yield found[1], (row := row_of(_members(header, struct, {}), **about))
            if not row:
                header.unread[line_of(struct)] = f"this {name} sets no threads and items, so CUB uses its default"


def chained_policies(header: Header) -> dict[int, list[Row]]:
    """By the oldest architecture that each is for: every `using Policy = Agent<threads, items, …>` in it."""
    found: dict[int, list[Row]] = {}
    for struct in (struct for structs in header.structs.values() for struct in structs):
        chained = _CHAINED.search(text(_bases(struct)))
        if not chained and "default" not in name_of(struct.child_by_field_name("name")).lower():
            continue
        scope = _members(header, struct, {})
        for alias in (node for node in children(struct, "body") if node.type == "alias_declaration"):
            arguments = children(unqualified(alias.child_by_field_name("type")), "arguments")
            values = [Evaluator().value(argument, scope) for argument in arguments]
            fields = dict(zip(("threads", "items"), values, strict=False))
            fields |= {"load_modifier": next((value for value in values if str(value).startswith("LOAD_")), None)}
            fields |= {name: value for name, value in scope.items() if "vec" in name.lower()}
            if "olicy" in declared(alias) and (row := row_of(fields, kind="policy", name=declared(alias))):
                found.setdefault(int(chained[1]) // 10 if chained else 0, []).append(row | {"line": line_of(alias)})
    return found


def _members(header: Header, struct: Node, arguments: Scope, depth: int = 0) -> dict[str, Any]:
    """With those it inherits, from whichever specialisation of its base matches."""
    members: dict[str, Any] = {}
    bases = _bases(struct) if depth < _MOST_BASES else None
    for base in map(unqualified, bases.named_children if bases else ()):
        given = [str(arguments.get(text(argument), text(argument))) for argument in children(base, "arguments")]
        if chosen := _instance(header, name_of(base), given):
            members |= _members(header, *chosen, depth + 1)
    for member in children(struct, "body"):
        if value := member.child_by_field_name("type" if member.type == "alias_declaration" else "default_value"):
            members[declared(member)] = Evaluator().value(value, {**arguments, **members})
    return members


def _instance(header: Header, name: str, given: list[str]) -> tuple[Node, Scope] | None:
    """The most specialised struct for these arguments, and its own parameters' values."""
    matches = []
    for struct in (struct for struct in header.structs.get(name, ()) if struct.child_by_field_name("body")):
        free = _parameters(struct)
        pairs = list(zip(list(map(text, _pattern(struct))) or free, given, strict=False))
        if all(wanted in free or wanted == value for wanted, value in pairs):
            bound = {wanted: int(value) if value.isdigit() else value for wanted, value in pairs if wanted in free}
            matches.append((struct, bound))
    return min(matches, key=lambda match: len(match[1]), default=None)


def _pattern(struct: Node) -> list[Node]:
    return children(struct.child_by_field_name("name"), "arguments")


def _parameters(struct: Node) -> list[str]:
    return list(map(declared, children(struct.parent, "parameters")))


def _bases(struct: Node) -> Node | None:
    return next((node for node in struct.named_children if node.type == "base_class_clause"), None)


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
