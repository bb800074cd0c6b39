"""Runs the seed and other files on one call, and says whether they give the same results and gradients."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from harness.candidate.module import Candidate
from harness.candidate.ranks import RANKS
from harness.candidate.watch import tensors_in
from harness.check.compare import TOLERANCE, Target, default_tolerance
from harness.check.guard import Guard
from harness.check.hard import is_float
from harness.check.memory import Arguments, Inputs, poison
from harness.check.oracle import Case, leaves
from harness.check.problem import Problem, secret_seed
from harness.check.screen import surely_matches
from harness.probe.serving import watching_picks
from harness.probe.variations import surroundings, varied, with_gradients
from harness.timing.contestants import bare_timer
from harness.timing.stopwatch import Stopwatch
from harness.values.leniency import INPLACE, ORDINARY
from harness.values.probe import AS_BUILT, GRAPH, INTEGERS, RUNNING_SEED, TURNS, Agreement, Comparison, Probe
from harness.values.verdict import LONG_US, Refusal, Status

_SCREENED_FROM = 1 << 20
_CLEAR_LEAD = 0.9


@dataclass(frozen=True)
class _Result:
    values: dict[str, Any]
    """What the call returned and left behind, by name."""
    returned: Any
    arguments: Inputs
    is_served: bool


class Differential:
    def __init__(self, problem: Problem, seed: Candidate, probe: Probe, stopwatch: Stopwatch | None) -> None:
        self._stopwatch = stopwatch
        self._problem, self._seed, self._probe, self._draws = problem, seed, probe, secret_seed()
        inputs = problem.inputs(probe.shape, like=probe.like)
        with problem.running(f"making inputs for {probe}"):
            self._inputs = varied(seed, inputs, probe)
        self._buffers, self._allows_winner = Arguments(), True

    def compare(self, others: Sequence[Candidate], rounds: int) -> tuple[Comparison, ...]:
        """On a GPU, those that agree are then timed in turns. The seed may be among them."""
        # Indices that a program or a benchmark has made may be tied to each other in ways that nobody states.
        if self._probe.variation in INTEGERS and (
            self._problem.task.recorded or not self._problem.accepts(self._inputs)
        ):
            return (Comparison(Agreement.UNTESTED, f"the task does not accept {self._probe}"),) * len(others)
        expected = self._run(self._seed, f"{RUNNING_SEED} on {self._probe}")
        if isinstance(expected, Refusal):
            return (Comparison(Agreement.UNTESTED, expected.verdict.reason),) * len(others)
        # The next call gets the same buffers, and the next graph this one's memory.
        expected = replace(expected, values={name: self._kept(value) for name, value in expected.values.items()})
        if not (self._probe.variation in INTEGERS or self._probe.gradients) and RANKS.any(_has_nan(expected)):
            return (Comparison(Agreement.UNTESTED, f"the seed gives NaN on {self._probe}"),) * len(others)
        found = [Comparison(Agreement.SAME) if at is self._seed else self._compare(at, expected) for at in others]
        del expected
        agreeing = [at for at, comparison in enumerate(found) if comparison.agreement is Agreement.SAME]
        if self._stopwatch and rounds:
            timer = partial(bare_timer, self._stopwatch, self._problem, self._probe.shape, Arguments())
            latencies = _in_turns([timer(others[at], self._inputs) for at in agreeing], rounds)
            for at, latency in zip(agreeing, latencies, strict=True):
                found[at] = replace(found[at], latency_us=latency)
        return tuple(found)

    def in_turns(self, load: Callable[[], Candidate]) -> Comparison:
        """An export's seed and its winner must each work on what the other has cached, whichever comes first."""
        for turns in ((True, False), (False, True)):
            export = load()
            for turn in turns:
                self._allows_winner = turn
                if (found := self.compare([export], 0)[0]).agreement is not Agreement.SAME:
                    return found
        return found

    def _kept(self, value: Any) -> Any:
        is_lent = isinstance(value, torch.Tensor) and (self._buffers.holds(value) or self._probe.variation == GRAPH)
        return value.clone() if is_lent else value

    def _compare(self, other: Candidate, expected: _Result) -> Comparison:
        got = self._run(other, f"running on {self._probe}")
        if isinstance(got, Refusal):
            return Comparison(Agreement.DIFFERENT, got.verdict.reason)
        if RANKS.any(got.values.keys() != expected.values.keys()):
            return Comparison(
                Agreement.DIFFERENT, f"{self._probe}: it gives other results than the seed", got.is_served
            )
        found = ((name, self._mismatch(got.values[name], value)) for name, value in expected.values.items())
        found = ((name, "" if why and _is_mean_of_zero(name, got, expected) else why) for name, why in found)
        if problems := {name: problem for name, problem in found if RANKS.any(problem)}:
            unjudged = self._beyond_the_reference(list(problems), got, expected)
            agreement = Agreement.DIFFERENT if unjudged else self._by_reference(got)
            name = next(iter(unjudged or problems))
            reason = f"{self._probe}: {name} is not the seed's: {problems[name] or 'it differs on another rank'}"
            return Comparison(agreement, reason * (agreement is not Agreement.SAME), got.is_served)
        is_plain = not (self._probe.variation or self._probe.gradients)
        # The limits above go by all that a tensor holds, and a launch may write only a part.
        if self._problem.task.launches and is_plain and (agreement := self._by_reference(got)) is not Agreement.SAME:
            return Comparison(agreement, f"{self._probe}: it writes other values than the original", got.is_served)
        return Comparison(Agreement.SAME, is_served=got.is_served)

    def _beyond_the_reference(self, differing: list[str], got: _Result, expected: _Result) -> list[str]:
        """It says nothing of strides, buffers or gradients. Two errors that add up in a result may in a buffer."""
        names = [name for name in differing if not name.startswith(("output", "argument"))]
        buffers = [name for name in names if name.startswith("the buffer") and names != differing]
        near = [at for at in buffers if not RANKS.any(self._mismatch(got.values[at], expected.values[at], errors=2))]
        return [name for name in names if name not in near]

    def _by_reference(self, got: _Result) -> Agreement:
        """Two right results may be further apart than the tolerance, and the seed may be the one that is wrong.

        The reference runs as it was built. It speaks for another mode only if the seed's result there is right too.
        """
        probe = self._probe
        if probe.variation not in ("", TURNS, GRAPH, *INTEGERS):
            return Agreement.DIFFERENT
        is_as_built = not probe.gradients and probe.mode == AS_BUILT and probe.variation != GRAPH
        case = Case(self._problem, probe.shape, self._inputs)
        try:
            is_right = not case.mismatch(got.returned, got.arguments)
            is_right = RANKS.all(is_right and (self._may_overwrite or case.changed(got.arguments) is None))
        except Refusal as refusal:
            self._require_usable(refusal)
            return Agreement.UNTESTED if is_as_built else Agreement.DIFFERENT
        if is_right and is_as_built:
            return Agreement.SAME
        if not (is_right or is_as_built):
            return Agreement.DIFFERENT
        seed = self._run(self._seed, f"{RUNNING_SEED} on {probe}")
        is_seed_right = isinstance(seed, _Result) and not RANKS.any(case.mismatch(seed.returned, seed.arguments))
        if is_right:
            return Agreement.SAME if is_seed_right else Agreement.DIFFERENT
        return Agreement.DIFFERENT if is_seed_right or not self._problem.has_torch_reference else Agreement.UNTESTED

    @property
    def _may_overwrite(self) -> bool:
        return INPLACE in self._problem.leniency.waived

    def _mismatch(self, got: Any, expected: Any, errors: int = 1) -> str:
        if not isinstance(expected, torch.Tensor):
            return (
                "" if type(got) is type(expected) and got == expected else f"got {got!r:.50}, expected {expected!r:.50}"
            )
        if not isinstance(got, torch.Tensor) or (got.shape, got.dtype) != (expected.shape, expected.dtype):
            return "its type, shape or dtype differs"
        if expected.element_size() == 1 and expected.is_floating_point():
            got, expected = got.float(), expected.float()
            usual = default_tolerance(torch.float8_e4m3fn)
        else:
            usual = default_tolerance(
                self._problem.dtype, expected.dtype, *(at.dtype for at in filter(is_float, self._inputs))
            )
        if torch.equal(got, expected):
            return ""
        if self._probe.variation in INTEGERS and expected.is_floating_point():
            # Past a shorter length, the seed may write nothing.
            got = torch.where(expected.isnan(), expected, got)
        leniency = self._problem.leniency
        tolerance = leniency.limit(ORDINARY, leniency.coarse(self._problem.task.tolerance or usual))
        target = Target(expected.contiguous(), expected.dtype, errors * tolerance)
        return "" if got.numel() > _SCREENED_FROM and surely_matches(got, target) else target.mismatch(got)

    def _run(self, candidate: Candidate, doing: str) -> _Result | Refusal:
        probe, device = self._probe, self._problem.device
        arguments, guard = self._buffers.load(self._inputs), Guard(device, zero_integers=True)
        given = with_gradients(arguments) if probe.gradients else arguments
        values: dict[str, Any] = {}

        def call(*inputs: Any) -> Any:
            with surroundings(candidate, probe):
                returned = candidate.function(*inputs)
                for at, leaf in enumerate(leaves(returned)):
                    values[f"output {at}"] = leaf.detach() if isinstance(leaf, torch.Tensor) else leaf
                    if isinstance(leaf, torch.Tensor):
                        values[f"the strides of output {at}"] = [
                            s for s, n in zip(leaf.stride(), leaf.shape, strict=True) if n > 1
                        ]
                        values[f"whether output {at} is an argument"] = self._buffers.holds(leaf)
                values.update(_gradients(candidate, inputs, returned) if probe.gradients else {})
                return returned

        state = candidate.reset_buffers()
        # Dropout draws the same in both.
        torch.default_generator.manual_seed(self._draws)
        if device == "cuda":
            torch.cuda.manual_seed(self._draws)
        try:
            with watching_picks(candidate.module, self._allows_winner or candidate is self._seed) as picks:
                if probe.variation == GRAPH:
                    returned = self._in_graph(candidate, call, given, doing)
                else:
                    returned = guard.call(candidate, given, doing, through=call)
            with RANKS.in_step():
                guard.verify(str(probe))
                self._buffers.verify(str(probe))
        except Refusal as refusal:
            self._require_usable(refusal)
            return refusal
        for at, (ours, theirs) in enumerate(zip(tensors_in(self._inputs), tensors_in(arguments), strict=True)):
            is_changed = ours.shape != theirs.shape or not torch.equal(_bits(ours), _bits(theirs))
            values[f"argument {at}"] = theirs if is_changed or self._may_overwrite or self._problem.inplace else None
        # Making a graph takes a varying number of calls.
        values |= {f"the buffer {name}": at.detach().clone() for name, at in state.items() if probe.variation != GRAPH}
        return _Result(values, returned, arguments, bool(picks))

    def _in_graph(self, candidate: Candidate, call: Callable[..., Any], arguments: Inputs, doing: str) -> Any:
        assert self._stopwatch
        with candidate.running(doing):
            if RANKS.size > 1 or not (replay := self._stopwatch.recorder.record(call, arguments, LONG_US)):
                raise Refusal(Status.UNSUPPORTED, f"{self._probe}: no graph can hold the call")
            self._buffers.load(self._inputs)
            poison(replay.returned, spare=arguments)
            replay.graph.replay()
            torch.cuda.synchronize()
        return replay.returned

    def _require_usable(self, refusal: Refusal) -> None:
        if refusal.retire:
            raise refusal
        if self._problem.device == "cuda" and refusal.verdict.status in (Status.CRASH, Status.TASK_ERROR):
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                raise refusal from None


def _is_mean_of_zero(name: str, *results: _Result) -> bool:
    """A batch norm whose input is already centred keeps only rounding in its mean. Its variance gives that a scale."""
    variance = results[-1].values.get(name.removesuffix("running_mean") + "running_var")
    if not isinstance(variance, torch.Tensor):
        return False
    limit = TOLERANCE[torch.float32] * variance.sqrt()
    return all(at.values[name].shape == limit.shape and (at.values[name].abs() <= limit).all() for at in results)


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """NaN is then equal to itself."""
    kinds = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(kinds.get(tensor.element_size(), tensor.dtype))


def _has_nan(result: _Result) -> bool:
    return any(is_float(value) and bool(value.isnan().any()) for value in result.values.values())


def _gradients(candidate: Candidate, inputs: Inputs, returned: Any) -> dict[str, Any]:
    sources = {f"argument {at}": tensor for at, tensor in enumerate(tensors_in(inputs))}
    if isinstance(candidate.target, torch.nn.Module):
        sources |= dict(candidate.target.named_parameters())
    sources = {name: tensor for name, tensor in sources.items() if tensor.requires_grad}
    outputs = [tensor for tensor in tensors_in(returned) if tensor.requires_grad]
    if not (outputs and sources):
        return {}
    found = torch.autograd.grad(
        outputs, list(sources.values()), list(map(torch.randn_like, outputs)), allow_unused=True
    )
    return {f"the gradient of {name}": gradient for name, gradient in zip(sources, found, strict=True)}


def _in_turns(timers: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """It stops early on long calls, and once the first of them is clearly the slowest of two."""
    samples: list[list[float]] = [[] for _ in timers]
    for number in range(rounds if timers else 0):
        for at in range(len(timers)) if number % 2 else reversed(range(len(timers))):
            samples[at].append(timers[at]())
        fastest = list(map(min, samples))
        if number and (min(fastest) > LONG_US or (len(timers) == 2 and fastest[1] < _CLEAR_LEAD * fastest[0])):
            break
    return list(map(statistics.median_low, samples))
