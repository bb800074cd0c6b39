"""One tuning header as a syntax tree, with its structs and functions by name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.S)
_DIRECTIVE = re.compile(r"(?m)^[ \t]*#(?:[^\n]*\\\n)*[^\n]*")
# Macros that expand to attributes, namespaces or whole declarations, none of which holds a tuning.
_MACRO = re.compile(
    r"\[\[.*?\]\]|\bCUB_NAMESPACE_\w+|\bCUB_DEFINE_\w+\(\w+\)|\b(?:CUB|THRUST)_NS_QUALIFIER\b|\bCUB_RUNTIME_FUNCTION\b"
    r"|\b_CCCL_(?:HOST|DEVICE|API|FORCEINLINE|VISIBILITY)\w*|\b__(?:host|device|forceinline)__\b"
    r"|\bCCCL_DEPRECATED\w*(?:\([^()]*\))?|(?<=\()typename(?= \w+::)"
)
# The grammar reads `int{n}` and a leading `::` badly, and neither matters here.
_NOISE = re.compile(r"(?<![\w>])::(?=\w)")
_BRACED_CAST = re.compile(r"\bint\{([^{}]*)\}")


class Header:
    def __init__(self, path: Path) -> None:
        source = path.read_text(encoding="utf-8-sig", errors="replace")
        self.included = [path.with_name(name) for name in re.findall(r"#\s*include <[\w/]*/(tuning_\w+\.cuh)>", source)]
        for pattern in (_COMMENT_OR_STRING, _DIRECTIVE, _MACRO, _NOISE):
            source = pattern.sub(_blank, source)
        self.root = (
            Parser(Language(tree_sitter_cpp.language())).parse(_BRACED_CAST.sub(r"(\1)", source).encode()).root_node
        )
        self.structs: dict[str, list[Node]] = defaultdict(list)
        self.functions: dict[str, list[Node]] = defaultdict(list)
        self.unread: dict[int, str] = {}
        """By line: why what is there gave no row."""
        for node in walk(self.root):
            if node.type in ("struct_specifier", "class_specifier"):
                self.structs[name_of(node.child_by_field_name("name"))].append(node)
            elif node.type == "function_definition" and (declarator := declarator_of(node)):
                self.functions[name_of(declarator.child_by_field_name("declarator"))].append(node)
            elif node.is_error:
                self.unread[line_of(node)] = "the C++ parser could not read this"

    def body(self, struct: str) -> Node | None:
        return next((body for node in self.structs.get(struct, ()) if (body := node.child_by_field_name("body"))), None)


def _blank(match: re.Match[str]) -> str:
    """Keeps the lines where they were."""
    return '""' if match[0].startswith('"') else " " + "\n" * match[0].count("\n")


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending += reversed(current.named_children)


def text(node: Node | None) -> str:
    return " ".join((node.text or b"").decode().split()) if node else ""


def line_of(node: Node) -> int:
    return node.start_point.row + 1


def children(node: Node | None, field: str) -> list[Node]:
    """The named children of one field, such as a call's `arguments`."""
    holder = node and node.child_by_field_name(field)
    return holder.named_children if holder else []


def unqualified(node: Node | None) -> Node | None:
    while node and node.type in ("qualified_identifier", "type_descriptor", "parenthesized_expression"):
        node = node.child_by_field_name("name") or node.child_by_field_name("type") or node.named_children[0]
    return node


def name_of(node: Node | None) -> str:
    """`max` for `cuda::std::max<int>`."""
    return text(unqualified(node)).partition("<")[0].strip()


def declarator_of(function: Node) -> Node | None:
    inner = function.child_by_field_name("declarator")
    return inner and next((node for node in walk(inner) if node.type == "function_declarator"), None)


def declared(node: Node) -> str:
    """The name of a field, a parameter or a template parameter; empty if it has none."""
    named = node.child_by_field_name("declarator") or node.child_by_field_name("name")
    if not named and node.type == "type_parameter_declaration" and node.named_children:
        named = node.named_children[0]
    return text(named).lstrip("&* ")
