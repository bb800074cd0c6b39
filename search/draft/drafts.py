"""Asks Inductor for drafts in each style that suits the task, and offers them to the search."""

import asyncio
from collections.abc import Callable

from harness import Verdict
from harness.source.outline import Outline
from harness.values.draft import Holdings, Style, is_draft
from harness.values.verdict import Shape
from search.draft import frames
from search.draft.styles import styles
from search.evolve.sampler import DRAFT, Proposal
from search.loop.loop import Loop
from search.loop.planting import Planter
from search.moves import Move
from search.moves.constexpr import CONSTEXPR
from search.moves.split_dot import SPLIT_DOT
from search.record.trial import Trial
from search.source.scopes import parse

_ROWS_PER_SHAPE = 3
_NEAR_LIMIT = 0.95


class Drafts:
    """Make it before the run resumes."""

    def __init__(self, loop: Loop, planter: Planter) -> None:
        self.note = ""
        """Why there is none, or what went wrong in one."""
        self.rows_wanted = 0
        self._loop, self._planter, self._harness = loop, planter, loop.harness
        survey = loop.harness.survey
        self._shapes = sorted(survey.timed_shapes, key=survey.work.__getitem__, reverse=True)
        self._written: asyncio.Queue[Proposal | None] = asyncio.Queue()
        self._writing: asyncio.Task[None] | None = None
        # A draft holds a compile worker for seconds, and the seed's gate needs one too.
        self._workers = asyncio.Semaphore(max(loop.harness.parallelism - 1, 1))
        loop.recorder.observers.append(self._observe)

    def begin(self) -> None:
        """Inductor works while the seed is at the gate."""
        if self._shapes:
            self._writing = asyncio.create_task(self._write_all())
            self._writing.add_done_callback(lambda _: self._written.put_nowait(None))

    def close(self) -> None:
        if self._writing:
            self._writing.cancel()

    async def run(self) -> None:
        offers = []
        try:
            while self._writing and (proposal := await self._written.get()):
                if self._has_room_to_gain(proposal.shape):
                    offers.append(asyncio.create_task(self._loop.offer(proposal)))
            await asyncio.gather(*offers, *filter(None, [self._writing]))
        finally:
            for offer in offers:
                offer.cancel()

    def _has_room_to_gain(self, shape: Shape) -> bool:
        """At the memory's limit a draft could only win by luck, and tuning it would prolong the run."""
        leader = self._loop.leaders.best.get(shape)
        return not (leader and self._loop.schedule.is_at_limit(leader, _NEAR_LIMIT))

    def _observe(self, trial: Trial) -> None:
        if trial.move == DRAFT and trial.shape in self._shapes:
            self._shapes.remove(trial.shape)

    async def _write_all(self) -> None:
        await self._planter.is_fitted.wait()
        harness, seed, shapes = self._harness, self._planter.seed, list(self._shapes)
        outline, suiting = Outline(parse(seed)), list(styles(harness))
        # For every style, or the first that Inductor finishes would take the rows of all.
        self.rows_wanted = _ROWS_PER_SHAPE * len(shapes) * len(suiting)
        entry = outline.entry(harness.task.entry, harness.task.is_model)
        if not outline.called(entry):
            reasons = ["the entry point is no plain function"]
        elif isinstance(holdings := await harness.holdings(next(iter(self._planter.pinned), seed)), Verdict):
            reasons = [holdings.reason]
        else:
            reasons = await asyncio.gather(*(self._write(seed, entry, holdings, shapes, at) for at in suiting))
        if all(reasons) and not is_draft(seed):
            self.note = f"There is no draft from PyTorch: {reasons[0].rstrip('.')}."

    async def _write(self, seed: str, entry: str, holdings: Holdings, shapes: list[Shape], style: Style) -> str:
        """One draft serves all the shapes that it can. Returns why there is none, or nothing."""
        harness, taken, left = self._harness, frames.kept_names(seed, entry), shapes
        is_written = False
        has_exact_products = style == Style(templates=True) and harness.task.dtype == "float32"
        while left := [at for at in left if self._has_room_to_gain(at)]:
            async with self._workers:
                draft = await harness.draft(seed, holdings, left[0], style, taken)
            if isinstance(draft, Verdict):
                return draft.reason * (not is_written)
            for number, written in enumerate(frames.in_place_of(seed, entry, draft)):
                plain = await self._prepared(with_sizes_compiled_in, written)
                split = await self._prepared(on_tensor_cores, plain) if has_exact_products else plain
                for source in dict.fromkeys([split] if number else [split, plain]):
                    for shape in (at for at in left if at in draft.shapes):
                        self._written.put_nowait(Proposal(source, shape, DRAFT, generation=1))
            left, is_written = [at for at in left if at not in draft.shapes], True
        return ""

    async def _prepared(self, step: Callable[[str], str], source: str) -> str:
        """A draft is whole without the step, so a fault in its move must not end the search."""
        try:
            return await self._harness.aside(step, source)
        except Exception as error:
            self.note = f"A move failed on a draft, which was tried without it: {error!r}."
            return source


def with_sizes_compiled_in(source: str) -> str:
    """As `torch.compile` has them at first. The export takes those out again that vary within a winner's domain."""
    return _throughout(CONSTEXPR, source)


def on_tensor_cores(source: str) -> str:
    """Inductor's exact float32 products are too far behind cuBLAS to be tuned. Split ones are ahead of it at once."""
    return _throughout(SPLIT_DOT, source)


def _throughout(move: Move, source: str) -> str:
    for action in move.actions(source):
        source = move.take(source, action)
    return source
