"""Turns a rewrite of one kernel into a move on a whole file."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial

from search.analysis.errors import NotApplicable
from search.analysis.inline import inlined
from search.analysis.kernel import Kernel, kernels
from search.analysis.tidy import with_long_lines_broken
from search.moves.move import Move, Variant
from search.source.program import tree_of

Rewriter = Callable[[Kernel], Iterable[str]]


def structural(
    name: str, summary: str, *, weight: float = 1.0, retune: bool = False, lossy: bool = False
) -> Callable[[Rewriter], Move]:
    """A decorator. The function yields each variant of the file, or raises `NotApplicable`."""

    def make(rewrite: Rewriter) -> Move:
        def apply(source: str, first_only: bool = False) -> tuple[str, ...]:
            variants, reason = _rewritten(rewrite, source, first_only)
            if not variants:
                raise NotApplicable(reason)
            return variants

        return Move(
            name,
            summary,
            apply,
            weight,
            structural=True,
            retune=retune,
            lossy=lossy,
            probe=partial(apply, first_only=True),
        )

    return make


@lru_cache(maxsize=1024)
def _rewritten(rewrite: Rewriter, source: str, first_only: bool) -> tuple[tuple[str, ...], str]:
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    variants, reasons = [], []
    found = kernels(source)
    for kernel in found:
        try:
            for variant in _seeing_into_helpers(rewrite, kernel):
                tree_of(variant)
                if first_only and variant != source:
                    return (variant,), ""
                variants.append(Variant.of(with_long_lines_broken(variant, source), kernel.name))
            reason = "nothing in the kernel has the form it needs"
        except NotApplicable as refusal:
            reason = str(refusal)
        except (SyntaxError, RecursionError):
            reason = "the kernel's layout defeats the rewrite"
        reasons.append(f"{kernel.name}: {reason}" if len(found) > 1 else reason)
    return tuple(dict.fromkeys(v for v in variants if v != source)), "; ".join(reasons) or "the file launches no kernel"


def _seeing_into_helpers(rewrite: Rewriter, kernel: Kernel) -> Iterator[str]:
    """The author's helpers stay where the move does not need to see into them."""

    def written_out() -> Iterable[str]:
        return () if inlined(kernel) is kernel else rewrite(inlined(kernel))

    try:
        yield from rewrite(kernel)
    except NotApplicable as refusal:
        try:
            yield from any_of([written_out], "")
        except NotApplicable:
            # The other reason's line numbers are not this file's.
            raise refusal from None


def any_of(attempts: Iterable[Callable[[], Iterable[str]]], otherwise: str) -> Iterator[str]:
    """The variants of every attempt that applies; if none does, the first one's reason."""
    applies, reasons = False, []
    for attempt in attempts:
        try:
            for variant in attempt():
                applies = True
                yield variant
        except NotApplicable as refusal:
            reasons.append(str(refusal))
    if not applies:
        raise NotApplicable(next(iter(reasons), otherwise))
