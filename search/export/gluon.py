"""Gluon changes between Triton's releases. On any other than the tested one, an export launches its plain kernels."""

import ast

from search.rewrite.editor import Editor
from search.source.program import GLUON, HAS_GLUON, Program


def guard_gluon(program: Program, edit: Editor, lines: set[int], version: str) -> None:
    """For what the winners define on these lines. The picker has already tested the card."""
    release = ".".join(version.split(".")[:2])
    for binding in program.module.bindings.values():
        (first, *others), is_own = binding.writes, all(read.lineno in lines for read in binding.reads)
        statement = program.parent[first]
        if others or not is_own:
            continue
        is_guard = binding.name.startswith(HAS_GLUON) and ast.unparse(statement).endswith("capability() == (9, 0)")
        if is_guard and isinstance(statement, ast.Assign) and statement.lineno in lines:
            triton = next(iter(program.names_of("triton")), '__import__("triton")')
            edit.replace(statement.value, f'{triton}.__version__.startswith("{release}.")')
        elif isinstance(statement, ast.ImportFrom) and (path := program.imported(first)).startswith(GLUON):
            # The definitions still need a `jit` and a `constexpr`.
            stand_in = f"import {'triton' if path == GLUON else 'triton.language'} as {binding.name}"
            if len(statement.names) == 1 and binding.reads:
                edit.replace(statement, f"try:\n    {edit.of(statement)}\nexcept ImportError:\n    {stand_in}")
