"""A task folder, read as text. Its code runs only in workers."""

import ast
import difflib
import hashlib
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.formats import definition, gpumode
from harness.formats.folder import Published
from harness.source.outline import DEFAULT_ENTRY, Outline
from harness.source.text import inspect_source, pasting_hint, read_source
from harness.values.card import Card
from harness.values.leniency import Leniency
from harness.values.ranges import Range, timed_shapes
from harness.values.verdict import Shape
from taxonomy.aten import Operator

BUILT_IN = Path(__file__).resolve().parent.parent / "seed_kernels"
UNITS = {"GB/s": 1e9, "TFLOP/s": 1e12}
_MANY_OPERATORS = 40

TIERS = {
    "T1": "fusing passes and vectorising",
    "T2": "tiling, warp reductions, or a one-pass reformulation",
    "T3": "async copies, pipelining, or warp specialisation",
    "T4": "a vendor's kernel is already at the limit",
}
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "half": "float16", "fp32": "float32", "fp64": "float64"}
_EIGHT_BITS = r"float8\w*|fp8|u?int8"
_METRICS = {metric.lower(): metric for metric in UNITS}
_PRODUCTS = re.compile(r"(?i)matmul|b?mm|addmm|einsum|(bi)?linear|conv\w*\dd|\w*attention")
KEYS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("name", "description", "metric", "dtype", "product_dtype", "tier_why"), (str,)),
    **dict.fromkeys(("keywords", "inplace"), (list,)),
    "tier": (str, int),
    "gpus": (int,),
    "cuda_graph": (bool,),
    "tolerance": (float, int),
}


@dataclass(frozen=True)
class Task:
    name: str
    metric: str
    dtype: str
    code: str
    """The text of `task.py`."""
    seed: str | None = None
    description: str = ""
    keywords: tuple[str, ...] = ()
    tolerance: float | None = None
    inplace: tuple[int, ...] = ()
    gpus: int = 1
    entry: str = DEFAULT_ENTRY
    shapes: tuple[Shape, ...] = ()
    """Timed in place of the task's `GRADER_SHAPES`."""
    ranges: tuple[Range, ...] = ()
    """As `--shape` gave them. `shapes` holds the sizes to time in each."""
    path: str = "task.py"
    is_model: bool = False
    """A KernelBench problem: `code` defines `Model`, and a candidate is a module that may mix in torch operators."""
    examples: str = ""
    """A file of example inputs that stands in for `code`. A candidate may mix in torch operators here too."""
    launches: str = ""
    """A file of a program's recorded launches that stands in for `code`. The seed is their original."""
    recorded: tuple[Shape, ...] = ()
    """The shapes that winners must serve, from the smallest: those launches', or a benchmark's workloads."""
    modules: tuple[tuple[str, str], ...] = ()
    """The name and the text of each file that the task and a kernel file may import."""
    leniency: Leniency = Leniency()  # noqa: RUF009 - it is frozen
    seed_path: str = ""
    tier: str = ""
    tier_why: str = ""
    cuda_graph: bool = False
    """Whether every shape is timed in a CUDA graph, as a server runs a decode step."""
    product_dtype: str = ""
    """That of its products' operands, where they have 8 bits."""

    def at(self, ranges: Iterable[Range]) -> "Task":
        """Timed at these shapes in place of its own."""
        given = tuple(dict.fromkeys(ranges))
        return replace(self, shapes=timed_shapes(given), ranges=given)

    @property
    def may_mix(self) -> bool:
        return self.is_model or bool(self.examples or self.launches or self.published)

    @property
    def product_gain(self) -> int:
        """How many times as fast as 16-bit ones the tensor cores do its products."""
        return 2 if re.fullmatch(_EIGHT_BITS, self.product_dtype or self.dtype) else 1

    def peak_per_s(self, card: Card) -> float:
        """The card's limit on its work, in bytes or FLOPs."""
        return card.bytes_per_s if self.metric == "GB/s" else card.flops_per_s * self.product_gain

    @property
    def filename(self) -> str:
        """That of its code in a traceback. A published problem's code is in no file, and its path is a folder."""
        return f"<{self.name}>" if self.published else self.path

    @property
    def published(self) -> dict[str, Any]:
        """What `task.py` says of the benchmark's problem that it was written for. Empty for any other task."""
        return _published(self.code)

    @property
    def digest(self) -> str:
        """Changes when anything changes that a verdict depends on."""
        parts = (self.name, self.metric, self.dtype, self.code, self.tolerance, self.inplace, self.entry)
        options = (*self.leniency.options(), *["cuda_graph"] * self.cuda_graph)
        return hashlib.sha256(ascii((*parts, *options)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Survey:
    """What a worker found out by running the task's code on its device."""

    device: str
    timed: bool
    card: Card
    torch_version: str
    triton_version: str
    timed_shapes: tuple[Shape, ...]
    check_shapes: tuple[Shape, ...]
    work: dict[Shape, float]
    layouts: dict[Shape, bytes]
    """The inputs' sizes, strides and dtypes, pickled for the compile workers. The driver never opens them."""
    sizes: dict[Shape, tuple[Shape, ...]]
    """Those of each tensor among the inputs."""
    model_arguments: bytes = b""
    """What a KernelBench solution is built from, packed as the layouts are."""
    operators: tuple[Operator, ...] = ()
    """The ATen operators that the reference runs, in order."""
    has_integers: bool = False
    """Whether an input may hold lengths or indices."""
    training: bool = True
    """The mode that a KernelBench solution is built in."""
    copied_bytes_per_s: float = 0.0
    """What a large `copy_` reads and writes on this card. 0 without one."""

    @property
    def is_network(self) -> bool:
        """Whether the reference is so long that drafting it, or gating a solution, takes a large part of a run."""
        return len(self.operators) > _MANY_OPERATORS


def built_in_tasks() -> list[str]:
    return sorted(path.parent.name for path in BUILT_IN.glob("*/task.toml"))


def load_task(task: str | os.PathLike[str]) -> Task:
    """Load a task folder, a KernelBench problem file, or a built-in task by name."""
    folder = Path(task)
    if folder.suffix.lower() in (".py", ".ipynb") and not os.path.isdir(folder):
        return replace(problem_from(read_source(folder), folder.stem, str(folder)), path=str(folder.resolve()))
    if found := published_in(folder):
        loaded, path = task_from(found.fields, found.code, folder.resolve()), os.path.abspath(found.seed or "kernel.py")
        return _with_modules(replace(loaded, seed=read_source(found.seed) if found.seed else None, seed_path=path))
    if not os.path.isfile(folder / "task.toml") and os.fspath(task) in built_in_tasks():
        folder = BUILT_IN / folder
    if not os.path.isfile(folder / "task.toml"):
        raise UsageError(
            f"{os.fspath(task)!r} is not a folder with a task.toml, a definition.json or a task.yml, a KernelBench"
            f" .py file or a built-in task ({', '.join(built_in_tasks())})"
        )
    try:
        fields = tomllib.loads(text := (folder / "task.toml").read_text(encoding="utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{folder / 'task.toml'}: {error}{pasting_hint(text.encode())}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{folder / 'task.toml'}: {error}") from error
    loaded, kernel = task_from(fields, "", folder / "task.toml"), folder / "kernel.py"
    loaded = replace(loaded, code=read_source(folder / "task.py"), path=os.path.abspath(folder / "task.py"))
    loaded = replace(loaded, seed=read_source(kernel) if kernel.exists() else None, seed_path=os.path.abspath(kernel))
    return _with_modules(loaded)


def published_in(folder: Path) -> Published | None:
    """A benchmark's problem, if the folder is one and has no `task.toml`."""
    known = (at for at in (definition, gpumode) if os.path.isfile(folder / at.FILE))
    return None if os.path.isfile(folder / "task.toml") else next((at.read(folder) for at in known), None)


def _with_modules(task: Task) -> Task:
    return replace(task, modules=tuple(task.published.get("modules", {}).items()))


@lru_cache(maxsize=32)
def _published(code: str) -> dict[str, Any]:
    if "\nPUBLISHED = {'format': " not in code or inspect_source(code):
        return {}
    statement = Outline(ast.parse(code)).writers.get("PUBLISHED", [None])[0]
    return dict(ast.literal_eval(statement.value)) if isinstance(statement, ast.Assign) else {}


def tier_of(value: str | int) -> str:
    """`t2` and `2` are `T2`."""
    return re.sub(r"(?i)^t?(?=\d$)", "T", str(value).strip())


def task_from(fields: dict[str, Any], code: str, path: Path) -> Task:
    """From the keys of a `task.toml`. An error names `path`."""
    _require_valid(fields, path)
    return Task(
        name=fields["name"],
        metric=_METRICS[fields["metric"].lower()],
        dtype=_dtype_name(fields["dtype"]),
        code=code,
        description=fields.get("description", ""),
        keywords=tuple(map(str, fields.get("keywords", ()))),
        tolerance=fields.get("tolerance"),
        inplace=tuple(fields.get("inplace", ())),
        gpus=fields.get("gpus", 1),
        cuda_graph=fields.get("cuda_graph", False),
        product_dtype=_dtype_name(fields.get("product_dtype", "")),
        path=str(path),
        tier=tier_of(fields.get("tier", "")),
        tier_why=fields.get("tier_why", ""),
    )


def problem_from(code: str, name: str, path: str) -> Task:
    """From the text of a KernelBench problem. An error names `path`."""
    if refused := inspect_source(code):
        raise UsageError(f"{path}: {refused.reason}")
    nodes = list(ast.walk(ast.parse(code)))
    if not any(isinstance(node, ast.ClassDef) and node.name == "Model" for node in nodes):
        raise UsageError(
            f"{path} has no class Model, so it is no KernelBench problem; a kernel file goes after --kernel"
        )
    products = any(isinstance(node, ast.MatMult) or _PRODUCTS.fullmatch(getattr(node, "attr", "")) for node in nodes)
    metric = "TFLOP/s" if products else "GB/s"
    return Task(name, metric, "float32", code, path=path, is_model=True)


def _dtype_name(given: str) -> str:
    name = given.lower().removeprefix("torch.")
    return _DTYPES.get(name, name)


def _require_valid(fields: dict[str, Any], path: Path) -> None:
    for key, value in fields.items():
        if key not in KEYS:
            near = difflib.get_close_matches(key.lower(), KEYS, 1)
            hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(KEYS)}"
            raise UsageError(f"{path}: unknown key {key!r}; {hint}")
        if type(value) not in KEYS[key]:
            raise UsageError(f"{path}: {key} must be of type {KEYS[key][0].__name__}, not {value!r}")
    if missing := [key for key in ("name", "metric", "dtype") if not fields.get(key)]:
        raise UsageError(f"{path}: add the missing {' and '.join(missing)}")
    if fields["metric"].lower() not in _METRICS:
        raise UsageError(f'{path}: metric must be "GB/s" or "TFLOP/s", not {fields["metric"]!r}')
    if Path(fields["name"]).name != fields["name"] or fields["name"] == "..":
        raise UsageError(f"{path}: name becomes a folder's name, so {fields['name']!r} will not do")
    if not 0 <= fields.get("tolerance", 0) < 1:
        raise UsageError(f"{path}: tolerance is a relative error, at least 0 and below 1")
    if not all(type(position) is int and position >= 0 for position in fields.get("inplace", ())):
        raise UsageError(f"{path}: inplace lists argument positions, such as [0]")
    if "product_dtype" in fields and not re.fullmatch(_EIGHT_BITS, _dtype_name(fields["product_dtype"])):
        raise UsageError(f'{path}: product_dtype names an 8-bit type, such as "float8_e4m3fn" or "int8"')
    if fields.get("gpus", 1) < 1:
        raise UsageError(f"{path}: gpus must be at least 1")
