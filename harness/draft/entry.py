"""The entry point that a draft is put behind: how it spells each operand, and which calls the draft is right for."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from harness.candidate.model import tensors_of
from harness.candidate.module import Candidate
from harness.candidate.watch import tensors_in
from harness.draft.errors import NoDraft
from harness.draft.trees import Namer
from harness.probe.describe import bound, describe
from harness.probe.state import state_of
from harness.source.lookups import looked_up_once

_GUARD = '''\
def {is_operand}(tensor, dtype, rank, device):
    is_alike = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.dtype is dtype and tensor.dim() == rank
    return is_alike and tensor.device == device and not (tensor.requires_grad and torch.is_grad_enabled())


def {name}({parameters}):
    """Whether the draft was made for such a call. Any other is left to torch."""
    try:
        if not (
            {settings}
        ):
            return False
        {operands}
        device = {first}.device
        return (
            {tests}
        )
    except Exception:  # An argument or a setting of another kind.
        return False'''


class Entry:
    def __init__(self, frame: Candidate, inputs: tuple[Any, ...]) -> None:
        self._frame = frame
        self.inputs, self._structure = tree_flatten(inputs, lambda at: at is not inputs and not list(tensors_in(at)))
        """With the items of each list or dict that holds tensors in its place."""
        self._call = describe(frame, inputs, ())
        if self._call.obstacle:
            raise NoDraft(self._call.obstacle)
        given = frame.outline.parameters(frame.entry)
        stars = filter(None, (given.vararg, given.kwarg))
        self._parameters = [at.arg for at in (*given.posonlyargs, *given.args, *given.kwonlyargs, *stars)]

    @property
    def kinds(self) -> list[object]:
        """The calls that one draft serves agree in these."""
        own = ((at.dim(), at.dtype) if torch.is_tensor(at) else type(at) is int or repr(at) for at in self.inputs)
        return [self._structure, *own]

    def nested(self, inputs: Iterable[Any]) -> tuple[Any, ...]:
        """These in place of its own `inputs`, as the task gave those."""
        return tuple(tree_unflatten(inputs, self._structure))

    def places(self, others: Sequence["Entry"]) -> list[int]:
        """Those of the inputs that are the draft's operands: tensors, and integers that differ in the other calls."""
        if any(other._structure != self._structure for other in others):
            raise NoDraft("a list or a dict among its inputs differs between its shapes")
        found = []
        for at, value in enumerate(self.inputs):
            if torch.is_tensor(value):
                found.append(at)
            elif any(other.inputs[at] != value for other in others):
                if type(value) is not int:
                    raise NoDraft(f"input {at}, which is no tensor and no integer, differs between its shapes")
                found.append(at)
        return found

    def path(self, place: int) -> str:
        mark = torch.empty(0)
        marked = self.nested(mark if at == place else value for at, value in enumerate(self.inputs))
        names = bound(self._frame, marked)
        return next(at.path for at in describe(self._frame, marked, ()).operands if eval(at.path, names) is mark)

    def weight(self, name: str, like: torch.Tensor, is_turned: bool) -> str:
        """The module's tensor of this name, in the shape of the model's. Empty if it is not laid out as that is."""
        own = self._tensors.get(name)
        if own is None or own.dtype != like.dtype:
            return ""
        steps = (f".{at}" if at.isidentifier() else f"[{at if at.isdigit() else repr(at)}]" for at in name.split("."))
        path = self._parameters[0] + "".join(steps)
        own, path = (own.t(), f"{path}.t()") if is_turned else (own, path)
        if (own.shape, own.stride()) == (like.shape, like.stride()):
            return path
        return f"{path}.view({tuple(like.shape)})" * (own.is_contiguous() and like.is_contiguous())

    @cached_property
    def _tensors(self) -> dict[str, torch.Tensor]:
        assert isinstance(self._frame.target, torch.nn.Module)
        return tensors_of(self._frame.target)

    def guard(
        self,
        fresh: Namer,
        operands: Mapping[str, tuple[str, Any, bool]],
        sizes: Sequence[str],
        is_interpreted: bool,
        needs_training: bool,
    ) -> tuple[str, str]:
        """A function that tells the draft's calls, and the call of it.

        Each of the `operands` has its source, an example, and whether it is written. `sizes` are tests over them.
        """
        name, is_operand, call = fresh("is_drafted_call"), fresh("is_operand"), self._call
        state, paths = state_of(self._frame, lambda: None), {path for path, _, _ in operands.values()}
        numbers = {path: number for path, number in call.numbers.items() if f"type({path}) is int" in call.tests}
        settings = [
            *call.tests,
            *(f"{at} == {value}" for at, value in (call.values | numbers).items() if at not in paths),
        ]
        settings += [*state.state, *state.baked]
        settings += [
            f"{'not ' * (not flag)}{path}.training"
            for path, flag in state.training.items()
            if needs_training or not flag
        ]
        settings.append('not torch.is_autocast_enabled("cuda")')
        tensors = {name: value for name, (_, value, _) in operands.items() if torch.is_tensor(value)}
        first = next(iter(tensors))
        is_current = f"{first}.is_cuda and device.index == torch.cuda.current_device()"
        tests = [f"({is_current} or triton.knobs.runtime.interpret)" if is_interpreted else is_current]
        tests += [f"{is_operand}({name}, {at.dtype}, {at.dim()}, device)" for name, at in tensors.items()]
        inputs = [name for name in tensors if operands[name][0] in {at.path for at in call.operands}]
        for a, b in itertools.combinations(inputs, 2):
            tests += [f"{a}.untyped_storage() is not {b}.untyped_storage()"] * (operands[a][2] or operands[b][2])
        renamed = {name: path for name, (path, _, _) in operands.items() if name != path}
        text = _GUARD.format(
            name=name,
            is_operand=is_operand,
            parameters=", ".join(self._parameters),
            settings="\n            and ".join(looked_up_once(settings, " ".join(self._parameters))),
            operands="\n        ".join(f"{name} = {path}" for name, path in renamed.items()),
            first=first,
            tests="\n            and ".join([*tests, *sizes]),
        )
        return text.replace("\n        \n", "\n"), f"{name}({', '.join(self._parameters)})"
