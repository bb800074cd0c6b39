"""`best.py`: the seed's file with the winners added. Its entry point first asks if one was tested on such a call."""

import ast
import re
from collections import defaultdict
from collections.abc import Sequence

from harness.source.outline import free_names, methods
from harness.values.draft import can_be_interpreted, is_draft
from harness.values.probe import PICKER
from search.export.dispatch import Choice, Platform, picker, unguarded_picker
from search.export.domain import Route
from search.export.file import File, bare, file_of, forwarding, names_of
from search.export.lean import SM_COUNT, lean
from search.export.sections import Kernels, Section
from search.source.edits import Edit

_WRAPPER = """{general} = {entry}


def {entry}(*args, **kwargs):
    return ({picker}(args, kwargs) or {general})(*args, **kwargs)


{entry}.__wrapped__ = {general}"""

_RUNNING = '''import threading

{running} = threading.local()


def {run_as}(number, forward, *args, **kwargs):
    """Tells the layers inside the module which winner this thread's call went to."""
    outer, {running}.winner = getattr({running}, "winner", 0), number
    try:
        return forward(*args, **kwargs)
    finally:
        {running}.winner = outer'''


def compose(
    seed: str, routes: Sequence[Route], entry: str, platform: Platform | None, header: Sequence[str] = ()
) -> str:
    """One file in which each winner gets the calls of its domain, and the seed all others. No line of the seed goes.

    Without a `platform` the first winner gets every call, which is how it is tested.
    """
    source = _Export(seed, routes, entry).source(platform) if routes else seed
    return with_header(source, header) if header else source


def with_header(source: str, header: Sequence[str]) -> str:
    shebang = re.match(r"\ufeff?(#![^\n]*\n)?", source)
    assert shebang
    comment = "".join(f"# {' '.join(line.split())}\n" for line in header)
    return f"{shebang[1] or ''}{comment}\n{source[shebang.end() :]}"


class _Export:
    def __init__(self, seed: str, routes: Sequence[Route], entry: str) -> None:
        self._seed, self._routes, self._entry = file_of(seed, entry), routes, entry
        self._taken = set(re.findall(r"\w+", "\n".join([seed, *(route.source for route in routes)])))
        self._parameters = self._seed.outline.parameters(entry)
        self._picker, self._running, self._run_as = map(self._fresh, (PICKER, "_RUNNING", "_run_as"))
        self._edits: list[Edit] = []
        self._parts: list[str] = []
        self._suffixes: list[str] = []
        self._inner: dict[tuple[str, str], list[int]] = defaultdict(list)
        """The winners that have their own copy of each method other than the entry point."""

    def source(self, platform: Platform | None) -> str:
        seed, choices, sections, kernels = self._seed, [], {}, Kernels()
        for route in self._routes:
            if route.source not in sections:
                sections[route.source] = self._add(route, kernels)
            winner = self._winner(route, *sections[route.source])
            tests = _of_a_draft(route, platform) if platform and is_draft(route.source) else ()
            choices.append(Choice(route.domain, winner, f"trial {route.trial}", SM_COUNT in route.source, tests))
        names = names_of(self._parameters)
        self._parts += [_RUNNING.format(running=self._running, run_as=self._run_as)] * bool(self._inner)
        if platform:
            self._parts += ["import torch"] * (not self._imports_torch())
            self._parts.append(picker(self._picker, names, choices, platform, self._fresh))
        else:
            self._parts.append(unguarded_picker(self._picker, names, choices[0].winner))
        self._divert_entry(names)
        self._divert_methods()
        end = seed.end_of(seed.needed[-1])
        added = [*self._edits, Edit(end, end, "".join(f"\n\n\n{part}" for part in self._parts))]
        return lean(seed.text.apply(_merged(added)), tuple(self._suffixes), platform)

    def _add(self, route: Route, kernels: Kernels) -> tuple[File, Section, int]:
        number, seed = len(self._suffixes) + 1, self._seed
        file, suffix = file_of(route.source, self._entry), f"_{number}"
        if not file.needed:
            # An agent may have given its entry point another name.
            file = file_of(route.source, file.outline.entry())
        while any(name.endswith(suffix) or name + suffix in self._taken for at in (seed, file) for name in at.defined):
            suffix += "_"
        self._suffixes.append(suffix)
        section = Section(seed, file, suffix, route.attributes, kernels)
        served = "; ".join(str(at.domain) for at in self._routes if at.source == route.source)
        if statements := "\n\n\n".join(section.statements()):
            self._parts.append(f"# Trial {route.trial}, for {served}.\n{statements}")
        for name, method, text in section.methods():
            layer = seed.layers[name]
            indent = seed.indent(layer.body[-1])
            is_static = any(ast.unparse(at) == "staticmethod" for at in method.decorator_list)
            lines = [re.sub(rf"^{file.indent(method)}", indent, line) for line in text.split("\n")]
            end = seed.end_of(layer)
            self._edits.append(Edit(end, end, "\n\n" + f"{indent}@staticmethod\n" * is_static + "\n".join(lines)))
            if method.name in methods(layer) and methods(layer)[method.name] is not seed.called:
                self._inner[name, method.name].append(number)
        return file, section, number

    def _winner(self, route: Route, file: File, section: Section, number: int) -> str:
        """A function of the entry point's parameters. A default may be a knob, and then it is not passed on."""
        owner, given, theirs = self._seed.owner, self._parameters, file.outline.parameters(file.entry)
        name = f"{owner.name}.forward{section.suffix}" if owner else file.entry + section.suffix
        is_alike = ast.dump(theirs) == ast.dump(given) and not free_names(theirs) & section.own
        own = names_of(given)[:1] if owner else []
        passed = forwarding(given) if is_alike else ", ".join(filter(None, [*own, route.domain.signature.passed]))
        if any(number in numbers for numbers in self._inner.values()):
            return f"lambda {bare(given)}: {self._run_as}({number}, {name}, {passed})"
        return name if is_alike else f"lambda {bare(given)}: {name}({passed})"

    def _divert_entry(self, names: list[str]) -> None:
        if not (function := self._seed.called):
            general = self._entry + self._fresh("_general")
            self._parts.append(_WRAPPER.format(general=general, entry=self._entry, picker=self._picker))
            return
        winner = "winner" if "winner" not in self._taken else self._fresh("_winner")
        lines = [
            f"if {winner} := {self._picker}({', '.join(names)}):",
            f"\treturn {winner}({forwarding(function.args)})",
        ]
        self._edits += self._seed.prologue(function, lines)

    def _divert_methods(self) -> None:
        """torch calls a layer's `forward` itself, so each method has to ask."""
        for (name, method), numbers in self._inner.items():
            function, lines = methods(self._seed.layers[name])[method], []
            for number in numbers:
                copy = f"{name}.{method}{self._suffixes[number - 1]}"
                lines += [
                    f'if getattr({self._running}, "winner", 0) == {number}:',
                    f"\treturn {copy}({forwarding(function.args)})",
                ]
            self._edits += self._seed.prologue(function, lines)

    def _imports_torch(self) -> bool:
        program = self._seed.program
        return "torch" in program.module.bindings and "torch" in map(
            program.imported, program.module.bindings["torch"].writes
        )

    def _fresh(self, name: str) -> str:
        """No word of the seed or a winner ends like it."""
        while any(word.endswith(name) for word in self._taken):
            name += "_"
        return name


def _of_a_draft(route: Route, platform: Platform) -> tuple[str, ...]:
    """It leaves the CPU to the seed, which may compute there in torch, unless Triton's interpreter can run it."""
    call = route.domain.signature
    on_card = f"{call.operands[0].path}.is_cuda"
    runs = f"({on_card} or triton.knobs.runtime.interpret)" if can_be_interpreted(route.source) else on_card
    return (*call.baked, *[runs] * platform.is_interpreted)


def _merged(edits: Sequence[Edit]) -> list[Edit]:
    """Insertions at one place keep their order."""
    texts: dict[tuple[int, int], str] = defaultdict(str)
    for edit in edits:
        texts[edit.start, edit.end] += edit.text
    return [Edit(*place, text) for place, text in texts.items()]
