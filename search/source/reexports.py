"""Triton's modules under another package's name, as in `from vllm.triton_utils import tl, triton`.

No other file is read, so a name is known by how this one uses it.
"""

import ast
from collections.abc import Iterator

from search.source.scopes import Binding, Scopes

# Numba, JAX and CuTe have a `jit` too, and their languages have none of these.
_LANGUAGE = {"constexpr", "program_id"}
# Triton's language has none of these.
_LIBDEVICE = {"tanh", "log1p", "expm1", "pow", "rint", "round", "nearbyint", "fast_expf", "fast_logf", "fast_dividef"}
# It has these, but a second name that comes from the same module and is used for no more is libdevice all the same.
_MATH = {"exp", "exp2", "log", "log2", "sqrt", "rsqrt", "erf", "sin", "cos", "div_rn", "floor", "ceil"}


def reexports(scopes: Scopes) -> dict[Binding, str]:
    """The path within Triton of each imported name that stands for one of its modules, where the import hides that."""
    paths = {binding: set(map(scopes.imported, binding.writes)) for binding in scopes.module.bindings.values()}
    imported = [binding for binding, own in paths.items() if any(own) and not any("gluon" in at for at in own)]
    # The `math` module has some of libdevice's names.
    hidden = [at for at in imported if {path.partition(".")[0] for path in paths[at]} - {"triton", "math", "torch"}]
    found = {at: path for at in hidden if (path := _optional_import(scopes, at)).startswith("triton.")}
    for compiler in imported if hidden else ():
        functions = list(_jitted_by(scopes, compiler))
        uses = {binding: _attributes(scopes, binding, functions) for binding in imported if functions}
        languages = [at for at in uses if uses[at] & _LANGUAGE or paths[at] == {"triton.language"}]
        if any(uses[at] for at in languages):
            homes = {path.rpartition(".")[0] for at in languages for path in paths[at]}
            siblings = [at for at in uses if {path.rpartition(".")[0] for path in paths[at]} <= homes]
            devices = [at for at in uses if uses[at] & _LIBDEVICE or (at in siblings and set() < uses[at] <= _MATH)]
            found |= dict.fromkeys(devices, "triton.language.extra.libdevice")
            found |= {compiler: "triton"} | dict.fromkeys(languages, "triton.language")
    return {binding: found[binding] for binding in hidden if binding in found}


def _optional_import(scopes: Scopes, binding: Binding) -> str:
    """The one module that a name stands for whenever it is not `None`."""
    nones = [at for at in binding.writes if getattr(scopes.assigned(at), "value", ...) is None]
    paths = {scopes.imported(at) for at in binding.writes if at not in nones}
    return paths.pop() if len(paths) == 1 else ""


def _jitted_by(scopes: Scopes, binding: Binding) -> Iterator[ast.FunctionDef]:
    for use in map(scopes.parent.__getitem__, binding.reads):
        if isinstance(use, ast.Attribute) and use.attr == "jit":
            decorator = scopes.parent[use] if isinstance(scopes.parent[use], ast.Call) else use
            if isinstance(function := scopes.parent[decorator], ast.FunctionDef):
                yield function


def _attributes(scopes: Scopes, binding: Binding, functions: list[ast.FunctionDef]) -> set[str]:
    """Those of this name that the functions use."""
    uses = (at for at in map(scopes.parent.__getitem__, binding.reads) if isinstance(at, ast.Attribute))
    return {at.attr for at in uses if any(scopes.holds(function, at) for function in functions)}
