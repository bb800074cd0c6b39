"""Edits to a kernel's file that need new names: variables, imports, definitions and parameters."""

import ast
import itertools

from search.ir.kernel import Kernel
from search.rewrite.editor import Editor, indented
from search.source.edits import Edit
from search.source.scopes import default_of, parameters


class FileEdit(Editor):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.program, kernel.text)
        self.kernel = kernel
        self._main: FileEdit = self
        self._counts: dict[str, int] = {}
        self._taken: set[str] = set()
        self._modules: dict[str, str] = {}
        self._constants: dict[str, str] = {}

    def aside(self) -> "FileEdit":
        """For text that is to be a copy of the original's, with edits of its own. Its imports go into this file."""
        other = FileEdit(self.kernel)
        other._main = self
        return other

    @property
    def unit(self) -> str:
        """One level of the file's indentation."""
        return self.indent(self.kernel.node.body[0]).removeprefix(self.indent(self.kernel.node))

    def fresh(self, stem: str) -> str:
        """A name that nothing in the file has."""
        for count in itertools.count(self._counts.get(stem, 1)):
            name = stem + str(count) * (count > 1)
            if name not in self._taken and name not in self._program.identifiers:
                break
        self._counts[stem] = count
        self._taken.add(name)
        return name

    @property
    def tl(self) -> str:
        return self.module("triton.language", "tl")

    def module(self, path: str, alias: str = "") -> str:
        """The file's name for a module, which is imported if the kernel has none that it can use."""
        if path not in self._modules:
            hidden = self._program.scopes[self.kernel.node].bindings
            known = [name for name in self._program.names_of(path) if name not in hidden]
            self._modules[path] = (
                known[0]
                if known
                else self._imported(path, alias)
                if self._main is self
                else self._main.module(path, alias)
            )
        return self._modules[path]

    def _imported(self, path: str, alias: str) -> str:
        program, (package, _, last) = self._program, path.rpartition(".")
        is_free = not any(binding.name == (alias or last) for binding in program.binding.values())
        name = alias or last if is_free else self.fresh(alias or last)
        line = f"from {package} " * bool(package) + f"import {last}" + f" as {name}" * (name != last)
        above = itertools.takewhile(lambda at: not program.holds(at, self.kernel.node), program.tree.body)
        if imports := [at for at in above if isinstance(at, ast.Import | ast.ImportFrom) and self.is_alone(at)]:
            kin = [at for at in imports if program.imported(at.names[0]).partition(".")[0] == path.partition(".")[0]]
            self.after((kin or imports)[-1], line)
        else:
            self.define(line)
        return name

    def define(self, text: str) -> None:
        """Put a definition at the top level of the file, above the kernel."""
        *_, top, _ = (self.kernel.node, *self._program.ancestors(self.kernel.node))
        assert isinstance(top, ast.stmt)
        start = self._with_comments(top)
        self.splice(self._program.tree, Edit(start, start, f"{text}\n\n\n"))

    def constant(self, name: str, value: str) -> str:
        """The name of a top-level constant, which is defined on first use."""
        if value not in self._constants:
            self._constants[value] = self.fresh(name)
            self.define(f"{self._constants[value]} = {value}")
        return self._constants[value]

    def definition(self, name: str, template: str) -> str:
        """The name of a function, which is defined on first use. The template has `{name}`, and may name modules."""
        if template not in self._constants:
            paths = {"torch": ("torch",), "triton": ("triton",), "tl": ("triton.language", "tl")}
            modules = {key: self.module(*path) for key, path in paths.items() if f"{{{key}}}" in template}

            def text(name: str) -> str:
                return template.format(name=name, **modules).replace("    ", self.unit)

            if text(name) not in self._source:
                self.define(text(name := self.fresh(name)))
            self._constants[template] = name
        return self._constants[template]

    def nested(self, header: str, body: str) -> str:
        return f"{header}\n{indented(body, self.unit)}"

    def add_parameter(self, name: str, constexpr: bool = False) -> None:
        function = self.kernel.node
        needs_default = bool(default_of(function, parameters(function)[-1]))
        text = f"{name}: {self.tl}.constexpr" if constexpr else name
        self.append_parameter(function, text + (" = 1" if constexpr else "=1") * needs_default)

    def append_parameter(self, function: ast.FunctionDef, text: str) -> None:
        last = parameters(function)[-1]
        end = self._text.span(default_of(function, last) or last)[1]
        self.splice(function, Edit(end, end, f", {text}"))
