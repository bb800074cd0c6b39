"""A solution to a published problem: as JSON or as a file, in Python or not, and back to JSON once it is tuned."""

import ast
import json
import re
from dataclasses import replace
from typing import Any

from harness.formats import definition, gpumode
from harness.source.outline import DEFAULT_ENTRY, Outline
from harness.source.text import inspect_source
from harness.task import Task
from harness.values.leniency import INPLACE, Leniency
from harness.values.verdict import Status, Verdict

_LANGUAGES = {"triton", "python", "pytorch"}
_FOREIGN = {
    r"\bload_inline\(|\bcpp_extension\.load\(": "CUDA C++",
    r"(?m)^\s*(import|from) cutlass\b": "CuTe DSL",
    r"(?m)^\s*(import|from) cuda\.tile\b": "cuTile",
    r"(?m)^\s*(import|from) tilelang\b": "TileLang",
}


def opened(task: Task, text: str) -> tuple[Task, str] | Verdict:
    """The task as this solution calls it, and the solution's Python. Any other task's come back as they are."""
    if not (about := task.published):
        return task, text
    wants_outputs = None
    if is_json(text):
        if isinstance(found := _unpacked(task, text), Verdict):
            return found
        task, text, wants_outputs = found
    is_cpp = re.search(r"(?m)^\s*#include\s*[<\"]", text) and inspect_source(text)
    if language := "C++" if is_cpp else next((name for sign, name in _FOREIGN.items() if re.search(sign, text)), ""):
        return _unsupported(language)
    if about["format"] == gpumode.FORMAT:
        # The benchmark checks against a copy of the inputs, and its problems hand over a buffer for the result.
        leniency = Leniency.of(task.leniency.tolerance, {*task.leniency.waived, INPLACE})
        has_usual = not inspect_source(text) and gpumode.ENTRY in Outline(ast.parse(text)).writers
        entry = gpumode.ENTRY if task.entry == DEFAULT_ENTRY and has_usual else task.entry
        return replace(task, entry=entry, leniency=leniency), text
    first, count = len(about["inputs"]), len(about["inputs"]) + len(about["outputs"])
    if wants_outputs is None:
        wants_outputs = _required(task, text) == count
    if wants_outputs and not task.inplace:
        task = replace(task, code=definition.with_destinations(task.code), inplace=tuple(range(first, count)))
    return task, text


def is_json(text: str) -> bool:
    return text.lstrip("\ufeff \t\r\n").startswith("{")


def describing(task: Task, seed: str) -> dict[str, Any]:
    """What `as_json` needs to know of a run's task. Nothing unless that is a definition."""
    if not task.published or task.published["format"] != definition.FORMAT:
        return {}
    entry = Outline(ast.parse("" if inspect_source(seed) else seed)).entry(task.entry)
    about = {"definition": task.published["name"], "entry": entry, "destinations": bool(task.inplace)}
    return about | {"modules": dict(task.modules)}


def as_json(about: dict[str, Any], source: str) -> str:
    """One file for both benchmarks: FlashInfer-Bench reads `language`, and SOL-ExecBench `languages`."""
    others = {f"{name.replace('.', '/')}.py": text for name, text in about["modules"].items()}
    name = next(name for count in range(len(others) + 1) if (name := f"kernel{'_' * count}.py") not in others)
    spec = {"language": "triton", "languages": ["triton"], "target_hardware": ["LOCAL"]}
    spec |= {"entry_point": f"{name}::{about['entry']}", "dependencies": ["torch", "triton"]}
    solution = {"name": f"{about['definition']}_khone", "definition": about["definition"], "author": "khone"}
    sources = [{"path": path, "content": text} for path, text in ({name: source} | others).items()]
    solution |= {"spec": spec | {"destination_passing_style": about["destinations"]}, "sources": sources}
    return json.dumps(solution, indent=2) + "\n"


def _unpacked(task: Task, text: str) -> tuple[Task, str, bool] | Verdict:
    try:
        solution = json.loads(text.lstrip("\ufeff"))
        spec = solution["spec"]
        if foreign := [at for at in spec.get("languages") or [spec["language"]] if at.lower() not in _LANGUAGES]:
            return _unsupported(foreign[0])
        files = {at["path"].removeprefix("./"): at.get("content") or "" for at in solution["sources"]}
        path, _, entry = spec["entry_point"].removeprefix("./").partition("::")
        if not (source := files.pop(path, "").replace("\r\n", "\n")):
            return Verdict(Status.COMPILE_ERROR, f"the solution's sources hold no text for {path}, its entry point")
        others = [(name[:-3].replace("/", "."), at + "") for name, at in files.items() if name.endswith(".py")]
        wants_outputs = bool(spec.get("destination_passing_style", True))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        return Verdict(Status.COMPILE_ERROR, f"it is no solution in JSON ({type(error).__name__}: {error})")
    entry = entry if task.entry == DEFAULT_ENTRY and entry else task.entry
    return replace(task, entry=entry, modules=(*task.modules, *others)), source, wants_outputs


def _required(task: Task, source: str) -> int:
    """How many arguments the entry point must be given."""
    outline = Outline(ast.parse("" if inspect_source(source) else source.removeprefix("\ufeff")))
    given = outline.parameters(outline.entry(task.entry))
    return len(given.posonlyargs + given.args) - len(given.defaults)


def _unsupported(language: str) -> Verdict:
    return Verdict(Status.UNSUPPORTED, f"the solution is in {language}, and khone judges Triton in Python")
