"""What khone reads and taps behind Triton's public API. CI tests it on the oldest release and on a new one."""

import itertools
import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia
from triton.compiler import compiler
from triton.compiler.errors import CompilationError
from triton.runtime import _allocation, cache, driver
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from harness.hooks import repairs
from harness.values.card import Card, memory_rate
from harness.values.precision import Precision, precisions_in
from harness.values.verdict import Status

_MAX_GRID = (2**31 - 1, 65_535, 65_535)
# Triton takes 125 ms for each config at each size, and a network has dozens of sizes. This is up to 100 samples.
_AUTOTUNING_MS = {"warmup": 2, "rep": 10}


@dataclass(frozen=True)
class Compiled:
    """A launch that was compiled and not run."""

    cubin: bytes
    ptx: str
    ttir: str
    grid: tuple[int, ...]
    num_warps: int
    shared_bytes: int
    options: tuple[object, ...]
    """Launch settings that the binary does not show."""
    arguments: tuple[object, ...]
    """Those passed at run time; the constants are in the binary."""
    is_tuning: bool
    """Made by an autotuner's benchmark, not for the result."""
    name: str
    constants: dict[str, int]
    callers: tuple[tuple[str, int], ...]
    """The file and line of each frame that led to it, innermost first."""
    tensor_columns: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    """The integers among the `arguments`, by name."""


@dataclass(frozen=True)
class Traced:
    """A launch that was neither compiled nor run."""

    name: str
    variant: str
    """All that Triton compiles again for."""
    grid: tuple[int, ...]
    arguments: dict[str, object]
    constants: tuple[str, ...]


class LaunchFailure(Exception):
    """Wraps what went wrong inside Triton, as opposed to in the candidate's host code."""

    def __init__(self, status: Status) -> None:
        self.status = status


class Tap:
    """Where launches are observed. Each worker installs `tap_compiler`, `tap_gpu` or `tap_interpreter`."""

    def __init__(self) -> None:
        self.on_launch: Callable[[str, int], None] | None = None
        """Called with the kernel's name and its stream, just before it runs."""
        self.on_grid: Callable[[tuple[int, ...]], None] | None = None
        """On a GPU: called with each launch's numbers of programs."""
        self.around_launch: Callable[[], None] | None = None
        """On a GPU: called just before and just after each launch."""
        self.enclose: Callable[[list[Any]], AbstractContextManager[None]] | None = None
        """Given a launch's arguments. The launch happens inside what it returns."""
        self.on_compiled: Callable[[Compiled], None] | None = None
        self.on_traced: Callable[[Traced], None] | None = None
        """In a compile worker: while it is set, launches are reported and not compiled."""
        self.only: frozenset[str] | None = None
        """In a compile worker: while it is set, kernels of other names are skipped."""
        self.on_precision: Callable[[Precision], None] | None = None
        """Told of each precision below float32's that a launch computes with."""
        self.suppress = False
        self.is_tuning = False


TAP = Tap()


def preload() -> None:
    repairs.repair_if_interpreting()
    if not triton.knobs.runtime.interpret:
        # Hash Triton's own files and ask ptxas for its version; both are part of every cache key.
        cache.triton_key()
        compiler.make_backend(GPUTarget("cuda", 90, 32)).hash()


def device_card() -> Card:
    index = torch.cuda.current_device()
    ours, theirs = torch.cuda.get_device_properties(index), driver.active.utils.get_device_properties(index)
    capability = ours.major * 10 + ours.minor
    return Card(
        name=ours.name,
        capability=capability,
        sms=ours.multi_processor_count,
        shared_bytes=theirs["max_shared_mem"],
        threads_per_sm=ours.max_threads_per_multi_processor,
        l2_bytes=ours.L2_cache_size,
        memory_bytes=ours.total_memory,
        bytes_per_s=memory_rate(capability, theirs["mem_clock_rate"], theirs["mem_bus_width"], ours.is_integrated > 0),
        clock_hz=theirs["sm_clock_rate"] * 1e3,
    )


def get_allocator() -> object:
    return _allocation._allocator.get()


def hooks() -> tuple[object, ...]:
    """Triton's settings and callbacks, in a form that compares equal until one of them is changed."""
    groups = [group for group in vars(triton.knobs).values() if isinstance(group, triton.knobs.base_knobs)]
    chains = [triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook]
    return (*(dict(vars(group)) for group in groups), *(list(getattr(chain, "calls", [chain])) for chain in chains))


def stand_in_for(card: Card, part: tuple[int, int] = (0, 1)) -> None:
    """Let Triton compile for a card in a process that has no GPU. An autotuner tries one `part` of so many."""
    turns = itertools.count()

    def benchmark(call: Callable[[], None], **_: object) -> list[float]:
        if next(turns) % part[1] != part[0]:
            return [math.inf] * 3
        TAP.is_tuning = True
        try:
            call()
        finally:
            TAP.is_tuning = False
        return [1.0, 1.0, 1.0]

    properties = {"max_shared_mem": card.shared_bytes, "multiprocessor_count": card.sms}
    properties |= {"max_num_regs": 65_536, "warpSize": 32}
    stand_in = SimpleNamespace(
        card=card,
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_current_target=lambda: GPUTarget("cuda", card.capability, 32),
        get_active_torch_device=lambda: torch.device("cuda", 0),
        get_benchmarker=lambda: benchmark,
        utils=SimpleNamespace(get_device_properties=lambda device: properties, unload_module=lambda module: None),
    )
    driver.set_active(stand_in)


def tap_compiler(build_launchers: Callable[[], bool]) -> None:
    """Make every launch compile into the cache and report itself instead of running."""
    original = JITFunction.run

    def run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if TAP.on_traced and not warmup:
            return None if TAP.is_tuning else TAP.on_traced(_traced(self, grid, args, kwargs))
        if TAP.only is not None and self.fn.__name__ not in TAP.only:
            return None
        try:
            kernel = original(self, *args, grid=grid, warmup=True, **kwargs)
        except Exception as error:
            if TAP.is_tuning:
                raise  # The autotuner skips a config by the type of its error.
            raise LaunchFailure(_compile_status(error)) from error
        if warmup:
            return kernel
        bound = self.device_caches[0][-1](*args, **kwargs)[0]
        compiled = _describe(kernel, grid(bound) if callable(grid) else grid, bound)
        # Before 3.7 each signature needs a launcher built by the C compiler, which would stall the GPU worker.
        if build_launchers() and hasattr(nvidia, "make_launcher"):
            with suppress(Exception):
                nvidia.CudaLauncher(kernel.src, kernel.metadata)
        if TAP.on_compiled:
            TAP.on_compiled(compiled)
        return kernel

    JITFunction.run = run


def _traced(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
    bound, specialization, options = kernel.device_caches[0][-1](*args, **kwargs)
    variant = ascii((kernel.src, specialization, sorted(options.items())))
    constants = tuple(parameter.name for parameter in kernel.params if parameter.is_constexpr)
    sizes = tuple(map(int, grid(bound) if callable(grid) else grid))
    return Traced(kernel.fn.__name__, variant, sizes, dict(bound), constants)


def _describe(kernel: Any, grid: Any, bound: dict[str, Any]) -> Compiled:
    metadata, sizes = kernel.metadata, (*map(int, grid), 1, 1)[:3]
    needs = [("shared memory", metadata.shared, driver.active.card.shared_bytes)]
    needs += [("tensor memory", metadata.tmem_size or 0, driver.active.card.tensor_columns)]
    needs += [("threads", metadata.num_warps * 32, 1024)]
    needs += [(f"programs on grid axis {axis}", sizes[axis], _MAX_GRID[axis]) for axis in range(3)]
    for what, needed, limit in needs:
        if needed > limit:
            error = OutOfResources(needed, limit, what)
            if TAP.is_tuning:
                raise error
            raise LaunchFailure(Status.OUT_OF_RESOURCES) from error
    options = ("num_ctas", "launch_cooperative_grid", "launch_pdl", "global_scratch_size", "tensordesc_meta")
    constants = {parameter.name for parameter in kernel.src.fn.params if parameter.is_constexpr}
    return Compiled(
        cubin=kernel.asm["cubin"],
        ptx=kernel.asm["ptx"],
        ttir=_first_ir(kernel),
        grid=sizes,
        num_warps=metadata.num_warps,
        shared_bytes=metadata.shared,
        options=tuple(getattr(metadata, option, None) for option in options),
        arguments=tuple(value for name, value in bound.items() if kernel.src.signature.get(name) != "constexpr"),
        is_tuning=TAP.is_tuning,
        name=metadata.name,
        constants={name: value for name, value in bound.items() if name in constants and type(value) is int}
        | {"num_warps": metadata.num_warps, "num_stages": metadata.num_stages},
        callers=tuple((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())),
        tensor_columns=metadata.tmem_size or 0,
        sizes={name: value for name, value in bound.items() if name not in constants and type(value) is int},
    )


def _first_ir(kernel: Any) -> str:
    """Gluon starts one level below Triton."""
    return str(kernel.asm["ttir" if "ttir" in kernel.asm else "ttgir"])


def tap_gpu() -> None:
    """Observe real launches, and keep compile errors apart from faults at run time."""
    original, compile_kernel = JITFunction.run, JITFunction._do_compile

    def run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if TAP.enclose and not warmup:
            with TAP.enclose([*args, *kwargs.values()]):
                return original(self, *args, grid=grid, warmup=TAP.suppress, **kwargs)
        grid = partial(_reported, grid, TAP.on_grid) if TAP.on_grid else grid
        kernel = original(self, *args, grid=grid, warmup=warmup or TAP.suppress, **kwargs)
        if TAP.around_launch and not warmup:
            TAP.around_launch()
        if TAP.on_precision and kernel:
            for precision in precisions_in(_first_ir(kernel)):
                TAP.on_precision(precision)
        return kernel

    def mark_errors(*args: Any, **kwargs: Any) -> Any:
        try:
            return compile_kernel(*args, **kwargs)
        except Exception as error:
            error.add_note(_COMPILING)
            raise

    def entered(metadata: Any) -> None:
        if TAP.on_launch:
            TAP.on_launch(metadata.data["name"], metadata.data["stream"])
        if TAP.around_launch:
            TAP.around_launch()

    JITFunction.run, JITFunction._do_compile = run, mark_errors
    triton.knobs.runtime.launch_enter_hook.add(entered)
    nvidia.CudaDriver.get_benchmarker = lambda _: partial(triton.testing.do_bench, **_AUTOTUNING_MS)
    if hasattr(nvidia, "make_launcher"):
        _share_launchers()


def _reported(grid: Any, report: Callable[[tuple[int, ...]], None], arguments: dict[str, Any]) -> tuple[int, ...]:
    report(sizes := tuple(grid(arguments) if callable(grid) else grid))
    return sizes


def _share_launchers() -> None:
    """Before 3.7 each kernel finds its launcher on disk and loads it again, though most have the same one."""
    original, loaded = nvidia.compile_module_from_src, {}

    def load(src: str, name: str, **options: Any) -> Any:
        if (src, name) not in loaded:
            loaded[src, name] = original(src, name, **options)
        return loaded[src, name]

    nvidia.compile_module_from_src = load


_COMPILING = "raised while compiling"


def _compile_status(error: BaseException) -> Status:
    # An error quotes the source, so a static assertion's words count only at the start of a line.
    too_big = re.search(
        r"(?m)^does not fit: |maximum tensor numel|[Ii]nsufficient registers|uses too much shared", _words_of(error)
    )
    return Status.OUT_OF_RESOURCES if too_big or isinstance(error, MemoryError) else Status.COMPILE_ERROR


def _words_of(error: BaseException) -> str:
    return "\n".join(map(str, causes(error)))


def status_of(error: BaseException) -> Status | None:
    """The status for an error that came out of Triton; None for any other."""
    if isinstance(error, LaunchFailure):
        return error.status
    if isinstance(error, OutOfResources):
        return Status.OUT_OF_RESOURCES
    if isinstance(error, CompilationError) or _COMPILING in getattr(error, "__notes__", ()):
        return _compile_status(error)
    return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__


def kernel_line(error: BaseException, source: str) -> int | None:
    """The line of the file that a compile error points to. Triton counts from the kernel's `def`."""
    lines = [line.strip() for line in source.split("\n")]
    for cause in reversed(list(causes(error))):
        if isinstance(cause, CompilationError) and cause.src and hasattr(cause.node, "lineno"):
            kernel = [line.strip() for line in cause.src.rstrip().split("\n")]
            for start in range(len(lines)):
                if lines[start : start + len(kernel)] == kernel:
                    return start + int(cause.node.lineno)
    return None


def message_of(error: BaseException) -> str:
    """The innermost message, without the excerpt of source that Triton puts before it."""
    cause = list(causes(error))[-1]
    if isinstance(cause, CompilationError):
        return str(cause.error_message or type(cause).__name__)
    return f"{type(cause).__name__}: {cause}".rstrip(": ")
