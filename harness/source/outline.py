"""A kernel file's top level: which function is its entry point, and which statements only test it."""

import ast
import re
from collections.abc import Iterable
from functools import cached_property

DEFAULT_ENTRY = "run"
"""Also stands for "find it": a file with no `run` has its entry point found for it."""
_FUNCTIONS = (DEFAULT_ENTRY, "kernel_function", "custom_kernel")
_MODELS = ("ModelNew", "Model")
_TRIES_IT_OUT = re.compile(r"(?i)(^|_)(tests?|bench(mark)?s?|main|check|verify|validate|demo|example|profile)(_|$)")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Outline:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree

    @cached_property
    def writers(self) -> dict[str, list[ast.stmt]]:
        """The statements that bind each top-level name, or store into it."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in self.tree.body:
            for name in written(statement):
                found.setdefault(name, []).append(statement)
        return found

    @cached_property
    def reads(self) -> dict[ast.stmt, set[str]]:
        return {statement: free_names(statement) for statement in self.tree.body}

    def reach(self, names: Iterable[str], stop: Iterable[str] = ()) -> set[str]:
        """These names, and every top-level name that they need, short of what only `stop` needs."""
        found, pending, ends = set(), list(names), set(stop)
        while pending:
            if (name := pending.pop()) not in found and name in self.writers:
                found.add(name)
                pending += [read for at in self.writers[name] for read in self.reads[at] - ends]
        return found

    def entry(self, given: str = DEFAULT_ENTRY, is_model: bool = False) -> str:
        """The name to call. It is one that the file lacks if none is found."""
        if given != DEFAULT_ENTRY:
            return given
        usual = (*_MODELS * is_model, *_FUNCTIONS)
        if named := next((name for name in usual if name in self.writers), None):
            return named
        # A module under another name is more likely the solution than the function that it calls.
        modules = [at for at in self.tree.body if isinstance(at, ast.ClassDef) and "Module" in ast.dump(at)]
        return found[0] if len(found := self.launchers()) == 1 and not (is_model and modules) else usual[0]

    def launchers(self) -> list[str]:
        """The public functions that could be the entry point."""
        public = [name for name in self.writers if self._is_public_function(name) and self.reach([name]) & self.jits]
        # One that only fills the buffers of a function that returns them is a part of that function.
        inner = {read for at in self.tree.body if _returns_value(at) for read in self.reads[at]}
        public = [name for name in public if name not in inner or not _returns_nothing(self.writers[name][-1])]
        direct = [name for name in public if self.reach([name], stop=public) & self.jits]
        above = [name for name in public if self.reach([name]) >= set(direct)]
        return above if len(direct) > 1 and len(above) == 1 else direct

    def packs_from(self, entry: str) -> int | None:
        """From how many inputs up the entry point takes them as one tuple, as `custom_kernel(data)` does."""
        function = self.writers.get(entry, [None])[-1]
        if not isinstance(function, ast.FunctionDef):
            return 2 if entry == "custom_kernel" else None
        if function.args.vararg:
            return None
        names = [parameter.arg for parameter in function.args.posonlyargs + function.args.args]
        if len(names) != 1 or entry != "custom_kernel":
            return None
        unpacked = {
            getattr(node.value, "id", "")
            for node in ast.walk(function)
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple | ast.List)
        }
        return 1 if names[0] in unpacked else 2

    def called(self, entry: str) -> ast.FunctionDef | None:
        """The `def` that a call runs: the entry point, or the `forward` that its class has or inherits in this file."""
        if owner := self.owner(entry):
            return methods(owner)["forward"]
        last = self.writers.get(entry, [None])[-1]
        return last if isinstance(last, ast.FunctionDef) else None

    def owner(self, entry: str) -> ast.ClassDef | None:
        """The class whose `forward` a call runs. The entry point may be a class, an alias of one, or an instance."""
        names = [entry]
        for name in names:
            match self.writers.get(name, [None])[-1]:
                case ast.ClassDef() as owner if "forward" in methods(owner):
                    return owner
                case ast.ClassDef(bases=bases):
                    names += [base.id for base in bases if isinstance(base, ast.Name) and base.id not in names]
                case ast.Assign(value=ast.Name() | ast.Call() as value) if _root(value) not in names:
                    names.append(_root(value))
        return None

    def parameters(self, entry: str) -> ast.arguments:
        """Those of `called`. An entry point that is no `def` takes anything."""
        if function := self.called(entry):
            return function.args
        return ast.arguments([], [], ast.arg("args"), [], [], ast.arg("kwargs"), [])

    def without_self_tests(self, entry: str) -> ast.Module:
        tests = self.self_tests(entry)
        return ast.Module([statement for statement in self.tree.body if statement not in tests], [])

    def self_tests(self, entry: str) -> list[ast.stmt]:
        """Statements outside any function that call the file's kernels, with what only feeds or reads them."""
        loose = [statement for statement in self.tree.body if not isinstance(statement, _DEFINITIONS)]
        if not any(isinstance(node, ast.Call) for statement in loose for node in ast.walk(statement)):
            return []
        needed = self.reach([entry])
        loose = [statement for statement in loose if not written(statement) & needed]
        tests: list[ast.stmt] = []
        for statement in loose:
            results = {name for test in tests for name in written(test)}
            if self.reads[statement] & results or self._calls_kernels(statement, entry, needed):
                tests.append(statement)
        for statement in reversed(loose):
            readers = [other for other in self.tree.body if other is not statement]
            readers = [other for other in readers if self.reads[other] & written(statement)]
            only_feeds = readers and all(reader in tests for reader in readers)
            if only_feeds and isinstance(statement, ast.Assign) and statement not in tests:
                tests.append(statement)
        return tests

    def _calls_kernels(self, statement: ast.stmt, entry: str, needed: set[str]) -> bool:
        # A call that may fill a table which the entry point reads is set-up, not a test.
        tables = {name for name in needed if not all(map(_is_fixed, self.writers[name]))}
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            name, is_method = _root(call.func), isinstance(call.func, ast.Attribute)
            reached = self.reach([name])
            if is_method and name in needed:
                continue
            if entry in reached or (reached & self.jits and not (is_method or reached & tables)):
                return True
        return False

    @cached_property
    def jits(self) -> set[str]:
        """The names that are kernels, or hold one."""
        holders = [statement for statement in self.tree.body if any(map(is_kernel, ast.walk(statement)))]
        return {name for statement in holders for name in written(statement)}

    def _is_public_function(self, name: str) -> bool:
        if name.startswith("_") or _TRIES_IT_OUT.search(name):
            return False
        match self.writers[name][-1]:
            case ast.FunctionDef(args=given) as function:
                return not is_kernel(function) and bool(given.args or given.posonlyargs or given.vararg)
            case ast.Assign(value=ast.Attribute(attr="apply")):
                return True
        return False


def methods(definition: ast.ClassDef) -> dict[str, ast.FunctionDef]:
    return {statement.name: statement for statement in definition.body if isinstance(statement, ast.FunctionDef)}


def written(node: ast.AST) -> set[str]:
    """The names that a statement binds in its own scope, or stores into."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.alias(name, asname):
            return {asname or name.partition(".")[0]}
        case ast.Name(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return {_root(node)} - {""}
        case ast.Attribute(value, ctx=ast.Store()):
            # `torch.backends.cudnn.benchmark = True` is a setting, and does not make `torch` a variable.
            return {value.id} if isinstance(value, ast.Name) else set()
        case ast.Lambda() | ast.comprehension():
            return set()
    return {name for child in ast.iter_child_nodes(node) for name in written(child)}


def free_names(node: ast.AST) -> set[str]:
    """The names that a node reads from the scope around it."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        own = {name for loop in node.generators for name in _assigned(loop.target)}
        inside = {name for child in ast.iter_child_nodes(node) for name in free_names(child)}
        return (inside - own) | free_names(node.generators[0].iter)
    if not isinstance(node, _SCOPES):
        return {name for child in ast.iter_child_nodes(node) for name in free_names(child)}
    body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
    outside = [child for child in ast.iter_child_nodes(node) if child not in body]
    own = {parameter.arg for parameter in ast.walk(node.args) if isinstance(parameter, ast.arg)}
    own |= {name for part in body for name in _assigned(part)}
    declared = {name for inner in ast.walk(node) if isinstance(inner, ast.Global) for name in inner.names}
    inside = {name for part in body for name in free_names(part)} - own
    return inside | declared | {name for part in outside for name in free_names(part)}


def _assigned(node: ast.AST) -> set[str]:
    if isinstance(node, (*_SCOPES, ast.ClassDef, ast.comprehension, ast.alias)):
        return written(node)
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    return {name for child in ast.iter_child_nodes(node) for name in _assigned(child)}


def _root(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _returns_value(node: ast.AST) -> bool:
    returns = (inner for inner in ast.walk(node) if isinstance(inner, ast.Return) and inner.value)
    return isinstance(node, ast.FunctionDef) and bool(node.args.args) and any(returns)


def _returns_nothing(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and not _returns_value(node)


def is_kernel(node: ast.AST) -> bool:
    decorators = map(ast.unparse, node.decorator_list if isinstance(node, ast.FunctionDef) else ())
    return any(re.match(r"(?!torch\.)(\w+\.)*jit\b", decorator) for decorator in decorators)


def _is_fixed(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    return isinstance(statement, _DEFINITIONS) or (isinstance(value, ast.Constant) and value.value is not None)
