"""The fastest trials that changed nothing but a launch's constants, as configs for the package's own kernel."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.values.captured import LAUNCHES, Launches
from harness.values.verdict import shape_name
from search.ir.errors import NotApplicable
from search.ir.kernel import launched
from search.program.folder import Captured, kernels_in, run_folder, task_of
from search.program.seeds import config_source
from search.record.trace import parts_of, read_trace
from search.sites.sites import TRITON_DEFAULTS, sites


@dataclass(frozen=True)
class Config:
    kernel: str
    """Its name in the capture. Kernels that share a name in the program have different ones there."""
    shape: str
    batch: int
    weights: str
    """The shape of its largest tensor that does not grow with the batch."""
    batches: frozenset[int]
    """All that the program launched it with."""
    values: dict[str, int]
    cost: float


def configs_in(folder: Path) -> list[Config]:
    """One for each timed shape of each kernel that has been run."""
    entries = [at for at in kernels_in(folder) if not at.obstacle and parts_of(run_folder(folder, at))]
    names: dict[tuple[str, str], str] = {}
    configs: list[Config] = []
    for entry in entries:
        configs += _fastest(folder, entry, names.setdefault((entry.kernel, entry.serving["identity"]), entry.name))
    return configs


def as_triton(configs: list[Config]) -> str:
    """Python source: for each kernel, a list for `triton.autotune`."""
    kernels: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for at in configs:
        source = config_source({name: str(value) for name, value in at.values.items()}, ())
        kernels[at.kernel][source].append(at.shape)
    lists = [
        f"{kernel.strip('_').upper().replace('-', '_')}_CONFIGS = [\n"
        + "".join(f"    {source},  # {', '.join(dict.fromkeys(shapes))}\n" for source, shapes in own.items())
        + "]\n"
        for kernel, own in kernels.items()
    ]
    return "\n".join(["import triton\n", *lists])


def as_vllm(configs: list[Config]) -> str:
    """A table from each captured batch size to the config of the nearest timed one.

    Several kernels or weights get a table each, under their names.
    """
    rows: dict[tuple[str, int], list[Config]] = defaultdict(list)
    for at in configs:
        for batch in at.batches:
            rows[f"{at.kernel} {at.weights}".strip(), batch].append(at)
    tables: dict[str, dict[str, dict[str, int]]] = defaultdict(dict)
    for (name, batch), own in sorted(rows.items()):
        nearest = min(own, key=lambda at: (max(at.batch, batch) / max(min(at.batch, batch), 1), at.cost))
        tables[name][str(batch)] = nearest.values
    return json.dumps(next(iter(tables.values())) if len(tables) == 1 else tables, indent=4) + "\n"


def _fastest(folder: Path, entry: Captured, kernel: str) -> Iterator[Config]:
    seed = task_of(folder, entry).seed or ""
    stored: Launches = json.loads((folder / LAUNCHES / f"{entry.name}.json").read_bytes())
    columns = ("shape", "status", "latency_us", "estimate", "source", "khash")
    rows = read_trace(run_folder(folder, entry), columns)[0].to_pylist()
    failed = {row["khash"] for row in rows if row["status"] in ("wrong", "crash", "rejected")}
    right = [row for row in rows if row["status"] == "ok" and row["khash"] not in failed]
    found: dict[str, Config] = {}
    batches = frozenset(_batch(stored, shape)[0] for shape in stored["calls"])
    for row in sorted(right, key=lambda row: row["latency_us"] or row["estimate"] or 0):
        if row["shape"] not in found and (values := _constants(entry, seed, row["source"])):
            cost = row["latency_us"] or row["estimate"] or 0
            found[row["shape"]] = Config(kernel, row["shape"], *_batch(stored, row["shape"]), batches, values, cost)
    return (found[shape] for shape in stored["calls"] if shape in found)


def _constants(entry: Captured, seed: str, source: str) -> dict[str, int] | None:
    """Its tiles and options. None unless its kernels are the seed's own, and it has no autotuner."""
    try:
        ours = launched(source)
    except NotApplicable:
        return None
    if len(ours) != 1 or ours[0].program.wrapper(ours[0].node, "autotune") or _code(source) != _code(seed):
        return None
    given = {name: int(text) for name, text in entry.serving["form"].items() if text.isdigit()}
    knobs = {site.name: site.value for site in sites(source) if site.name in (*given, *TRITON_DEFAULTS)}
    # A tile that the host depends on is a part of the config all the same. One that covers an axis is a size.
    covering = {site.name for site in sites(source) if site.covers}
    names = [name for name in given if name in (*knobs, *entry.serving["config"]) and name not in covering]
    launch = {at.arg: ours[0].program.constant(at.value) for at in ours[0].launches[0].call.keywords}
    values = {name: launch.get(name) or given[name] for name in names if name not in TRITON_DEFAULTS}
    return values | {name: launch.get(name) or usual for name, usual in TRITON_DEFAULTS.items()}


def _code(source: str) -> list[str]:
    functions = [at for at in ast.parse(source).body if isinstance(at, ast.FunctionDef) and at.decorator_list]
    return [ast.dump(part) for function in functions for part in (function.args, *function.body)]


def _batch(stored: Launches, shape: str) -> tuple[int, str]:
    """The fewest rows of the first tensor and the written ones: a routed input has a row for each expert of a token."""
    operands = stored["calls"][shape]["operands"]
    views = {at: view for at, view in enumerate(operands) if isinstance(view, dict) and view["shape"]}
    batched = [view for at, view in views.items() if at in (min(views), *stored["written"])]
    others = [tuple(view["shape"]) for view in views.values() if view not in batched and len(view["shape"]) > 2]
    return min((view["shape"][0] for view in batched), default=1), shape_name(max(others, default=()))
