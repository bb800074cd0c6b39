"""Turns a rewrite of one kernel into a move on a whole file."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from search.ir.errors import NotApplicable
from search.ir.function import Loop
from search.ir.kernel import Kernel, kernels
from search.ir.value import Value
from search.moves.action import Action, Argument
from search.moves.move import Move, Promise
from search.rewrite.lines import with_long_lines_broken, with_plain_lines
from search.rewrite.respell import Respell
from search.rewrite.rewrite import Rewrite
from search.rewrite.unrolling import with_unrolled_loops_bounded
from search.source.program import tree_of

T = TypeVar("T", Loop, Value)
Targets = Callable[[Kernel], Mapping[str, Any]]
Choices = Mapping[str, Sequence[Argument]]

_MOST_RESPELLINGS = 4
# In a file with more kernels, only an action that is taken has its result parsed. All of them would take seconds.
_MOST_PARSED = 32
_TOO_ODD = "the kernel's layout defeats the rewrite"


def labelled(kernel: Kernel, parts: Iterable[T]) -> dict[str, T]:
    """Loops or accesses as targets."""
    return {kernel.label(part): part for part in parts if kernel.can_edit(part)}


def numbered(kind: str, parts: Iterable[Any]) -> dict[str, Any]:
    return {f"{kind} {number}": part for number, part in enumerate(parts, 1)}


def structural(
    name: str,
    summary: str,
    *,
    targets: Targets | None = None,
    otherwise: str = "",
    arguments: Choices | Callable[[Kernel], Choices] | None = None,
    weight: float = 1.0,
    retune: bool = False,
    lossy: bool = False,
    prepare: Callable[[str], str] = str,
    promise: Promise | None = None,
) -> Callable[[Callable[..., None]], Move]:
    """A decorator for `rewrite(edit, target, **arguments)`, which makes its edits or raises `NotApplicable`.

    There is an action for each target and each choice of arguments that it takes. Without `targets` it gets none, and
    `otherwise` is the reason where a kernel has none. `prepare` respells the whole file first.
    """

    def make(rewrite: Callable[..., None]) -> Move:
        rule = _Rule(name, rewrite, targets, otherwise, arguments or {}, prepare)
        return Move(
            name, summary, rule.plan, rule.take, weight, structural=True, retune=retune, lossy=lossy, promise=promise
        )

    return make


@dataclass(frozen=True)
class _Rule:
    name: str
    rewrite: Callable[..., None]
    targets: Targets | None
    otherwise: str
    arguments: Choices | Callable[[Kernel], Choices]
    prepare: Callable[[str], str]

    def plan(self, source: str) -> Iterator[Action]:
        found, reasons, applies = kernels(self.prepare(with_plain_lines(source))), [], False
        for kernel in found:
            own = []
            try:
                targets = self.targets(kernel) if self.targets else {"": None}
                choices = self.arguments(kernel) if callable(self.arguments) else self.arguments
            except (NotApplicable, RecursionError) as refusal:
                targets, choices, own = {}, {}, [_TOO_ODD if isinstance(refusal, RecursionError) else str(refusal)]
            for label, values in itertools.product(targets, itertools.product(*choices.values())):
                action = Action(self.name, kernel.name, label, tuple(zip(choices, values, strict=True)))
                try:
                    edit, action = self._edited(kernel, action, targets[label])
                    if len(found) <= _MOST_PARSED:
                        tree_of(edit.result())
                except (NotApplicable, SyntaxError, RecursionError) as refusal:
                    own.append(str(refusal) if isinstance(refusal, NotApplicable) else _TOO_ODD)
                    continue
                applies = True
                yield action
            reasons.append(f"{kernel.name}: " * (len(found) > 1) + next(iter(own), self.otherwise))
        if not applies:
            raise NotApplicable("; ".join(reasons) or "the file launches no Triton kernel that can be rewritten")

    def take(self, source: str, action: Action) -> str:
        source, reason = with_plain_lines(source), f"the file launches no kernel called {action.kernel}"
        for kernel in (kernel for kernel in kernels(self.prepare(source)) if kernel.name == action.kernel):
            try:
                choices = self.arguments(kernel) if callable(self.arguments) else self.arguments
                if [name for name, value in action.arguments if value in choices.get(name, ())] != list(choices):
                    raise NotApplicable(f"{self.name} cannot take those arguments here")
                edit, _ = self._edited(kernel, action, self._target(kernel, action))
                return with_long_lines_broken(with_unrolled_loops_bounded(edit.finished()), source)
            except (NotApplicable, SyntaxError, RecursionError) as refusal:
                reason = str(refusal) if isinstance(refusal, NotApplicable) else _TOO_ODD
        raise NotApplicable(reason)

    def _target(self, kernel: Kernel, action: Action) -> Any:
        if self.targets and action.target not in (targets := self.targets(kernel)):
            raise NotApplicable(f"{kernel.name} has no {action.target} for {self.name}")
        return targets[action.target] if self.targets else None

    def _edited(self, kernel: Kernel, action: Action, target: Any, tries: int = 0) -> tuple[Rewrite, Action]:
        edit = Rewrite(kernel)
        try:
            self.rewrite(edit, *[target] * bool(self.targets), **dict(action.arguments))
            return edit, replace(action, requires=edit.close())
        except Respell as request:
            other = request.prepare(kernel)
            if other is kernel or tries >= _MOST_RESPELLINGS:
                raise NotApplicable(str(request)) from None
        try:
            return self._edited(other, action, self._target(other, action), tries + 1)
        except NotApplicable as refusal:
            raise NotApplicable(f"{refusal}{_WRITTEN_OUT * (not tries and 'line' in str(refusal))}") from None


_WRITTEN_OUT = " (counting lines after khone's own preparatory rewrite)"
