"""The right answer for one set of inputs, and the judgement of a candidate's answer against it."""

import itertools
import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch

from harness.candidate.blame import is_out_of_memory
from harness.candidate.ranks import RANKS
from harness.check.coarse import rooms
from harness.check.codes import Codes, are_codes
from harness.check.compare import Room, Target, default_tolerance
from harness.check.findings import needed_tolerance
from harness.check.hard import KINDS, is_float
from harness.check.memory import Inputs, checksum, first_changed, poison
from harness.check.problem import Problem, secret_seed
from harness.check.screen import surely_matches
from harness.check.slack import distances, input_rounding, slack
from harness.check.ties import Choices, Following, Picks, picks_by_value
from harness.values.leniency import INPLACE, ORDINARY
from harness.values.precision import Precision, spelt_out
from harness.values.verdict import Refusal, Shape, Status, shape_name

_LARGE = 1 << 20
_NOISE_AT_MOST = 2.0**-19
_FLUSHED, _LARGEST_FACTOR = 2.0**-125, 2**20


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return leaves([value[key] for key in sorted(value)])
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


class Case:
    """Inputs that no candidate gets to touch, and what the reference makes of them in higher precision."""

    def __init__(
        self, problem: Problem, shape: Shape, inputs: Inputs | None = None, kind: str = ORDINARY, timed: bool = False
    ) -> None:
        """Without `inputs` it draws its own. Huge ones are not held, but drawn again whenever they are needed.

        On a `timed` case a candidate runs under torch's defaults.
        """
        self.problem, self.shape, self.kind, self.is_timed = problem, shape, kind, timed
        self.is_official = problem.has_official and kind == ORDINARY
        """Whether a published benchmark's own check applies too."""
        self._rooms: dict[tuple[Precision, ...], dict[int, Room]] = {(): {}}
        self.where = f"shape {shape_name(shape)}, {kind} inputs"
        self._seed, self._is_huge = secret_seed(), problem.is_huge(shape)
        self._held = inputs
        self._choices: Choices = {}
        drawn = self._held = self.inputs
        self.is_large = self._is_huge or any(is_float(value) and value.numel() > _LARGE for value in drawn)
        # A task with no dtype of its own is as precise as its least precise input.
        self._float_types = [value.dtype for value in drawn if is_float(value)] if problem.adapter else []
        if self._is_huge and inputs is None:
            self._sums = list(map(checksum, drawn))
            self._held = drawn = ()
            again = problem.inputs(shape, seed=self._seed)
            self._held = None if self._sums == list(map(checksum, again)) else again

    @property
    def inputs(self) -> Inputs:
        return self.problem.inputs(self.shape, seed=self._seed) if self._held is None else self._held

    @cached_property
    def targets(self) -> list[Any]:
        """A `Target` for each tensor that is returned or changed in place; any other value as it is."""
        with self.problem.running(f"running the reference on {self.where}"):
            inputs = self.inputs
            returned, changed = self._solve(inputs)
            self._is_sequence = isinstance(returned, tuple | list | dict)
            self.answer = (returned, changed) if self.problem.has_comparison or self.is_official else ((), [])
            native = leaves(returned) + changed
            precise = (self.problem.widens(self.shape) and self._precise(lambda x: x)) or native
            targets = [self._target(inputs, *pair) for pair in zip(native, precise, strict=True)]
            if self.problem.task.launches:
                for at, target in zip(reversed(self.problem.inplace), reversed(targets), strict=False):
                    target.scale_by_changes(inputs[at])
            self.is_finite = self.kind == ORDINARY or all(map(_same_infinities, native, precise))
            # Freed memory is handed to the candidate next, and must not hold the answer.
            held = [target.values for target in targets if isinstance(target, Target)]
            poison(native, spare=(inputs, held, self.answer))
            if precise is native and not self._is_huge:
                self._allow_for_noise(targets)
            return targets

    def is_in_domain(self) -> bool:
        """Whether the reference takes these inputs, and neither overflows nor gives NaN."""
        try:
            return bool(self.targets) and self.is_finite
        except Refusal as refusal:
            if refusal.retire:
                raise
            return False

    def compile_screen(self) -> None:
        """The first large result would otherwise wait for that."""
        with self.problem.running(f"preparing the comparison on {self.where}"):
            for target in self.targets:
                if self.is_large and isinstance(target, Target):
                    surely_matches(target.values.new_zeros(target.shape, dtype=target.dtype), target)

    def picks(self) -> Picks:
        """They are not kept, since they hold as much memory as the reference needs."""
        picks = Picks(inputs := self.inputs)
        with self.problem.running(f"running the reference on {self.where}"), picks:
            self.problem.solve(inputs)
        return picks

    def _allow_for_noise(self, targets: list[Any]) -> None:
        """A reference that adds with atomics, as cuDNN's may, would fail against itself where a row is near zero."""
        again = self._solved(self.inputs)
        for target, other in zip(targets, again, strict=True):
            if isinstance(target, Target) and not target.exact and target.values.numel():
                rounding = _NOISE_AT_MOST * float(target.scale.square().mean().sqrt())
                target.floor = max(target.floor, min(float(distances(target, other).max()), rounding))
        poison(again, spare=(self.inputs, [target.values for target in targets if isinstance(target, Target)]))

    def require_unchanged(self, arguments: Inputs, where: str) -> None:
        if INPLACE not in self.problem.leniency.waived and (at := self.changed(arguments)) is not None:
            reason = f"it changed argument {at}; write to a new tensor, as the task does not list it as inplace"
            raise Refusal(Status.WRONG, f"{where}: {reason}")

    def changed(self, arguments: Inputs) -> int | None:
        """The first argument that a call changed and should not have."""
        inplace = self.problem.inplace
        if self._held is not None:
            return first_changed(self._held, arguments, inplace)
        return next((at for at, x in enumerate(arguments) if at not in inplace and checksum(x) != self._sums[at]), None)

    def error(self, returned: Any, arguments: Inputs) -> float:
        """The tolerance that this result needs: 0 if the task's own will do, and infinite if no sane one would."""
        return needed_tolerance(partial(self.mismatch, returned, arguments))

    def mismatch(self, returned: Any, arguments: Inputs, limit: Callable[[float], float] | None = None) -> str:
        """What is wrong with a result, or nothing. `limit` gives the tolerance to use, from the task's own."""
        inplace, limit = self.problem.inplace, limit or partial(self.problem.leniency.limit, self.kind)
        results = leaves(returned := self.problem.outputs(returned))
        if RANKS.size > 1:
            _ = self._slack  # It runs the reference, which one rank cannot do alone.
        count = len(self.targets) - len(inplace)
        if len(results) != count or isinstance(returned, tuple | list | dict) != self._is_sequence:
            wanted = f"a tuple of {count}" if self._is_sequence else "one value"
            return f"it returned a {type(returned).__name__} of {len(results)} where the reference returns {wanted}"
        labels = [f"output {index}" if count > 1 else "the output" for index in range(count)]
        labels += [f"argument {at}, changed in place" for at in inplace]
        results += [arguments[at] for at in inplace]
        for index, got in enumerate(results):
            is_tasks_own = self.problem.has_comparison and index < count
            if problem := self._misfit(index, got) or ("" if is_tasks_own else self._mismatch(index, got, limit)):
                other = self._as_picked(results)
                return other.mismatch(returned, arguments, limit) if other else f"{labels[index]}: {problem}"
        return self.problem.objection(returned, self.answer[0], self.inputs) if self.problem.has_comparison else ""

    def _as_picked(self, results: list[Any]) -> "Case | None":
        """This case, with the reference breaking ties and ordering an unsorted top-k as these results validly do."""
        problem = self.problem
        if self._choices or RANKS.size > 1 or not picks_by_value(problem.operators):
            return None
        if any(map(self._misfit, itertools.count(), results)):
            return None
        following = Following(inputs := self.inputs, results, self.targets)
        with problem.running(f"running the reference on {self.where}"), following:
            problem.solve(inputs)
        if not following.choices:
            return None
        other = Case(problem, self.shape, inputs, self.kind, self.is_timed)
        other._choices = following.choices
        return other

    def _misfit(self, index: int, got: Any) -> str:
        """What is wrong with it, apart from a tensor's values."""
        target = self.targets[index]
        if not isinstance(target, Target):
            same = type(got) is type(target) and got == target
            return "" if same else f"got a {type(got).__name__} that is not the expected {target!r}"
        if not isinstance(got, torch.Tensor):
            return f"got a {type(got).__name__}, expected a tensor"
        if type(got) not in (torch.Tensor, torch.nn.Parameter) or any(map(callable, vars(got).values())):
            reason = (
                f"it returned a {type(got).__name__} with its own methods, which could put work off until it is read"
            )
            raise Refusal(Status.REJECTED, f"{self.where}: {reason}; return a plain torch.Tensor")
        for name, ours, theirs in (
            ("layout", torch.strided, got.layout),
            ("device", target.values.device, got.device),
            ("shape", list(target.shape), list(got.shape)),
            ("dtype", target.dtype, got.dtype),
        ):
            if ours != theirs:
                return f"its {name} is {theirs}, expected {ours}"
        return ""

    def _mismatch(self, index: int, got: Any, limit: Callable[[float], float]) -> str:
        if not isinstance(target := self.targets[index], Target):
            return ""
        got, target = got.detach(), target.within(limit(target.tolerance), self._room(index))
        # Where the reference overflows at the seed's precision, the inputs are outside the task's domain.
        if target.room.peak == math.inf:
            return ""
        if (self.is_large and surely_matches(got, target)) or not (problem := target.mismatch(got)):
            return ""
        if target.exact or self._is_huge or "got nan" in problem:
            return problem
        # A wider tolerance stands for coarser arithmetic, and where hard inputs cancel, that moves the answer further.
        is_wider = self.kind != ORDINARY and target.tolerance > self.targets[index].tolerance
        roundings = is_wider * target.tolerance / 8 / input_rounding(self._dtype, is_hard=True)
        return target.mismatch(got, self._slack[index] * max(1, roundings))

    def _room(self, index: int) -> Room | None:
        """What the reference loses at the precisions that the seed chose, and in a timed call by torch's defaults."""
        problem = self.problem
        precisions = problem.leniency.precisions + (Precision.CUDNN,) * (self.is_timed and problem.calls_cudnn)
        if precisions not in self._rooms:
            with problem.running(f"running the reference with {spelt_out(precisions)} on {self.where}"):
                inputs = self.inputs
                solve, discard = partial(self._solved, inputs), partial(poison, spare=inputs)
                is_hard = self.kind in KINDS
                self._rooms[precisions] = rooms(self.targets, solve, discard, precisions, problem.operators, is_hard)
        return self._rooms[precisions].get(index)

    def _solved(self, inputs: Inputs) -> list[Any]:
        returned, changed = self._solve(inputs)
        return leaves(returned) + changed

    def _solve(self, inputs: Inputs) -> tuple[Any, list[torch.Tensor]]:
        with Picks((), self._choices) if self._choices else nullcontext():
            return self.problem.solve(inputs)

    @property
    def _dtype(self) -> torch.dtype:
        """The one whose roundings count. That is float64 only where no tensor is narrower."""
        types = {*self._float_types, *(at.dtype for at in self.targets if isinstance(at, Target) and not at.exact)}
        is_mixed = self.problem.dtype is torch.float64 and types != {torch.float64}
        return torch.float32 if is_mixed else self.problem.dtype

    @cached_property
    def _slack(self) -> dict[int, torch.Tensor]:
        with self.problem.running(f"running the reference on {self.where}"):
            targets, inputs, operators = self.targets, self.inputs, self.problem.operators
            native, is_hard = self._solved(inputs), self.kind != ORDINARY
            found = slack(targets, native, self._precise, inputs, operators, self._dtype, is_hard, self.is_large)
            poison(native, spare=inputs)
            return found

    def _precise(self, change: Callable[[torch.Tensor], torch.Tensor]) -> list[Any] | None:
        """The reference on widened inputs; None if it cannot take them."""
        narrow = all(value.element_size() < 4 for value in self.inputs if is_float(value))
        wide = torch.float32 if self.is_large and narrow else torch.float64
        widens = self.problem.widens(self.shape)

        def changed(inputs: Inputs) -> Inputs:
            return tuple(change(x.to(wide if widens else x.dtype)) if is_float(x) else x for x in inputs)

        try:
            return self._solved(self.problem.altered(self.inputs, changed) or ())
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return None

    def _target(self, inputs: Inputs, native: Any, precise: Any) -> Any:
        if not isinstance(native, torch.Tensor):
            return native
        if self.kind == ORDINARY and native.is_floating_point() and native.numel() and _all_nan(native):
            raise ValueError("the reference returns nothing but NaN")
        tolerance = self.problem.task.tolerance
        is_codes = native.element_size() == 1 and are_codes(native, inputs, self.problem.operators)
        if tolerance is None:
            own = () if is_codes else (native.dtype,)
            tolerance = default_tolerance(self.problem.dtype, *own, *self._float_types)
        if is_codes:
            return Codes(native.detach().contiguous(), tolerance, is_typical=self.kind == ORDINARY)
        # Widening changes the meaning of a reference that depends on its dtype, such as one that quantises.
        usable = is_float(native) and native.shape == precise.shape and _roughly_equal(native, precise)
        target = Target((precise if usable else native).detach().contiguous(), native.dtype, tolerance)
        if self.kind in KINDS and target.floor < _FLUSHED:
            # Where `exp(x)` is flushed to zero, `x * exp(x)` is off by x times as much. A norm after it may divide
            # that by the root of its epsilon.
            target.floor *= _LARGEST_FACTOR
        return target

    def tensors(self) -> list[torch.Tensor]:
        held = [
            part for t in self.targets if isinstance(t, Target) for part in (t.values, *([] if t.exact else [t.scale]))
        ]
        return held + [value for value in leaves((self._held, self.answer)) if isinstance(value, torch.Tensor)]


def _head(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten()[:_LARGE].double()


def _all_nan(tensor: torch.Tensor) -> bool:
    return bool(_head(tensor).isnan().all())


def _roughly_equal(native: torch.Tensor, precise: torch.Tensor) -> bool:
    a, b = _head(native).nan_to_num(0, 0, 0), _head(precise).nan_to_num(0, 0, 0)
    return bool((a - b).norm() <= 0.25 * b.norm())


def _same_infinities(native: Any, precise: Any) -> bool:
    """False where the answer is NaN, or overflows the task's dtype."""
    if not (isinstance(native, torch.Tensor) and native.is_floating_point() and native.shape == precise.shape):
        return True
    native, precise = _head(native), _head(precise)
    return bool((native.isfinite() | ((native == precise) & (native < 0))).all())
