"""The file around a draft. It keeps the user's entry point and weights, so the export treats it as any other winner."""

import ast
import re
from collections.abc import Iterable

from harness import Task
from harness.formats import gpumode
from harness.source.outline import DEFAULT_ENTRY, Outline, free_names, methods, written
from harness.source.text import inspect_source
from harness.suite.stub import is_stub
from harness.values.draft import Draft
from search.export.file import File, forwarding
from search.rewrite.lines import with_long_lines_broken, with_plain_lines
from search.source.edits import Edit
from search.source.inert import is_bare_string
from search.source.scopes import parse

NO_KERNEL = "# No kernel yet.\n"
_PLAIN_TORCH = {"torch", "math", "numpy", "einops", "typing", "functools", "itertools", "operator", "collections"}


def is_output_code(source: str) -> bool:
    return bool(re.search(r"(?m)^async_compile = AsyncCompile\(\)", source))


def lacks_kernel(source: str) -> bool:
    return source == NO_KERNEL or is_stub(source)


def needs_draft(task: Task, source: str) -> bool:
    """A benchmark's folder often comes with a solution in plain torch, for its users to replace."""
    may_be_torch = bool(task.examples or task.published) and not inspect_source(source)
    harmless = [name for name, text in task.modules if "triton" not in text]
    return lacks_kernel(source) or (may_be_torch and is_plain_torch(source, harmless))


def is_plain_torch(source: str, harmless: Iterable[str] = ()) -> bool:
    """Whether it has no way to reach a Triton kernel. The `harmless` modules have none either."""
    nodes = list(ast.walk(parse(source)))
    modules = [at.name for node in nodes if isinstance(node, ast.Import) for at in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in modules} <= {*_PLAIN_TORCH, *harmless} and "torch.ops." not in source


def torch_file(task: Task, given: str) -> str:
    """A kernel file that computes in torch: the one that was `given` if it does, and else a call of the reference."""
    if task.examples and task.seed:
        return task.seed
    if task.published and not (lacks_kernel(given) or is_output_code(given)):
        outline = Outline(parse(given))
        if outline.called(outline.entry(task.entry)):
            return given
    return gpumode.PLAIN_SUBMISSION if task.published.get("format") == gpumode.FORMAT else _calling_reference(task)


def _calling_reference(task: Task) -> str:
    code = with_plain_lines(task.code).rstrip()
    outline = Outline(parse(code))
    if task.is_model:
        given, entry = outline.parameters("Model"), "ModelNew" if task.entry == DEFAULT_ENTRY else task.entry
        passed = forwarding(given).partition(", ")[2]
        own = f"class {entry}(Model):\n    def forward({ast.unparse(given)}):\n        return super().forward({passed})"
    else:
        given, entry = outline.parameters("reference"), task.entry
        own = f"def {entry}({ast.unparse(given)}):\n    return reference({forwarding(given)})"
    return _pruned(f"{code}\n\n\n{own}\n", entry)


def before_torch(frame: str, entry: str, draft: Draft) -> list[str]:
    """Files that give the draft its own calls, and leave the others to the frame."""
    file = File(with_plain_lines(frame), entry)
    assert file.called
    lines = file.prologue(file.called, [f"if {draft.test}:", f"\treturn {draft.call}"])
    return [_joined(file, lines, draft, definitions) for definitions in draft.definitions]


def in_place_of(seed: str, entry: str, draft: Draft) -> list[str]:
    """Files in which the entry point only calls the draft. An export's guard decides which calls they get."""
    file = File(_emptied(seed, entry), entry)
    assert file.called
    call = [file.text.replace(file.called.body[-1], f"return {draft.call}")]
    return [_joined(file, call, draft, definitions) for definitions in draft.definitions]


def kept_names(seed: str, entry: str) -> frozenset[str]:
    """The words of the seed that stay in the file of a draft."""
    return frozenset(re.findall(r"\w+", _emptied(seed, entry)))


def standing_alone(draft: Draft) -> str:
    return with_long_lines_broken("\n".join([*draft.imports, "", "", draft.definitions[0], ""]), "")


def _emptied(seed: str, entry: str) -> str:
    file = File(with_plain_lines(seed), entry)
    assert file.called
    body = file.called.body
    first = body[is_bare_string(body[0]) and len(body) > 1]
    start = file.text.span(first)[0] if first.lineno == file.called.lineno else _start_of(file, first)
    indent = file.indent(first) * (first.lineno != file.called.lineno)
    return _pruned(file.text.apply([Edit(start, file.end_of(body[-1]), f"{indent}pass")]), entry)


def _joined(file: File, edits: list[Edit], draft: Draft, definitions: str) -> str:
    top = file.owner or file.called
    assert top
    present = {ast.unparse(at) for at in file.outline.tree.body[: file.outline.tree.body.index(top)]}
    imports = "".join(f"{line}\n" for line in draft.imports if line not in present)
    above = [
        at for at in file.outline.tree.body if isinstance(at, ast.Import | ast.ImportFrom) and at.lineno < top.lineno
    ]
    start = _start_of(file, top)
    if above:
        end = file.end_of(above[-1])
        added = [Edit(end, end, f"\n{imports}".rstrip()), Edit(start, start, f"{definitions}\n\n\n")]
    else:
        added = [Edit(start, start, f"{imports}\n\n{definitions}\n\n\n")]
    return with_long_lines_broken(file.text.apply([*added, *edits]), file.text.source)


def _pruned(source: str, entry: str) -> str:
    """Without the methods, definitions and tests that the entry point has no use for."""
    file = File(source, entry)
    used = {node.attr for node in file.program.nodes if isinstance(node, ast.Attribute)} | {"forward"}
    idle = [
        at for name, at in (methods(file.owner) if file.owner else {}).items() if name not in used and "__" not in name
    ]
    idle = [at for at in idle if file.outline.jits & file.outline.reach(free_names(at))]
    tests = file.outline.self_tests(entry)
    unread = [
        at
        for at in file.outline.tree.body
        if at in tests
        or (not isinstance(at, ast.Import | ast.ImportFrom) and written(at) and not written(at) & file.reached)
    ]
    if not (gone := [at for at in (*idle, *unread) if file.text.source[file.end_of(at) :][:1] in ("\n", "")]):
        return re.sub(r"\n{4,}", "\n\n\n", source).rstrip() + "\n"
    return _pruned(file.text.apply(Edit(_start_of(file, at), file.end_of(at), "") for at in gone), entry)


def _start_of(file: File, statement: ast.stmt) -> int:
    """Of its first line, or of the comments above that."""
    first = next(iter(getattr(statement, "decorator_list", ())), statement)
    lines = file.text.source.split("\n")[: first.lineno - 1]
    while lines and lines[-1].lstrip().startswith("#"):
        lines.pop()
    return sum(len(line) + 1 for line in lines)
