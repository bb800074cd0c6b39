"""Gives a kernel's launches to the winners that were tested on such launches, and the others to the kernel itself."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import torch
import triton

from harness.launches.calls import Kernel, Meta, extent, programs

_said: set[str] = set()


class Variant:
    """The winners for one form of a launch. Their file ends in `_LAUNCH`, which describes that form."""

    def __init__(self, module: ModuleType) -> None:
        about = module._LAUNCH
        self.form, self.config, self.static = about["form"], about["config"], about["static"]
        self.fixed, self.axes, self.shared = about["fixed"], about["grid"], about["shared"]
        self.pick = about["pick"]
        # 1, 1.0 and True are equal, and compile differently.
        self.types = [(name, type(at)) for name, at in self.form.items() if type(at) in (bool, int, float)]

    def arguments(self, kernel: Kernel, grid: Any, meta: Meta) -> list[Any] | None:
        """Those for the file's `run`, if that would make this very launch."""
        form, operands = kernel.split(meta, self.static)
        if form != self.form or any(type(form[name]) is not kind for name, kind in self.types):
            return None
        for first, second, is_same in self.shared:
            if torch.compiler.is_compiling():
                if not (is_same and operands[first] is operands[second]):
                    return None
            elif (operands[first].data_ptr() == operands[second].data_ptr()) != is_same:
                return None
        operands += [meta[name] for name in self.fixed]
        if len(sizes := programs(grid, meta)) != len(self.axes):
            return None
        for axis, (tiles, is_whole) in enumerate(self.axes):
            rest = sizes[axis]
            for tile, name in tiles.items():
                size = meta[name] if name else extent(grid, meta, axis, tile)
                operands += [] if name else [size]
                count = (size + meta[tile] - 1) // meta[tile]
                if rest != count if is_whole and len(tiles) == 1 else rest % count:
                    return None
                rest = 1 if is_whole and len(tiles) == 1 else rest // count
            if not is_whole:
                operands.append(rest)
            elif rest != 1:
                return None
        return operands


class Server:
    def __init__(self, kernel: Kernel, modules: Sequence[ModuleType], served: Counter[str]) -> None:
        self.kernel, self.variants = kernel, list(map(Variant, modules))
        self._served = served
        self._configs = {variant: _as_config(kernel, variant.config) for variant in self.variants}

    def launch(self, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether a winner has made the launch. `torch.compile` can trace this."""
        for variant in self.variants:
            try:
                arguments = variant.arguments(self.kernel, grid, self.kernel.resolved(args, kwargs, variant.config))
            except Exception:  # A launch of a kind that was never tested.
                arguments = None
            if arguments is not None and (winner := variant.pick(*arguments)):
                winner(*arguments)
                if not torch.compiler.is_compiling():
                    self._served[self.kernel.name] += 1
                    for tuner in self.kernel.tuners:
                        tuner.best_config = self._configs[variant]
                return True
        return False


def objection(about: Mapping[str, Any], kernel: Kernel) -> str:
    """What has changed since these winners were tested, or nothing."""
    is_interpreted = triton.knobs.runtime.interpret or not torch.cuda.is_available()
    card = "cpu" if is_interpreted else torch.cuda.get_device_name()
    if about["identity"] != kernel.identity():
        return "its source differs from the one that was tuned"
    if about["triton"] != triton.__version__:
        return f"it was tuned for Triton {about['triton']}, and this is {triton.__version__}"
    return "" if about["card"] == card else f"it was tuned on {about['card']}, and this is {card}"


def step_aside(kernel: Kernel, why: str) -> None:
    if (line := f"khone: {kernel.name} runs untuned, since {why}.") not in _said:
        _said.add(line)
        print(line, file=sys.stderr)


def serve(launched: Any, *modules: ModuleType) -> None:
    """From now on, the winners in these files get their launches of this kernel."""
    original: Callable[..., Any] = launched.run
    servers: list[Server] = []

    def run(*args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not (warmup or torch.compiler.is_compiling()):
            # Its helpers may be defined after it, and asking for the card starts CUDA.
            if not servers:
                kernel = Kernel(launched)
                objections = {module: objection(module._LAUNCH, kernel) for module in modules}
                if all(objections.values()):
                    step_aside(kernel, objections[modules[0]])
                servers.append(Server(kernel, [module for module in modules if not objections[module]], Counter()))
            if servers[0].launch(grid, args, kwargs):
                return None
        return original(*args, grid=grid, warmup=warmup, **kwargs)

    launched.run = run


def _as_config(kernel: Kernel, config: Mapping[str, Any]) -> Any:
    own = {name: value for name, value in config.items() if name in kernel.names}
    return triton.Config(own, **{name: value for name, value in config.items() if name not in own})
