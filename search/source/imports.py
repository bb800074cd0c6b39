"""One spelling and one order for a file's imports."""

import ast
from itertools import groupby

from search.source.program import Program

# Importing these changes nothing that another import could observe.
_ORDER_FREE = {
    *("abc", "argparse", "collections", "contextlib", "copy", "dataclasses", "enum", "functools", "itertools"),
    *("json", "logging", "math", "numpy", "operator", "os", "pathlib", "random", "re", "sys", "time", "torch"),
    *("triton", "typing", "warnings"),
}
# These exist as attributes as soon as their top package is imported.
_LOADED = {
    *("os.path", "torch.Tensor", "torch.autograd", "torch.cuda", "torch.nn", "torch.nn.functional"),
    *("triton.language", "triton.language.math", "triton.language.constexpr", "triton.testing"),
    *("triton.jit", "triton.cdiv", "triton.next_power_of_2", "triton.Config", "triton.autotune", "triton.heuristics"),
    *(f"typing.{name}" for name in ("Any", "Callable", "Dict", "List", "Optional", "Sequence", "Tuple", "Union")),
}
_SUBMODULES = {"os.path", "torch.autograd", "torch.cuda", "torch.nn", "torch.nn.functional", "triton.language"}


def normalise_imports(program: Program) -> None:
    """Sort each run of harmless top-level imports, and reach what they load through one name for each path."""
    taken = {binding.name for binding in program.binding.values()}
    taken |= {node.id for node in program.nodes if isinstance(node, ast.Name)}
    prefix = "_import"
    while any(name.startswith(prefix) for name in taken):
        prefix += "_"
    body: list[ast.stmt] = []
    for index, (plain, run) in enumerate(groupby(program.tree.body, lambda node: _is_plain(program, node))):
        statements = list(run)
        body += _rewrite(program, statements, f"{prefix}{index}_") if plain else statements
    program.tree.body = body


def _is_plain(program: Program, statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return False
    return all(
        alias.name != "*"
        and program.imported(alias).partition(".")[0] in _ORDER_FREE
        and {program.imported(write) for write in program.binding[alias].writes} == {program.imported(alias)}
        for alias in statement.names
    )


def _rewrite(program: Program, statements: list[ast.stmt], prefix: str) -> list[ast.stmt]:
    needed: dict[tuple[str, str], list[tuple[ast.Name, list[str]]]] = {}
    kept: dict[str, ast.stmt] = {}
    for statement in statements:
        assert isinstance(statement, ast.Import | ast.ImportFrom)
        is_from = isinstance(statement, ast.ImportFrom)
        for alias in statement.names:
            binding, path = program.binding[alias], program.imported(alias)
            if any(program.parent[write] not in statements for write in binding.writes):
                single = ast.ImportFrom(path.rpartition(".")[0], [alias], 0) if is_from else ast.Import([alias])
                kept[ast.unparse(single)] = single
                continue
            root, *attributes = path.split(".")
            if not is_from and "." in alias.name and alias.name not in _SUBMODULES:
                needed.setdefault((alias.name, ""), [])
            if not attributes or path in (_LOADED if is_from else _SUBMODULES):
                key = (root, "")
            else:
                key, attributes = ((path.rpartition(".")[0], alias.name) if is_from else (path, "")), []
            if binding.reads or key != (root, ""):
                needed.setdefault(key, []).extend((read, attributes) for read in binding.reads)
    result: list[ast.stmt] = []
    for index, ((module, member), reads) in enumerate(sorted(needed.items(), key=lambda item: item[0])):
        name = f"{prefix}{index}"
        imported = [ast.alias(member or module, name)]
        result.append(ast.ImportFrom(module, imported, 0) if member else ast.Import(imported))
        for read, attributes in dict(reads).items():
            # A dotted id unparses as the attribute chain that it spells.
            read.id = ".".join([name, *attributes])
    return result + [kept[text] for text in sorted(kept)]
