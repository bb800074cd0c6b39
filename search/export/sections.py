"""One winner's part of an export: what its file has that the seed's cannot serve for, under suffixed names."""

import ast
from collections.abc import Iterator, Mapping

from harness.source.outline import methods, written
from search.export.file import File
from search.source.edits import Edit

_IMPORTS = (ast.Import, ast.ImportFrom)
_EMPTY = ("{}", "[]", "dict()", "list()", "set()")
_READERS = {"get", "items", "keys", "values", "index", "count", "copy"}

Kernels = dict[str, str]
"""The suffix of each kernel that an earlier winner brought, by its syntax tree."""


class Section:
    def __init__(
        self, seed: File, file: File, suffix: str, attributes: Mapping[str, Mapping[str, str]], kernels: Kernels
    ) -> None:
        """`attributes` are as in a `Route`. `kernels` is added to."""
        self._seed, self._file, self.suffix, self._attributes = seed, file, suffix, attributes
        theirs = set(seed.dumps.values())
        self._new = [statement for statement, dump in file.dumps.items() if dump not in theirs]
        self._layers = {name: layer for name, layer in file.layers.items() if name in seed.layers}
        self.own = self._own_names()
        self._suffixes, self._borrowed = dict.fromkeys(self.own, suffix), set[str]()
        for name in sorted(self.own & file.outline.jits):
            (statement, *others) = file.outline.writers[name]
            if not (others or file.outline.reads[statement] & self.own):
                self._suffixes[name] = kernels.setdefault(file.dumps[statement], suffix)
                self._borrowed |= {name} if self._suffixes[name] != suffix else set()

    def statements(self) -> Iterator[str]:
        """The entry point loses its decorators, since the seed's calls it from inside them."""
        file, own = self._file, self.own - self._borrowed
        tests, helpers = file.outline.self_tests(file.entry), own - {file.entry}
        kept = [
            statement
            for statement in file.outline.tree.body
            if statement not in tests
            and (
                (isinstance(statement, _IMPORTS) and statement in self._new)
                or written(statement) & own
                or _completes(statement, helpers)
            )
        ]
        nodes = [node for statement in kept for node in ast.walk(statement)]
        named = {name: self.suffix for at in kept if not isinstance(at, _IMPORTS) for name in written(at)}
        edits = [*file.renames(named | self._suffixes, nodes), *self._operator_renames(nodes)]
        for statement in kept:
            yield file.copy(statement, edits, decorated=statement is not file.called)

    def methods(self) -> Iterator[tuple[str, ast.FunctionDef, str]]:
        """The class, the definition and the copy of each method that differs from the seed's."""
        file = self._file
        added = {
            name
            for at, layer in self._layers.items()
            for name in methods(layer).keys() - methods(self._seed.layers[at]).keys()
        }
        for name, layer in self._layers.items():
            theirs, values = methods(self._seed.layers[name]), self._attributes.get(name, {})
            for method in (method for method in methods(layer).values() if method.name != "__init__"):
                # Its defaults and hints are evaluated before the winner's own names exist.
                nodes = [node for statement in method.body for node in ast.walk(statement)]
                edits = [*file.renames(self._suffixes, nodes), *self._attribute_edits(method, nodes, values, added)]
                is_same = method.name in theirs and ast.dump(method) == ast.dump(theirs[method.name])
                if edits or not is_same or method is file.called:
                    edits.append(file.suffix_after(method, method.name, self.suffix))
                    yield name, method, file.indent(method) + file.copy(method, edits, decorated=False)

    def _attribute_edits(
        self, method: ast.FunctionDef, nodes: list[ast.AST], values: Mapping[str, str], added: set[str]
    ) -> Iterator[Edit]:
        owner = next((at.arg for at in method.args.posonlyargs + method.args.args), "")
        for node in (node for node in nodes if isinstance(node, ast.Attribute)):
            if node.attr in added:
                end = self._file.text.span(node)[1]
                yield Edit(end, end, self.suffix)
            elif node.attr in values and getattr(node.value, "id", "") == owner and isinstance(node.ctx, ast.Load):
                text = values[node.attr]
                is_atom = not isinstance(self._file.program.parent[node], ast.Attribute) and not text.startswith("-")
                yield self._file.text.replace(node, text if is_atom else f"({text})")

    def _own_names(self) -> set[str]:
        file, layers = self._file, self._layers.keys()
        changed = {
            name for statement in self._new if not isinstance(statement, _IMPORTS) for name in written(statement)
        }
        changed = (changed | set(filter(self._is_cache, file.reached))) - layers
        own = {name for name in file.reached - layers if file.outline.reach([name], stop=layers) & changed}
        return own - {file.entry} if file.owner else own | {file.entry}

    def _is_cache(self, name: str) -> bool:
        """What a call stores may depend on the knobs, as a buffer does. A counter or a setting stays the seed's."""
        file, program = self._file, self._file.program
        values = [
            at.value for at in file.outline.writers[name] if isinstance(at, ast.Assign | ast.AnnAssign) and at.value
        ]
        binding = program.module.bindings.get(name)
        if not (values and binding) or all(isinstance(at, ast.Constant) and at.value is not None for at in values):
            return False
        if any(ast.unparse(value) in _EMPTY for value in values):
            return True
        for node in (*binding.reads, *binding.writes):
            *_, top, _ = (node, *program.ancestors(node))
            if not (top in file.needed and isinstance(top, ast.FunctionDef | ast.ClassDef)):
                continue
            match parent := program.parent[node]:
                case _ if node in binding.writes:
                    return True
                case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()) if (
                    parent.value is node
                ):
                    return True
                case ast.Attribute(attr=method) if method not in _READERS and isinstance(
                    values[0], ast.Dict | ast.List | ast.Call
                ):
                    return isinstance(program.parent[parent], ast.Call) and not program.called(values[0]).startswith(
                        "torch."
                    )
        return False

    def _operator_renames(self, nodes: list[ast.AST]) -> Iterator[Edit]:
        """A second `torch.library` operator of one name would replace the seed's."""
        program, text = self._file.program, self._file.text
        calls = [
            node for node in nodes if isinstance(node, ast.Call) and program.called(node).startswith("torch.library.")
        ]
        for name in (call.args[0] for call in calls if call.args):
            if isinstance(name, ast.Constant) and isinstance(name.value, str) and "::" in name.value:
                yield text.replace(name, f'"{name.value}{self.suffix}"')


def _completes(statement: ast.stmt, names: set[str]) -> bool:
    """Whether it adds to one of these objects, as `table.update(...)` or `@operator.register_fake` does."""
    calls = [statement.value] if isinstance(statement, ast.Expr) else getattr(statement, "decorator_list", [])
    owners = (getattr(call, "func", call) for call in calls)
    return any(isinstance(at, ast.Attribute) and getattr(at.value, "id", "") in names for at in owners)
