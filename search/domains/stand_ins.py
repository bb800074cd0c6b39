"""Without a GPU, a call that is too large for the interpreter is run with fewer rows, and its other sizes whole."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from harness.task import Survey
from harness.values.probe import Probe, Signature
from harness.values.verdict import Shape

# The interpreter takes milliseconds for each program, and most kernels start one for each row.
_ROWS = (67, 37, 19, 11, 5, 3)
_ELEMENTS = (20011, 5003, 1031, 263)


class StandIns:
    def __init__(self, survey: Survey, like: Shape) -> None:
        self._survey, self._like = survey, like
        self._budget = 2 * max(survey.work[shape] for shape in survey.check_shapes)
        self._limits: dict[int, int] | None = {} if like in survey.check_shapes else None

    @property
    def exist(self) -> bool:
        return self._limits is not None

    async def choose(
        self, axes: Sequence[int], signatures: Callable[[Iterable[Shape]], Awaitable[dict[Shape, Signature]]]
    ) -> None:
        """Find how long each of these axes may be."""
        limits: dict[int, int] = {}
        for axis in axes if self._limits is None else ():
            lengths = _ELEMENTS * (len(self._like) == 1) + _ROWS
            tries = [limits | {axis: length} for length in lengths]
            calls = await signatures(map(self._within, tries))
            fitting = (at for at in tries if self._within(at) in calls and calls[self._within(at)].work <= self._budget)
            if (found := next(fitting, None)) is not None:
                self._limits = found
                return
            limits = tries[-1]

    def probe(self, shape: Shape) -> Probe | None:
        if self._limits is None:
            return None
        return Probe(self._like, tuple(_shrunk(size, self._limits.get(axis, size)) for axis, size in enumerate(shape)))

    def check_probe(self) -> Probe:
        """The task's largest check shape, for a timed shape that has no stand-in."""
        shape = max(self._survey.check_shapes, key=self._survey.work.__getitem__)
        return Probe(shape, shape)

    def _within(self, limits: dict[int, int]) -> Shape:
        return tuple(min(size, limits.get(axis, size)) for axis, size in enumerate(self._like))


def _shrunk(size: int, limit: int) -> int:
    """It is a multiple of no more powers of two than the size, so its tail is no easier."""
    if size <= limit:
        return size
    step = min(size & -size, 1 << (limit.bit_length() - 1))
    return ((limit // step - 1) | 1) * step
