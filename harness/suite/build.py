"""A task folder from one Python spec, or from one problem of a benchmark."""

import ast
import json
import pprint
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.disk.files import contents, set_aside, writing
from harness.disk.written import Written
from harness.errors import UsageError
from harness.source.outline import Outline
from harness.source.text import inspect_source, read_source
from harness.suite import templates
from harness.suite.inspection import Inspection, TaskFailed
from harness.suite.static import NotStatic, Static
from harness.suite.stub import instructions, stub
from harness.suite.suite import Entry
from harness.task import KEYS, Task, load_task, published_in, task_from
from harness.workers.requests import CountCosts, DescribeModel, FindCheckShapes
from taxonomy import parse_l2_sequence

SPECS = "specs"
_MARK = "# Written by `khone tasks build`. Edit the spec, not this file.\n"
_DEFINITION = ("task.py", "task.toml")


@dataclass(frozen=True)
class Outcome:
    changed: list[str] = field(default_factory=list)
    """The names of the files that were written."""
    notes: list[str] = field(default_factory=list)
    """A sentence for each file that was kept."""


def build(spec: Path, root: Path, inspection: Inspection, taken: dict[Path, Path]) -> tuple[Path, Outcome]:
    """The folder, and what became of its files. `taken` has the spec of each folder built so far."""
    found = published_in(spec)
    code, fields = (found.code, found.fields) if found else _from_spec(spec, inspection)
    toml = "".join(f"{key} = {json.dumps(fields[key], ensure_ascii=False)}\n" for key in KEYS if key in fields)
    entry = Entry(root / fields["name"], task_from(fields, code, spec), ast.parse(code))
    if taken.setdefault(entry.folder, spec) != spec:
        raise UsageError(f"{spec} and {taken[entry.folder]} would both build {entry.folder}; give one a NAME")
    files = {"task.py": _MARK + code, "task.toml": _MARK + toml, "INSTRUCTIONS.md": instructions(entry)}
    return entry.folder, _write(entry.folder, files | {"kernel.py": stub(entry)})


def _from_spec(spec: Path, inspection: Inspection) -> tuple[str, dict[str, Any]]:
    code = read_source(spec).rstrip() + "\n"
    if refused := inspect_source(code):
        raise UsageError(f"{spec}: {refused.reason}")
    tree = ast.parse(code)
    names, fields = Outline(tree).writers, _fields(spec, tree)
    try:
        if "Model" in names and "reference" not in names:
            code, fields = _from_problem(spec, code, fields, inspection)
        elif missing := [name for name in ("GRADER_SHAPES", "make_inputs", "reference") if name not in names]:
            raise UsageError(f"{spec} must define {' and '.join(missing)}, or be a KernelBench problem")
        return _completed(spec, code, fields, inspection)
    except TaskFailed as failure:
        raise UsageError(f"{spec}: {failure}") from failure


def _fields(spec: Path, tree: ast.Module) -> dict[str, Any]:
    """`task.toml`'s keys are the spec's constants of the same names, in capitals."""
    static, fields = Static(tree), {}
    for key in KEYS:
        for statement in Outline(tree).writers.get(key.upper(), [])[-1:]:
            try:
                value = static.value(key.upper())
            except NotStatic as error:
                if not (value := re.fullmatch(r".*= torch\.(\w+)", ast.unparse(statement))):
                    raise UsageError(f"{spec}, line {statement.lineno}: {key.upper()} must be a literal") from error
                value = value[1]
            fields[key] = list(value) if isinstance(value, tuple) else value
    name = str(fields.get("name", spec.stem))
    words = [l2.removeprefix(f"{l1}_") for l1, l2 in parse_l2_sequence(name) if l1 != "other"]
    description = (ast.get_docstring(tree) or name.replace("_", " ").strip()).partition("\n\n")[0]
    usual = {
        "name": name,
        "description": " ".join(description.split()),
        "keywords": list(dict.fromkeys(words)) or [name],
    }
    return usual | {"dtype": "float32"} | fields


def _from_problem(spec: Path, code: str, fields: dict[str, Any], inspection: Inspection) -> tuple[str, dict[str, Any]]:
    found = inspection.ask(DescribeModel(load_task(spec)))
    shapes, inputs = list(found["sizes"]), found["inputs"]
    parameters = [re.sub(r"\W|^(?=\d)", "_", name) for name in found["weights"]]
    parameters = [name + "_" * (name in (*inputs, "model", "torch")) for name in parameters]
    model = templates.TRAINING_MODEL if found["training"] else templates.EVAL_MODEL
    code += templates.MODEL.format(
        sizes=pprint.pformat(found["sizes"], sort_dicts=False),
        weights=pprint.pformat(found["weights"], compact=True),
        timed=shapes[:1],
        checked=shapes[1:] or shapes,
        model=model.format(init="get_init_inputs()" if "get_init_inputs" in code else "()"),
        inputs="".join(f"{name}, " for name in inputs),
        parameters=", ".join(parameters),
    )
    description = {"description": found["description"]} if found["description"] else {}
    return code, fields | description | {"dtype": found["dtype"]} | (
        {"inplace": found["inplace"]} if found["inplace"] else {}
    )


def _completed(spec: Path, code: str, fields: dict[str, Any], inspection: Inspection) -> tuple[str, dict[str, Any]]:
    """With whatever the spec left out: the check shapes, the metric and the count of work."""
    names = Outline(ast.parse(code)).writers

    def draft(text: str) -> Task:
        text += "\nCHECK_SHAPES = globals().get('CHECK_SHAPES', GRADER_SHAPES)\ncanonical_work = lambda *shape: 1\n"
        return task_from({"metric": "GB/s"} | fields, text, spec)

    if "CHECK_SHAPES" not in names:
        code += f"\n\nCHECK_SHAPES = {inspection.ask(FindCheckShapes(draft(code)))}\n"
    if "canonical_work" in names and "metric" not in fields:
        raise UsageError(f'{spec} has its own canonical_work, so it must say METRIC = "GB/s" or "TFLOP/s"')
    if "canonical_work" not in names:
        counts = inspection.ask(CountCosts(draft(code)))
        moved, flops = max(counts.values())
        # Past this many operations a byte, the arithmetic takes longer than the memory does.
        fields = {"metric": "TFLOP/s" if flops > 20 * moved else "GB/s"} | fields
        is_flops = task_from(fields, code, spec).metric == "TFLOP/s"
        work = pprint.pformat({shape: pair[is_flops] for shape, pair in counts.items()}, sort_dicts=False)
        code += templates.WORK.format(work=work, unit="FLOPs" if is_flops else "Bytes")
    return code, fields


def _write(folder: Path, files: dict[str, str]) -> Outcome:
    written, outcome, new = Written(folder), Outcome(), {name: text.encode() for name, text in files.items()}
    # A checkout may change line endings, and that is no edit.
    old = {name: (contents(folder / name) or b"").replace(b"\r\n", b"\n") for name in files}
    stale = [name for name in files if old[name] != new[name]]
    kept = [name for name in stale if old[name] and not _is_untouched(written, name, old[name])]
    for name in (name for name in _DEFINITION if name in kept):
        if not old[name].startswith(_MARK.encode()):
            raise UsageError(
                f"{folder / name} was not built from a spec, and would be lost; give the spec another NAME"
            )
        if written.knows(name) and not written.is_latest(name, new[name]):
            raise UsageError(
                f"{folder / name} was edited, and the spec has changed too; move the edit into the spec,"
                f" delete {name}, and build again"
            )
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    # The page is known by the task that it was made from, so it is written before that changes.
    for name in sorted(files, key=_DEFINITION.__contains__):
        if name not in stale:
            written.record(name, new[name])
            continue
        if name in kept and name in _DEFINITION and not written.knows(name):
            aside = set_aside(folder / name)
            outcome.notes.append(
                f"{name} is from an earlier khone, and may have been edited, so it is kept as {aside}."
            )
        elif name in kept:
            outcome.notes.append(f"{name} was written or edited by hand, so it stays as it is.")
            continue
        written.write(name, new[name])
        outcome.changed.append(name)
    return outcome


def _is_untouched(written: Written, name: str, data: bytes) -> bool:
    if written.knows(name):
        return written.is_latest(name, data)
    # Earlier releases kept no digests, but these two files follow from the task that is in the folder.
    with suppress(UsageError, SyntaxError, ValueError):
        task = load_task(written.folder.absolute())
        entry = Entry(written.folder, task, ast.parse(task.code))
        return data.decode() == {"INSTRUCTIONS.md": instructions(entry), "kernel.py": stub(entry)}.get(name)
    return False
