"""One command's worth of a run: open the folder, resume, search until told to stop, and leave the results."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from harness import DiskFull, Harness, Status, Task, Verdict
from harness.client.admission import advise
from harness.client.solutions import describing, is_json, opened
from harness.source.outline import Outline
from harness.source.text import inspect_source
from harness.values.draft import Style
from harness.workers.executor import Executor
from harness.workers.local import LocalExecutor
from search.domains.keeper import Keeper
from search.domains.recorded import over_workloads
from search.draft import frames
from search.driver import deadlines, steering
from search.driver.baseline import Baseline
from search.driver.interrupts import in_background, on_stop_signals
from search.driver.options import Options
from search.driver.progress import Progress
from search.evolve import SAMPLERS
from search.evolve.warm import lessons_in
from search.extras import require
from search.moves import Move
from search.moves.contained import contained
from search.record.folder import RunFolder
from search.record.summary import Summary
from search.source.scopes import parse
from search.spaces.priors import steering_label

if TYPE_CHECKING:
    from search.agent.proposer import Proposer
    from search.draft.drafts import Drafts
    from search.loop.loop import Loop
    from search.loop.planting import Planter
    from search.record.mirror import Mirror

__all__ = ["Driver", "Options", "Progress"]

_FLUSH_S = 0.25
_STORAGE_PATIENCE_S = 300
_OF_ONE_DRAFT = (Status.WRONG, Status.REJECTED, Status.COMPILE_ERROR, Status.OUT_OF_RESOURCES, Status.CRASH)


class Driver:
    def __init__(self, task: Task, seed: str, options: Options, show: Callable[[Progress], None] | None = None) -> None:
        self._afresh = partial(Driver, task, seed, options, show)
        found = opened(task, seed)
        self._foreign = found if isinstance(found, Verdict) else None
        options = replace(options, origin=None) if task.published and is_json(seed) else options
        task, seed = (task, seed) if isinstance(found, Verdict) else found
        self.task, self.seed, self.options = (task := over_workloads(task)), seed, options
        self.harness = Harness(
            task, options.device, options.target, options.timeout, _executor(options), options.profile.env
        )
        self.folder = RunFolder(options.out)
        self.summary = Summary(task.name, task.metric, str(options.out), stopped="interrupted")
        self._show = show or (lambda progress: None)
        self._loop: Loop | None = None
        self._proposer: Proposer | None = None
        self._mirror: Mirror | None = None
        self._phase = "starting"
        self._keeper: Keeper | None = None
        self._drafts: Drafts | None = None
        self._baseline: Baseline | None = None
        self._awaits_draft = False
        self._styles: Sequence[Style] = ()
        """Those in which the seed can still be drafted, until one has passed."""

    async def run(self, on_signals: bool = True) -> Summary:
        """With `on_signals`, SIGINT and SIGTERM end it early, with everything written."""
        summary = await self._attempt(on_signals)
        if not (self._styles and summary.status in _OF_ONE_DRAFT):
            return summary
        other = self._afresh()
        other._styles = self._styles
        other.folder.notes.append(f"Inductor drafted again in another style, since {summary.reason.rstrip('.')}.")
        again = await other.run(on_signals)
        return summary if again.stopped == "failed" and not again.trials else again

    async def _attempt(self, on_signals: bool) -> Summary:
        with self.folder:
            if refused := self._take_seed():
                return self._failed(refused, "the seed")
            with self.harness:
                work = asyncio.create_task(self._work())
                if on_signals:
                    on_stop_signals(partial(self._interrupt, work))
                try:
                    while not work.done():
                        self._publish()
                        await asyncio.wait([work], timeout=_FLUSH_S)
                finally:
                    work.cancel()
                    for side in (self._drafts, self._baseline):
                        if side:
                            side.close()
                    await asyncio.wait([work])
                    await self.harness.executor.stop()
            if work.cancelled():
                self.summary = replace(self.summary, stopped="interrupted")
            elif error := work.exception():
                with suppress(DiskFull):
                    self._publish()
                raise error
            return self._close()

    def _interrupt(self, work: asyncio.Task[None]) -> None:
        """The work may be over already, and then no other attempt must follow."""
        self._styles = ()
        work.cancel()

    def _take_seed(self) -> Verdict | None:
        """Unless Inductor has to write it, which needs the workers."""
        if self._foreign:
            return self._foreign
        is_wanted = frames.needs_draft(self.task, self.seed) and not (self.options.agent or self.options.no_draft)
        self._awaits_draft = is_wanted or frames.is_output_code(self.seed)
        if not self._awaits_draft:
            self.folder.require_same_inputs(self.task, self.seed)
        return None if self.options.agent else inspect_source(self.seed)

    async def _draft_seed(self) -> Verdict | None:
        from search.draft.seeds import drafted_seed

        self._phase = "drafting a kernel with Inductor"
        seed, self._styles = await drafted_seed(self.harness, self.seed, self.folder.earlier_seed(), self._styles)
        if isinstance(seed, Verdict):
            return seed
        self.folder.require_same_inputs(self.task, seed)
        self.seed, self._awaits_draft, self.options = seed, False, replace(self.options, origin=None)
        return None

    async def _work(self) -> None:
        starting = asyncio.create_task(self.harness.start())
        try:
            await asyncio.sleep(0)
            # Optuna and Arrow take a second to import, which now overlaps with torch's import in the fork server.
            from search.driver import closing  # noqa: F401

            lessons = lessons_in(list(map(Path, self.options.warm_start))) if self.options.warm_start else []
            if self.options.storage:
                from search.record.mirror import Mirror

                self._mirror = await in_background(Mirror, self.options.storage)
            broken = await starting
        finally:
            starting.cancel()
        if broken:
            self.summary = self._failed(broken, "the seed" if self.task.examples or self.task.launches else "the task")
            return
        if self._awaits_draft and (refused := await self._draft_seed()):
            self.summary = self._failed(refused, "drafting a kernel")
            return
        options, survey = self.options, self.harness.survey
        self.folder.begin(survey, self.seed, options.origin)
        self.folder.describe(self.task, survey, describing(self.task, self.seed))
        self.folder.write_profile(options.resolved_profile(self.task).dump())
        has_limit = options.trials is not None or options.time is not None
        moves = [contained(move, self.folder.notes.append) for move in options.moves(survey)]
        loop, planter = self._resumed(moves, go_on=has_limit)
        self._loop = loop
        self._keeper = keeper = Keeper(self.harness, self.folder, loop.leaders, loop.openings, self.seed)
        self._phase = "judging the seed"
        # The GPU makes its inputs and answers while the seed compiles.
        warming = self.harness.warm_up(self.seed) if loop.has_room() else asyncio.sleep(0)
        is_searching = loop.has_room(beyond=len(survey.timed_shapes) - len(loop.leaders.seeds))
        if self._drafts and is_searching:
            self._drafts.begin()
        failed, _ = await asyncio.gather(self._plant(planter), warming)
        if failed:
            self.summary = self._failed(failed, "the seed")
            return
        self._styles = ()
        if is_searching and survey.timed and survey.operators and self.task.gpus == 1:
            self._baseline = Baseline(self.harness)
        await keeper.begin(planter.configs)
        for first in loop.leaders.seeds.values():
            # An autotuner would overrule any knob that was set under it.
            is_autotuned = planter.pinned and first.source == planter.seed
            base = replace(first, source=planter.pinned[0]) if is_autotuned else first
            loop.openings.add(steering.first_candidates(base, loop.space, lessons, moves))
        self._phase = "searching"
        began = time.monotonic()
        stopped = await self._search(
            loop, lambda: deadlines.for_search(options, self.harness, keeper.expected_s(), began)
        )
        self._phase = "confirming the winners"
        self._publish()
        deadline = deadlines.for_domains(options, keeper.last_checks_s())
        ended = await keeper.finish(replace(self.summary, stopped=stopped), deadline)
        if isinstance(ended, Verdict):
            # A resumed run's seed may fail a check that it has never faced.
            advised = await advise(self.harness, planter.seed, ended)
            ended = self._failed(advised, "best.py, which now holds the seed instead,")
        elif self._baseline and ended.verified:
            self.summary = ended
            ended = await self._baseline.added_to(ended, deadlines.for_command(options))
        self.summary = ended

    def _resumed(self, moves: list[Move], go_on: bool) -> tuple["Loop", "Planter"]:
        from search.agent.ledger import Ledger
        from search.agent.prompt import Briefing
        from search.agent.proposer import Proposer
        from search.draft.drafts import Drafts
        from search.loop.loop import Loop
        from search.loop.planting import Planter
        from search.record.recorder import Recorder

        options, task, survey, random = self.options, self.task, self.harness.survey, Random()
        recorder = Recorder(self.folder, task, survey, options.began, survey.operators)
        space = steering.space_for(options, task, survey, self.seed, steering_label(task, survey))
        sampler = (options.own_sampler or SAMPLERS[options.sampler])(random, moves)
        limits = steering.limits_for(options, task, survey)
        loop = Loop(self.harness, sampler, recorder, options.trials, go_on, space, limits)
        if options.agent:
            entry = Outline(parse("" if inspect_source(self.seed) else self.seed)).entry(task.entry, task.is_model)
            briefing = Briefing(task, survey, entry)
            self._proposer = Proposer(options.agent, loop, Ledger(self.folder.replies), briefing, random)
        if self._mirror:
            self._mirror.begin(task.name, task.metric, survey, self.folder.run_id)
            recorder.observers.append(self._mirror.record)
            recorder.on_flush.append(self._mirror.flush)
        planter = Planter(loop, self.seed, exactly=not options.allow_lossy)
        if options.drafts_beside_seed and survey.operators and task.gpus == 1 and not frames.lacks_kernel(self.seed):
            self._drafts = Drafts(loop, planter)
        recorder.resume()
        random.seed(f"{options.seed} {recorder.count}")
        return loop, planter

    async def _plant(self, planter: "Planter") -> Verdict | None:
        """The seed's verdict, if it fails."""
        if not (failed := await planter.plant()):
            return None
        if self._proposer and failed.status is not Status.TASK_ERROR:
            self._phase = "asking the agent for a first kernel"
            return await planter.cure_by(self._proposer, failed, deadlines.for_command(self.options))
        return await planter.refusal(failed)

    async def _search(self, loop: "Loop", deadline: Callable[[], float]) -> str:
        """Search, and say why it stopped. The deadline moves with the leaders."""
        if time.monotonic() >= deadline():
            return "time"
        search = asyncio.create_task(loop.search(*(at for at in (self._proposer, self._drafts) if at)))
        try:
            while not search.done() and (left := deadline() - time.monotonic()) > 0:
                await asyncio.wait([search], timeout=min(left, _FLUSH_S))
            # Trials in flight get a moment to finish: cancelling one costs its worker.
            loop.stopping = not search.done()
            await asyncio.wait([search], timeout=deadlines.GRACE_S)
            stopped = time.monotonic()
            while not search.done() and time.monotonic() < stopped + loop.leaders.patience_s:
                await asyncio.wait([search], timeout=_FLUSH_S)
        finally:
            search.cancel()
            await asyncio.wait([search])
        if not search.cancelled():
            search.result()
        return "time" if loop.stopping else "converged" if loop.has_room() else "trials"

    def _publish(self) -> None:
        if not (loop := self._loop):
            self._show(Progress(self._phase))
            return
        loop.recorder.flush()
        leaders = loop.leaders
        if self._keeper:
            self._keeper.update()
        pairs = tuple((leaders.seeds[shape], best) for shape, best in leaders.best.items())
        self._show(Progress(self._phase, self.harness.survey.timed, dict(loop.recorder.statuses), pairs))

    def _failed(self, verdict: Verdict, what: str) -> Summary:
        what = "the task" if verdict.status is Status.TASK_ERROR else what
        failed = replace(self.summary, stopped="failed", tolerance=verdict.tolerance, waive=verdict.waive)
        return replace(failed, status=verdict.status.value, reason=f"{what} failed: {verdict.reason}")

    def _close(self) -> Summary:
        self._publish()
        if self.summary.stopped != "failed" and not (self.folder.best.exists() or self._awaits_draft):
            self.folder.write_best(f"# The seed, unchanged: khone stopped before it had judged anything.\n{self.seed}")
        if not (loop := self._loop):
            return replace(self.summary, notes=tuple(self.folder.notes))
        from search.driver.closing import completed

        if self._keeper and (earlier := self._keeper.earlier):
            self.summary = replace(self.summary, verified=True, shapes=earlier.shapes, domains=earlier.domains)
        if self._mirror:
            self._mirror.close(1 if self.summary.stopped == "interrupted" else _STORAGE_PATIENCE_S)
        summary = completed(self.summary, loop, self._notes(loop))
        self.folder.write_summary(summary.to_dict())
        if summary.verified:
            # Merging needs room for a second copy, and the run is whole without it.
            with suppress(DiskFull):
                loop.recorder.compact()
        return summary

    def _notes(self, loop: "Loop") -> Iterator[str]:
        yield from steering.unmatched_knobs(
            self.options, [self.seed, *(at.source for at in loop.leaders.best.values())]
        )
        yield from self.folder.notes
        yield from self.harness.executor.notes
        if self._proposer:
            yield self._proposer.note
        if self._drafts:
            yield self._drafts.note
        if self._mirror and self._mirror.failure:
            yield f"--storage lacks some trials: {self._mirror.failure}. The same command copies the rest."


def _executor(options: Options) -> Executor:
    if not options.cluster:
        return LocalExecutor(options.device, options.gpus, options.profile.env)
    require("cluster", "--cluster", "distributed")
    from harness.cluster.executor import DaskExecutor

    return DaskExecutor(
        options.cluster, options.device, f"{socket.gethostname()} {options.out.resolve()}", options.profile.env
    )
