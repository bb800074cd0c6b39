"""The things that can be timed on a shape: a candidate, torch eager, and the card's ceiling."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from harness.candidate.layouts import pack_layouts
from harness.candidate.module import Candidate
from harness.candidate.ranks import RANKS
from harness.candidate.settings import Settings
from harness.check.adapter import bytes_in
from harness.check.call import checked_call, require_same_launches
from harness.check.memory import Arguments, Inputs, poison
from harness.check.oracle import Case
from harness.check.problem import Problem
from harness.hooks.internals import TAP
from harness.task import UNITS
from harness.timing.fixture import Fixture
from harness.timing.operators import OperatorClock
from harness.timing.replay import Replay
from harness.timing.stopwatch import Stopwatch
from harness.values.card import Card
from harness.values.leniency import INPLACE
from harness.values.precision import Precision
from harness.values.verdict import Figures, Refusal, Shape, Status, shape_name

_LONE_CALLS = 3
_FRESH_TRIES = 6
_FRESH_MARGIN = 1.15
_FRESH_MARGIN_US = 5
_OVERRUN_TRIES = 20
_OVERRUN_MARGIN_US = 10
# After a network's hundreds of launches, `synchronize` alone takes 55 µs. After a short call, that is escaped work.
_HOSTS_SHARE = 0.05
_PROFILE_HEAD_START = 4
_MATMUL_SIDE = 4096
_FIRST_WITH_FLOAT8 = (8, 9)
_COPY_BYTES_AT_MOST = 4 << 30
# Binary digits of a copy's size that are kept, which changes it by under 0.1%.
_COPY_DIGITS = 11


class Contestant:
    def __init__(self, fixture: Fixture, stopwatch: Stopwatch) -> None:
        self.fixture, self.stopwatch = fixture, stopwatch
        self.problem, self.shape = fixture.cases[0].problem, fixture.cases[0].shape
        self.work = self.problem.work[self.shape]
        self.samples: list[float] = []
        self.lone: list[float] = []
        """The times of single calls with a cold L2. They are the samples too, unless a graph is replayed."""
        self._replay: Replay | None = None

    def sample(self) -> None:
        if not self._replay or len(self.lone) < _LONE_CALLS:
            self.sample_lone()
        if not self.samples and is_replayed(
            self.stopwatch.card, self.problem, self.shape, self.fixture.cases[0].inputs
        ):
            # A first call may load a library. A graph sized by it would hold too few calls to hide its own launch.
            self.sample_lone()
            self._replay = self._record(min(self.lone))
        self.samples.append(self._replay.time() if self._replay else self.lone[-1])

    def sample_lone(self) -> None:
        """Time one more call, on other data than the last."""
        self.lone.append(self._time(self.fixture.cases[(1 + len(self.lone)) % 2]))

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float | None:
        if len(self.samples) < 2:
            return None
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / self.median

    def figures(self) -> Figures:
        throughput = self.work / (self.median * 1e-6) / UNITS[self.problem.task.metric]
        return Figures(self.shape, self.median, throughput, self.spread, len(self.samples))

    def _measure(self, case: Case, call: Callable[[Inputs], Any]) -> tuple[Inputs, Any, float]:
        return self.stopwatch.time(lambda: self.fixture.buffers.load(case.inputs, place=len(self.lone)), call)

    def _time(self, case: Case) -> float:
        raise NotImplementedError

    def _record(self, alone_us: float) -> Replay | None:
        raise NotImplementedError


class Entrant(Contestant):
    """A candidate. Every timed call has its output checked."""

    def __init__(self, fixture: Fixture, stopwatch: Stopwatch, candidate: Candidate) -> None:
        super().__init__(fixture, stopwatch)
        self.candidate = candidate
        self._overrun_us = math.inf
        self._kernels: set[str] = set()

    def check(self, case: Case) -> None:
        call = checked_call(self.candidate, case, self.fixture.buffers)
        call.watch.require_triton(call.arguments, call.returned, case.where, self.problem.task.may_mix)
        self._kernels = set(call.watch.launches)
        poison(call.returned, spare=call.arguments)

    def require_possible(self, card: Card) -> None:
        if adapter := self.problem.adapter:
            # Algebra may spare a solution most of its reference's work, but not the writing of its result.
            # A kernel that works in place need write only what it changes.
            written = 0 if adapter.inplace else adapter.costs[self.shape].written
            fastest_s = (written - card.l2_bytes) / card.bytes_per_s
        elif self.problem.task.published:
            # Its work counts all of each input, of which a paged cache is read in part.
            fastest_s = 0
        elif self.problem.task.metric == "GB/s":
            # The last of the output can still be in L2 when the clock stops.
            fastest_s = (self.work - card.l2_bytes) / card.bytes_per_s
        else:
            # A narrower type multiplies the rate, and so can an algorithm that skips work.
            fastest_s = self.work / card.most_flops_per_s
        if self._lone_us < 1e6 * fastest_s:
            raise Refusal(
                Status.REJECTED,
                f"{self.fixture.cases[0].where}: it read {self._lone_us:.1f} µs, but this card physically needs"
                f" {1e6 * fastest_s:.1f} µs; work escaped the timer, or the task's canonical_work is overstated",
            )

    def require_no_overrun(self) -> None:
        """Work on any stream, however it was queued, shows as a GPU that is still busy after the clock has stopped."""
        limit, honest = 2 * self.stopwatch.usual_overrun_us + _OVERRUN_MARGIN_US, []
        # A busy host adds to a reading and never takes from one, so the least of several is the true figure.
        for _ in range(_OVERRUN_TRIES):
            if self._overrun_us <= limit:
                return
            self.sample_lone()
            honest.append(self.stopwatch.honest_overrun_us(self._lone_us, calls=1))
        # Since the stopwatch was made, the host may have slowed, or another process may have come to share the card.
        if self._overrun_us <= 2 * statistics.median(honest) + _OVERRUN_MARGIN_US:
            return
        settled = (self._settled_overrun_us() + _OVERRUN_MARGIN_US for _ in range(_LONE_CALLS))
        if self._overrun_us <= _HOSTS_SHARE * self._lone_us and self._overrun_us <= min(settled):
            return
        reason = f"work on a side stream ran for {self._overrun_us:.0f} µs after the call's own stream had finished"
        raise Refusal(Status.REJECTED, f"{self.fixture.cases[0].where}: {reason}; join it with `wait_stream`")

    def profile(self) -> Figures:
        """Its figures, with each kernel's time from one more call that has an event on either side of each launch."""
        if len(self._kernels) < 2 and not self.problem.task.may_mix:
            return self.figures()
        marks: list[torch.cuda.Event] = []

        def mark() -> None:
            marks.append(torch.cuda.Event(enable_timing=True))
            marks[-1].record()

        if self._replay:
            # In a graph no kernel waits for the host, so the host gets far enough ahead here too.
            torch.cuda._sleep(int(_PROFILE_HEAD_START * 1e-6 * self._lone_us * self.stopwatch.card.clock_hz))
        TAP.around_launch = mark
        try:
            whole_us = self._time(self.fixture.cases[0])
        finally:
            TAP.around_launch = None
        times: dict[str, float] = defaultdict(float)
        for kernel, start, end in zip(self.stopwatch.launches, marks[::2], marks[1::2], strict=False):
            times[kernel] += 1e3 * start.elapsed_time(end)
        share = min(1.0, sum(times.values()) / whole_us) if self.problem.task.may_mix else None
        return replace(self.figures(), triton_share=share, kernel_us=tuple(times.items()), torch_us=self._torch_us())

    def _torch_us(self) -> tuple[tuple[str, float], ...]:
        case, clock = self.fixture.cases[0], OperatorClock()

        def call(arguments: Inputs) -> object:
            with clock:
                return self.candidate.function(*arguments)

        with self.candidate.running(f"being profiled on {case.where}"):
            arguments, returned, _ = self._measure(case, call)
        poison(returned, spare=arguments)
        return clock.times_us()

    def require_same_speed_on_fresh_data(self) -> None:
        """The two sets of timed inputs repeat, so a cache keyed on content would hit on them."""
        for _ in range(_FRESH_TRIES):
            if (fresh := self._time_unseen()) <= _FRESH_MARGIN * self._lone_us + _FRESH_MARGIN_US:
                return
            # It takes two, since the new data may have pushed the seen out of a small cache.
            if fresh <= _FRESH_MARGIN * min(self._time_seen() for _ in range(2)):
                return
        reason = f"it takes {fresh:.1f} µs on new data and {self._lone_us:.1f} µs on data it has seen"
        raise Refusal(Status.REJECTED, f"{self.fixture.cases[0].where}: {reason}; results may not be cached")

    @property
    def _lone_us(self) -> float:
        return statistics.median(self.lone)

    def _record(self, alone_us: float) -> Replay | None:
        """The graph must launch what a lone call does, and get the answer for data that it was not recorded on."""
        candidate, (first, second), usual = self.candidate, self.fixture.cases, self.stopwatch.launches
        buffers = self.fixture.graph_buffers
        arguments = buffers.load(first.inputs)
        with candidate.running(f"being replayed on {first.where}"):
            replay = self.stopwatch.recorder.record(candidate.function, arguments, alone_us)
            if not replay or replay.launches != usual * replay.calls:
                return None
            case = second if pack_layouts(first.inputs) == pack_layouts(second.inputs) else first
            buffers.load(case.inputs)
            poison(replay.returned, spare=arguments)
            replay.time()
        buffers.verify(f"{case.where}, in a CUDA graph")
        # Work done in place piles up over the calls, so there only the lone calls are checked.
        is_checked = not (self.problem.inplace or INPLACE in self.problem.leniency.waived)
        return None if is_checked and case.mismatch(replay.returned, arguments) else replay

    def _settled_overrun_us(self) -> float:
        """What the host alone adds after this very call, once any work that escaped has had time to end.

        That is more after hundreds of launches than after one. Waiting by `synchronize` would pay for it too early.
        """
        case, began = self.fixture.cases[0], time.perf_counter()
        self.sample_lone()
        wait_s = 2 * (time.perf_counter() - began)

        def call(arguments: Inputs) -> object:
            returned, end = self.candidate.function(*arguments), time.perf_counter() + wait_s
            while time.perf_counter() < end:  # A core that has slept is slow to answer.
                pass
            return returned

        with self.candidate.running(f"being timed on {case.where}"):
            arguments, returned, _ = self._measure(case, call)
        poison(returned, spare=arguments)
        return self.stopwatch.overrun_us

    def _time_seen(self) -> float:
        """Just after new data was made, as for an unseen call. On a busy host or card that alone slows the next one."""
        self.fixture.unseen_case()
        return self._time(self.fixture.cases[1])

    def _time_unseen(self) -> float:
        """A slow host or a shared card can hide a cache's gain in time, but not the programs that it saves."""
        usual, case = self.stopwatch.launches_with_grids, self.fixture.unseen_case()
        latency = self._time(case)
        if RANKS.any((launches := self.stopwatch.launches_with_grids) != usual):
            # The data may honestly decide what is launched.
            self._time(case)
            require_same_launches(launches, self.stopwatch.launches_with_grids, case)
        return latency

    def _time(self, case: Case) -> float:
        candidate, buffers = self.candidate, self.fixture.buffers

        def call(arguments: tuple[object, ...]) -> object:
            returned = candidate.function(*arguments)
            candidate.require_no_threads()
            return returned

        with candidate.running(f"being timed on {case.where}"):
            arguments, returned, latency = self._measure(case, call)
        self._overrun_us = min(self._overrun_us, self.stopwatch.overrun_us)
        if problem := case.mismatch(returned, arguments):
            raise Refusal(Status.WRONG, f"{case.where}, in a timed call: {problem}")
        if not self.stopwatch.launches:
            raise Refusal(Status.REJECTED, f"{case.where}: a timed call launched no Triton kernel")
        if len(self.lone) == 1:
            buffers.verify(f"{case.where}, in a timed call")
            case.require_unchanged(arguments, f"{case.where}, in a timed call")
        # The allocator hands this memory to the next call, which must write it again.
        poison(returned, spare=arguments)
        return latency


class Eager(Contestant):
    """The task's reference, in the task's dtype and under torch's defaults."""

    def _time(self, case: Case) -> float:
        with self.problem.running(f"timing the reference on {case.where}"), Settings(on_gpu=True):
            arguments, returned, latency = self._measure(case, self.problem.reference)
        poison(returned, spare=arguments)
        return latency

    def _record(self, alone_us: float) -> Replay | None:
        case = self.fixture.cases[0]
        with self.problem.running(f"replaying the reference on {case.where}"), Settings(on_gpu=True):
            return self.stopwatch.recorder.record(
                lambda *inputs: self.problem.reference(inputs), self.fixture.graph_buffers.load(case.inputs), alone_us
            )


class Ceiling(Contestant):
    """`copy_` of as many bytes as the task moves, or a large cuBLAS product at the precision that the seed runs at.

    Where the bytes go to other ranks, it is an all-reduce in which each rank sends as many. A float8 product stands
    for any of 8 bits, which the tensor cores do at one rate.
    """

    def __init__(self, fixture: Fixture, stopwatch: Stopwatch) -> None:
        super().__init__(fixture, stopwatch)
        self._call: Callable[[object], object]
        self._settings = Settings(on_gpu=True)
        if self.problem.task.metric == "GB/s" and RANKS.size > 1:
            sent = 2 * (RANKS.size - 1) / RANKS.size
            shared = torch.zeros(max(1, round(self.work / sent / 4)), device="cuda")
            self._call, self.work = lambda _: torch.distributed.all_reduce(shared), sent * shared.nbytes
        elif self.problem.task.metric == "GB/s":
            source = copy_source(min(self.work, _COPY_BYTES_AT_MOST))
            destination, self.work = torch.empty_like(source), 2 * source.nbytes
            self._call = lambda _: destination.copy_(source)
        elif self.problem.task.product_gain > 1 and torch.cuda.get_device_capability() >= _FIRST_WITH_FLOAT8:
            a, b = torch.randn(2, _MATMUL_SIDE, _MATMUL_SIDE, device="cuda").to(torch.float8_e4m3fn)
            one, self.work = torch.ones((), device="cuda"), 2.0 * _MATMUL_SIDE**3
            self._call = lambda _: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16)
        else:
            chosen = self.problem.leniency.precisions
            is_half = self.problem.dtype is torch.float16 or Precision.FLOAT16 in chosen
            is_single = self.problem.dtype is torch.float32 and Precision.BFLOAT16 not in chosen
            dtype = torch.float16 if is_half else torch.float32 if is_single else torch.bfloat16
            a, b = torch.randn(2, _MATMUL_SIDE, _MATMUL_SIDE, device="cuda", dtype=dtype)
            # TF32 is at its fastest with both operands K-major.
            self._call, self.work = lambda _: a @ (b.T if dtype is torch.float32 else b), 2.0 * _MATMUL_SIDE**3
            with self._settings:
                torch.backends.cuda.matmul.allow_tf32 = Precision.TF32 in chosen or self.problem.calls_cudnn

    def _time(self, case: Case) -> float:
        with self._settings:
            return self._measure(case, self._call)[2]

    def _record(self, alone_us: float) -> Replay | None:
        with self._settings:
            return self.stopwatch.recorder.record(self._call, ((),), alone_us)


def copy_source(moved_bytes: float, device: str = "cuda") -> torch.Tensor:
    """A tensor whose copy moves about so many bytes. An H100 copies up to 2% slower at a size that is not round."""
    count = max(1, int(moved_bytes) // 8)
    step = 1 << max(count.bit_length() - _COPY_DIGITS, 0)
    return torch.randn(round(count / step) * step, device=device)


def is_replayed(card: Card, problem: Problem, shape: Shape, inputs: Inputs) -> bool:
    """It depends on the shape alone, so that all of a shape's times can be compared."""
    work, is_memory_bound = problem.work[shape], problem.task.metric == "GB/s"
    moved = problem.adapter.costs[shape].moved if problem.adapter else work if is_memory_bound else bytes_in(inputs)
    # An index that every call advances would leave its tensor.
    counts = any(not inputs[at].is_floating_point() for at in problem.inplace)
    is_wanted = problem.task.cuda_graph or card.is_short(moved, 0 if is_memory_bound else work)
    return is_wanted and not counts and RANKS.size == 1


def bare_timer(
    stopwatch: Stopwatch, problem: Problem, shape: Shape, buffers: Arguments, candidate: Candidate, inputs: Inputs
) -> Callable[[], float]:
    """For a candidate that has just been checked on these inputs. Those that are compared share their `buffers`."""
    doing, writes = f"being timed on shape {shape_name(shape)}", problem.inplace or INPLACE in problem.leniency.waived
    prepare = partial(buffers.load, inputs) if writes else lambda: inputs

    def alone() -> float:
        with candidate.running(doing):
            return stopwatch.time(prepare, lambda arguments: candidate.function(*arguments))[2]

    if not is_replayed(stopwatch.card, problem, shape, inputs):
        return alone
    alone_us = min(alone(), alone())
    with candidate.running(doing):
        replay = stopwatch.recorder.record(candidate.function, prepare(), alone_us)
    return replay.time if replay else alone
