"""Describes one launch as source and plain values, for a driver that never imports the program."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FrameType
from typing import Any

from harness.launches import hosts
from harness.launches.calls import Kernel, Meta, programs
from harness.launches.extraction import Extract, Obstacle
from harness.values.captured import Recorded, Sample, Source

_USUAL_WARPS = 4


@dataclass(frozen=True)
class Launch:
    launched: Any
    kernel: Kernel
    grid: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    frame: FrameType

    @cached_property
    def configs(self) -> list[Any]:
        """Those that its autotuner would try, with a usual number of warps first: one warp may spill for minutes."""
        if len(self.kernel.tuners) != 1:
            return []
        (tuner,) = self.kernel.tuners
        given = self.kernel.given(self.args, self.kwargs, None)
        tuner.nargs = dict(zip(self.kernel.names, self.args))  # noqa: B905
        try:
            keywords = {name: value for name, value in given.items() if name not in tuner.nargs}
            configs = list(tuner.prune_configs(keywords)) if len(tuner.configs) > 1 else tuner.configs
        finally:
            tuner.nargs = None
        return sorted(configs, key=lambda config: (config.num_warps < _USUAL_WARPS, config.num_warps))

    def meta(self, config: Any) -> Meta:
        return self.kernel.resolved(self.args, self.kwargs, config.all_kwargs() if config else {})

    @cached_property
    def tuned(self) -> list[str]:
        """The names that depend on the config, through a heuristic too."""
        first, *others = list(map(self.meta, self.configs)) or [{}]
        listed = [name for config in self.configs for name in config.kwargs]
        names = {name: None for meta in (first, *others) for name in meta}
        is_same = lambda a, b: a is b or (type(a) is type(b) and a == b) is True  # noqa: E731
        return [at for at in names if at in listed or not all(is_same(first.get(at), own.get(at)) for own in others)]

    @property
    def static(self) -> list[str]:
        return [name for name in self.kernel.names if name in self.kernel.constexprs or name in self.tuned]

    def require_takeable(self) -> None:
        if len(self.kernel.tuners) > 1:
            raise Obstacle("it has an autotuner inside another")
        if self.kernel.jit.pre_run_hooks or any(config.pre_hook for config in self.configs):
            raise Obstacle("a hook of the package's runs before each launch")
        if hosts.keeps_result(self.frame):
            raise Obstacle("the program keeps the compiled kernel that a launch returns")

    def pinned(self, config: Any) -> list[str]:
        """The constants on which the host depends, other than by dividing its grid by them."""
        others = hosts.extents(self.grid, self.meta(config), self.static)[1] if callable(self.grid) else []
        names = [self.kernel.name, *self._holder()[1:2]]
        is_read = self.configs and hosts.reads_config(self.frame, map(str, names))
        return sorted({*others, *(name for name in self.tuned if is_read and name in self.kernel.names)})

    def sample(self, name: str, config: Any, data: Recorded) -> Sample:
        kernel, meta, extract = self.kernel, self.meta(config), Extract(self.kernel.jit)
        form, parameters = kernel.split(meta, self.static)[0], list[str]()
        order = [*(at for at in kernel.names if at in meta), *sorted(meta.keys() - set(kernel.names))]
        arguments = {at: extract.argument(meta[at], form[at], at, parameters) for at in order}

        def spelt(values: Meta) -> dict[str, str]:
            return {key: extract.spelling(value, f"its argument {key}") for key, value in values.items()}

        configs = [spelt({at: own[at] for at in self.tuned if at in own}) for own in map(self.meta, self.configs)]
        keys = [key for tuner in kernel.tuners for key in tuner.keys if key in kernel.names]
        source = Source(name=kernel.name, identity=kernel.identity(), file=file_of(kernel), keys=keys)
        if holder := self._holder():
            source["holder"] = holder
        return Sample(
            id=name,
            kernel=source,
            called=extract.name,
            parameters=parameters,
            arguments=arguments,
            form=spelt({at: form[at] for at in order}),
            static=self.static,
            integers={at: value for at, value in meta.items() if type(value) is int},
            config=spelt(config.all_kwargs() if config else {}),
            configs=configs,
            grid=list(map(int, programs(self.grid, meta))),
            extents=hosts.extents(self.grid, meta, self.static)[0] if callable(self.grid) else None,
            pinned=self.pinned(config),
            text=extract.text,
            operands=data["operands"],
            storages=data["storages"],
        )

    def _holder(self) -> tuple[str, str, bool] | tuple[()]:
        for names in (self.kernel.jit.fn.__globals__, self.frame.f_globals):
            found = sorted((at for at, value in names.items() if value is self.launched), key=self.kernel.name.__ne__)
            if found and os.path.isfile(path := names.get("__file__") or "") and names["__name__"] in sys.modules:
                return os.path.realpath(path), found[0], bool(names.get("__package__"))
        return ()


def file_of(kernel: Kernel) -> str:
    path: str = kernel.jit.fn.__code__.co_filename
    return os.path.realpath(path) if os.path.isfile(path) else path
