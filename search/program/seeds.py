"""Turns a variant into a task: a seed whose `run` makes the launch, and the recorded arguments for that `run`."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness.values.captured import Launches, Operand, Recorded, Sample, Storage
from harness.values.verdict import shape_name
from search.ir.errors import NotApplicable
from search.program.grids import Axis, axes_of
from search.program.uses import Uses, uses_of
from search.program.variants import Variant
from search.rewrite.lines import with_long_lines_broken
from search.source.scopes import parse

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_BENCHMARK = '''def _benchmark(call, quantiles):
    """A fifth as long as Triton's own. The interpreter has nothing to time, and takes the first config."""
    if triton.knobs.runtime.interpret:
        return [1.0] * len(quantiles)
    return triton.runtime.driver.active.get_benchmarker()(call, warmup=5, rep=20, quantiles=quantiles)

'''
_SCRATCH = """_ALLOCATOR = triton.runtime._allocation._allocator


def _scratch(size, alignment, stream):
    return torch.empty(size, dtype=torch.int8, device="cuda")
"""


@dataclass(frozen=True)
class Planted:
    seed: str
    launches: Launches
    serving: dict[str, Any]
    """What a server needs to turn a live launch into the arguments of `run`."""
    dtype: str


def planted(variant: Variant) -> Planted:
    """It raises `NotApplicable` for a kernel that cannot be a task."""
    return _Planter(variant).planted()


class _Planter:
    def __init__(self, variant: Variant) -> None:
        self._variant, self._first = variant, variant.first
        first, samples = self._first, variant.samples
        self._owners = {
            node.id: name
            for name, text in first["arguments"].items()
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.Name) and node.id in first["parameters"]
        }
        """The kernel's parameter that each operand is, or is a part of."""
        self._tensors = {at: name for at, name in enumerate(first["parameters"]) if _is_tensor(first["operands"][at])}
        self._uses: Uses = uses_of(first["text"], first["called"], [self._owners[at] for at in self._tensors.values()])
        pinned = {name for sample in samples for name in sample["pinned"]}
        self._configs = _shared_configs(samples, pinned)
        tuned = {name for config in first["configs"] for name in config} - pinned
        sizes = [name for name in first["static"] if type(_value(first["arguments"].get(name))) is int]
        free = [name for name in sizes if name in tuned or name not in pinned | self._uses.tied]
        divisors = {name for sample in samples for axis in sample["extents"] or () for name in axis}
        tiles = [name for name in free if name in self._uses.tiles | divisors | tuned]
        self._axes = axes_of(samples, tiles, self._uses.by_program - tuned)
        followed = {tile for axis in self._axes for tile in axis.tiles}
        stuck = self._uses.by_program - followed - tuned
        self._fixed = [name for name in sizes if name not in free or name in stuck]
        """The constants that stay the program's to give, so that they are no knobs."""

    def planted(self) -> Planted:
        first, uses = self._first, self._uses
        if uses.has_addresses:
            raise NotApplicable("it makes pointers of integers, which mean nothing in another process")
        if not self._tensors:
            raise NotApplicable("it is given no tensor")
        read, written = (self._positions(names) for names in (uses.read, uses.written))
        named = zip(self._variant.shapes, self._variant.samples, strict=True)
        calls = {shape_name(shape): self._recorded(sample, read, written) for shape, sample in named}
        views = {at: view for at in self._tensors if isinstance(view := first["operands"][at], dict)}
        shared = [
            (a, b, views[a]["offset"] == views[b]["offset"])
            for a in views
            for b in views
            if a < b and views[a]["storage"] == views[b]["storage"] and {a, b} & {*self._changing()}
        ]
        serving: dict[str, Any] = {"form": first["form"], "config": first["config"], "static": first["static"]}
        serving |= {
            "fixed": self._fixed,
            "grid": [(axis.tiles, axis.is_whole) for axis in self._axes],
            "shared": shared,
        }
        floats = {view["dtype"] for view in views.values()} & {"bfloat16", "float16", "float32", "float64"}
        launches = Launches(calls=calls, read=read, written=written)
        return Planted(self._seed(), launches, serving, min(floats, default="float32"))

    def _positions(self, names: frozenset[str]) -> list[int]:
        return [at for at, name in self._tensors.items() if self._owners[name] in names]

    def _changing(self) -> list[int]:
        return self._positions(self._uses.written) if self._uses.is_clear else list(self._tensors)

    def _recorded(self, sample: Sample, read: Sequence[int], written: Sequence[int]) -> Recorded:
        def storages(positions: Sequence[int]) -> set[int]:
            return {view["storage"] for at in positions if isinstance(view := sample["operands"][at], dict)}

        blank = storages(written) - storages(read)
        kept = [
            Storage(**{**own, "data": "" if at in blank else own["data"]}) for at, own in enumerate(sample["storages"])
        ]  # type: ignore[typeddict-item]
        fixed = [sample["integers"][name] for name in self._fixed]
        return {"operands": [*sample["operands"], *fixed, *self._grid_values(sample)], "storages": kept}

    def _grid_values(self, sample: Sample) -> Iterator[int]:
        for number, axis in enumerate(self._axes):
            rest = sample["grid"][number]
            for tile, name in axis.tiles.items():
                size = sample["integers"][name] if name else (sample["extents"] or [])[number].get(tile, 1)
                yield from [size] * (not name)
                rest //= -(-size // sample["integers"][tile])
            yield from [rest] * (not axis.is_whole)

    def _seed(self) -> str:
        first, tuned = self._first, {name for config in self._configs for name in config}
        parameters = [*first["parameters"], *self._fixed]
        tiles = [tile for axis in self._axes for tile in axis.tiles if tile not in tuned]
        body = [f"{tile} = {first['arguments'][tile]}" for tile in dict.fromkeys(tiles)]
        arguments = {name: name if name in (*self._fixed, *tiles) else at for name, at in first["arguments"].items()}
        counts = [self._count(number, axis, arguments, tuned, parameters) for number, axis in enumerate(self._axes)]
        grid = f"({', '.join(counts)}{',' * (len(counts) == 1)})"
        name = _unused("grid", [*parameters, first["called"]])
        body.append(f"{name} = {'lambda meta: ' * ('meta[' in grid)}{grid}")
        passed, is_positional = list[str](), True
        order = [at.arg for at in self._definition().args.args]
        for key, text in ((key, text) for key, text in arguments.items() if key not in tuned):
            is_positional &= key not in first["static"] and order[len(passed) :][:1] == [key]
            passed.append(text if is_positional else f"{key}={text}")
        launch, text = [f"{first['called']}[{name}]({', '.join(passed)})"], self._with_autotuner(first["text"])
        if "make_tensor_descriptor" in text:
            text += f"\n\n{_SCRATCH}"
            launch = ["before = _ALLOCATOR.set(_scratch)", "try:", f"    {launch[0]}", "finally:"]
            launch.append("    _ALLOCATOR.reset(before)")
        lines = "".join(f"    {line}\n" for line in (*body, *launch))
        return with_long_lines_broken(f"{text}\n\ndef run({', '.join(parameters)}):\n{lines}", text)

    def _count(self, number: int, axis: Axis, arguments: dict[str, str], tuned: set[str], parameters: list[str]) -> str:
        """The parameters that it needs are added."""

        def parameter(name: str) -> str:
            parameters.append(_unused(name, parameters))
            return parameters[-1]

        factors = []
        for tile, name in axis.tiles.items():
            size = arguments[name] if name else parameter(f"size_over_{tile}")
            factors.append(f"triton.cdiv({size}, " + (f'meta["{tile}"])' if tile in tuned else f"{tile})"))
        return " * ".join([*factors, *(() if axis.is_whole else [parameter(f"programs_{number}")])]) or "1"

    def _definition(self) -> ast.FunctionDef:
        functions = (at for at in parse(self._first["text"]).body if isinstance(at, ast.FunctionDef))
        return next(at for at in functions if at.name == self._first["called"])

    def _with_autotuner(self, text: str) -> str:
        if not self._configs:
            return text
        own = [at.arg for at in self._definition().args.args]
        # Its benchmark runs the kernel many times, which must not show in what the kernel reads again.
        storages = {self._storage(at) for at in self._changing()} & set(
            map(self._storage, self._positions(self._uses.read))
        )
        restored = [name for at, name in self._tensors.items() if self._storage(at) in storages and name in own]
        lines = [
            _BENCHMARK,
            "@triton.autotune(",
            "    configs=[",
            *(f"        {config_source(config, own)}," for config in self._configs),
            "    ],",
            f"    key={self._first['kernel']['keys']!r},",
            *[f"    restore_value={restored!r},"] * bool(restored),
            "    do_bench=_benchmark,",
            ")\n",
        ]
        above = text.splitlines(keepends=True)
        at = self._definition().decorator_list[0].lineno - 1
        return "".join([*above[:at], "\n".join(lines), *above[at:]])

    def _storage(self, position: int) -> int:
        view = self._first["operands"][position]
        assert isinstance(view, dict)
        return view["storage"]


def config_source(config: dict[str, str], parameters: Sequence[str]) -> str:
    own = ", ".join(f'"{name}": {text}' for name, text in config.items() if name in parameters or name not in _OPTIONS)
    options = [f"{name}={config[name]}" for name in _OPTIONS if name in config and name not in parameters]
    return f"triton.Config({', '.join([f'{{{own}}}', *options])})"


def _shared_configs(samples: Sequence[Sample], pinned: set[str]) -> list[dict[str, str]]:
    """Those that the autotuner would try on every launch, with the one that ran first. None if there is only that."""
    arguments = samples[0]["arguments"]
    configs = [at for at in samples[0]["configs"] if all(at in sample["configs"] for sample in samples)]
    configs = [at for at in configs if all(at.get(name) == arguments[name] for name in pinned & at.keys())]
    configs.sort(key=lambda config: any(arguments.get(name) != text for name, text in config.items()))
    # An autotuner sets every option, so one that all its configs share is theirs too.
    options = {name: text for name, text in samples[0]["config"].items() if name in _OPTIONS}
    whole = [{name: text for name, text in (options | config).items() if name not in pinned} for config in configs]
    unique = list({tuple(config.items()): config for config in whole}.values())
    return unique if len(unique) > 1 else []


def _is_tensor(operand: Operand) -> bool:
    return isinstance(operand, dict)


def _value(text: str | None) -> object:
    return int(text) if text and text.isdigit() else None


def _unused(name: str, taken: Sequence[str]) -> str:
    return name if name not in taken else _unused(f"{name}_", taken)
