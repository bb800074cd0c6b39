"""Tunings that are code. A `policy_selector` is followed for one architecture, down every branch that it may take."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tree_sitter import Node

from search.spaces.cccl.header import Header, children, declarator_of, declared, line_of, name_of, text
from search.spaces.cccl.rows import Row, has_threads, key_of, row_of
from search.spaces.cccl.values import Evaluator, Scope

_EQUALITY = re.compile(r"([\w.]+) == ([\w:]+)")


def selected(header: Header, capability: int, included: Sequence[Header] = ()) -> list[Row]:
    """In the order of the code, so the first row whose conditions hold is the one that CUB takes."""
    walker = _Walker(header, capability, included)
    for function in header.functions.get("operator()", ()):
        owner = function.parent and function.parent.parent
        if owner and name_of(owner.child_by_field_name("name")).endswith("policy_selector"):
            walker.enter(function, [capability], {})
    return walker.rows


class _Walker(Evaluator):
    def __init__(self, header: Header, capability: int, included: Sequence[Header]) -> None:
        shared = [(name, at) for other in included for name, at in other.functions.items()]
        self._functions = {name: at for name, at in shared if has_threads(_parameters(at[0]))} | header.functions
        self.rows: list[Row] = []
        self._header, self._capability = header, capability
        self._conditions: list[str] = []
        self._calls: list[tuple[Node, list[Any]]] = []
        """Each function being followed, with the values that it has returned."""

    def enter(self, function: Node, arguments: list[Any], outer: Scope) -> Any:
        """What it returns, if that is one value."""
        self._calls.append((function, []))
        self._run(children(function, "body"), {**outer, **dict(zip(_parameters(function), arguments, strict=False))})
        first, *others = self._calls.pop()[1] or [None]
        return first if all(other == first for other in others) else None

    def call(self, name: str, arguments: list[Any], node: Node, scope: Scope) -> Any:
        overloads = [at for at in self._functions.get(name, ()) if len(_parameters(at)) >= len(arguments)]
        if not overloads:
            return super().call(name, arguments, node, scope)
        fields = dict(zip(_parameters(overloads[0]), arguments, strict=False))
        if has_threads(fields):
            return self._found(fields, name, node)
        # A selector may look up `get_sm100_tuning` before it asks which card this is.
        is_newer = int((re.findall(r"sm(\d+)", name) or [0])[0]) > self._capability
        is_open = any(function == overloads[0] for function, _ in self._calls)
        return None if is_newer or is_open else self.enter(overloads[0], arguments, {})

    def construct(self, struct: str, braces: Node, scope: Scope) -> Any:
        if not (body := self._header.body(struct)):
            return super().construct(struct, braces, scope)
        members = [at for at in body.named_children if at.type == "field_declaration" and "static" not in text(at)]
        fields = {declared(member): self.part(member, "default_value", {}) for member in members}
        for member, given in zip(members, braces.named_children, strict=False):
            fields[declared(member)] = self._typed(given, name_of(member.child_by_field_name("type")), scope)
        if not braces.named_children:
            return None
        return self._found(fields, struct, braces) if has_threads(fields) else fields

    def value(self, node: Node | None, scope: Scope) -> Any:
        if node and node.type == "initializer_list":
            for part in node.named_children:
                self.value(part, scope)
        return super().value(node, scope)

    def _typed(self, node: Node, struct: str, scope: Scope) -> Any:
        return self.construct(struct, node, scope) if node.type == "initializer_list" else self.value(node, scope)

    def _found(self, fields: dict[str, Any], name: str, node: Node) -> dict[str, Any]:
        terms = [term for condition in self._conditions for term in _terms(condition)]
        keys = {found[1]: key_of(found[2]) for term in terms if (found := _EQUALITY.fullmatch(term))}
        when = [term for term in terms if not _EQUALITY.fullmatch(term)]
        row = row_of(fields, keys=keys, when=when, kind="selector", name=name, line=line_of(node))
        if not row:
            self._header.unread[line_of(node)] = f"the threads or items of this {name} are not constants here"
        elif row not in self.rows:
            self.rows.append(row)
        return fields

    def _run(self, statements: Sequence[Node | None], scope: dict[str, Any]) -> bool:
        """Whether they are sure to leave their function or their switch."""
        return any(self._step(statement, scope) for statement in statements if statement)

    def _step(self, node: Node, scope: dict[str, Any]) -> bool:
        match node.type:
            case "compound_statement" | "else_clause":
                return self._run(node.named_children, scope)
            case "declaration":
                for part in (part for part in node.named_children if part.type == "init_declarator"):
                    value = self._typed(part.named_children[-1], name_of(node.child_by_field_name("type")), scope)
                    names = re.findall(r"\w+", declared(part))
                    values = [value] if len(names) == 1 else list(value.values()) if isinstance(value, dict) else []
                    scope |= dict.fromkeys(names) | dict(zip(names, values, strict=False))
            case "expression_statement" | "for_range_loop" | "for_statement":
                self._assign(node, scope)
            case "if_statement":
                return self._branch(node, scope)
            case "switch_statement":
                self._switch(node, scope)
            case "return_statement":
                function, results = self._calls[-1]
                results += [self._typed(part, _result_type(function), scope) for part in node.named_children]
        return node.type in ("return_statement", "break_statement")

    def _assign(self, node: Node, scope: dict[str, Any]) -> None:
        """The variable is unknown from here on, since the branch or loop that holds this may not run."""
        if node.type == "assignment_expression":
            self.part(node, "right", scope)
            scope[text(node.child_by_field_name("left"))] = None
        else:
            for child in node.named_children:
                self._assign(child, scope)

    def _branch(self, node: Node, scope: dict[str, Any]) -> bool:
        condition, *branches = map(node.child_by_field_name, ("condition", "consequence", "alternative"))
        if isinstance(test := self.value(condition, scope), int):
            return self._run([branches[not test]], scope)
        spelling = text(condition)[1:-1].strip()
        with self._under(spelling):
            leaves = self._run(branches[:1], scope)
        with self._under(f"!({spelling})"):
            return self._run(branches[1:], scope) and leaves

    def _switch(self, node: Node, scope: dict[str, Any]) -> None:
        subject, labels = text(node.child_by_field_name("condition"))[1:-1], []
        for case in children(node, "body"):
            label = case.child_by_field_name("value")
            labels += [f"{subject} == {text(label)}"] if label else []
            if statements := [child for child in case.named_children if child != label]:
                with self._under(" || ".join(labels) if label else ""):
                    self._run(statements, scope)
                labels = []

    @contextmanager
    def _under(self, condition: str) -> Iterator[None]:
        self._conditions.append(condition)
        yield
        self._conditions.pop()


def _terms(condition: str) -> list[str]:
    """What must all hold, less the test of the architecture."""
    terms, depth = [""], 0
    for token in re.split(r"(&&|\|\||[()])", condition):
        depth += (token == "(") - (token == ")")
        if token == "||" and not depth:
            return [condition]
        terms = [*terms, ""] if token == "&&" and not depth else [*terms[:-1], terms[-1] + token]
    return [term.strip() for term in terms if term.strip() and not term.strip().startswith("cc ")]


def _parameters(function: Node) -> list[str]:
    return list(map(declared, children(declarator_of(function), "parameters")))


def _result_type(function: Node) -> str:
    declarator = declarator_of(function)
    trailing = [
        node for node in (declarator.named_children if declarator else ()) if node.type == "trailing_return_type"
    ]
    return name_of(trailing[0].named_children[0] if trailing else function.child_by_field_name("type"))
