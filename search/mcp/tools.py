"""khone as tools for an agent, over the Model Context Protocol. The workers stay warm between calls."""

import asyncio
import functools
import glob
import hashlib
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

from harness import DiskFull, Harness, Task, UsageError, Verdict, load_task
from harness.client.admission import admit
from harness.client.evaluation import prepared
from harness.client.solutions import opened
from harness.errors import WorkerError
from harness.source.text import code_in, inspect_source, read_source
from harness.suite.roofline import Peak
from harness.suite.suite import read_suite
from harness.values.leniency import Leniency
from search.draft.frames import NO_KERNEL
from search.driver.driver import Driver, Options, Progress
from search.moves import MOVES
from search.offline.run import open_runs
from search.offline.summary import summarise
from search.sites.knobs import knobs
from search.source.canonical import khash
from search.source.interface import interface

_WARM_TASKS = 2
_PROGRESS_S = 2.0
_INSTRUCTIONS = (
    "Write a Triton kernel for a task, check it until it is right, then tune it. A task is a built-in name, a task"
    " folder or a benchmark's problem. A source is the text of a Python file, which defines run(*inputs)."
)


class Tools:
    def __init__(self, device: str, runs: Path) -> None:
        self._device, self._runs = device, runs
        self._warm: dict[Task, Harness] = {}
        # The card never times two kernels at once.
        self._card = asyncio.Lock()

    async def tasks(self, name: str | None = None, root: str | None = None) -> dict[str, Any]:
        """List the built-in tasks, or those in the folder `root`. With `name`: that task's reference and seed."""
        if name:
            task = load_task(Path(root, name) if root else name)
            return {key: getattr(task, key) for key in ("name", "description", "metric", "dtype", "code", "seed")}
        suite = read_suite(Path(root) if root else None)
        return {"tasks": [entry.row(Peak()) for entry in suite.entries], "broken": suite.broken}

    async def check(
        self,
        task: str,
        source: str,
        entry: str = "run",
        tolerance: float | None = None,
        waive: Sequence[str] = (),
        context: Context | None = None,
    ) -> dict[str, Any]:
        """Put a kernel file through the full gate. Gives a status, a reason to act on, a reward and the times."""
        loaded, source, refused = prepared(task, source, entry, None, ())
        if refused:
            return refused.to_dict()
        async with _reporting(context) as say, self._card:
            say("checking")
            harness = self._warm.pop(loaded, None) or Harness(loaded, self._device)
            try:
                if not hasattr(harness, "survey") and (broken := await harness.start()):
                    return broken.to_dict()
                harness.allow(Leniency.of(tolerance, (*waive, *loaded.leniency.waived)))
                verdict = await admit(harness, source)
                self._warm[loaded] = harness
            finally:
                if loaded not in self._warm:
                    harness.close()
            self.cool(keep=_WARM_TASKS)
        return verdict.to_dict()

    async def knobs(self, source: str) -> dict[str, Any]:
        """What can be tuned in a kernel file, and which rewrites apply to it. It is not run."""
        if refused := inspect_source(source := code_in(source)):
            raise UsageError(refused.reason)
        return {**knobs(source), "moves": [move.name for move in MOVES if not move.why_not(source)]}

    async def tune(
        self,
        task: str,
        source: str | None = None,
        seconds: float | None = None,
        trials: int | None = None,
        entry: str = "run",
        tolerance: float | None = None,
        waive: Sequence[str] = (),
        context: Context | None = None,
    ) -> dict[str, Any]:
        """Search for a faster correct version of a kernel file, by default the task's seed. The same call resumes.

        A task with no kernel starts from Inductor's draft of its reference.
        Gives the figures, the run's folder, and in `best` the winner's source.
        """
        loaded = replace(load_task(task), entry=entry, leniency=Leniency.of(tolerance, waive))
        seed = (loaded.seed or NO_KERNEL) if source is None else code_in(source)
        if not isinstance(found := opened(loaded, seed), Verdict):
            loaded, seed = found
        folder = self._folder(f"{loaded.name}-{loaded.digest[:4]}", seed)
        # The folder's own copy differs from this source in no more than comments and names that no caller sees.
        seed = read_source(folder / "seed.py") if (folder / "seed.py").exists() and seed != NO_KERNEL else seed
        async with _reporting(context) as say, self._card:
            self.cool()
            options = Options(folder, trials=trials, time=seconds, device=self._device)
            summary = await Driver(loaded, seed, options, lambda now: say(_described(now))).run(on_signals=False)
        best = (folder / "best.py").read_text(encoding="utf-8") if summary.verified else None
        return summary.to_dict() | {"best": best}

    async def trace_summary(self, folder: str) -> dict[str, Any]:
        """What made a run's kernel fast: the winners, their lineage, gains by move, knob importance and failures."""
        return summarise(open_runs([Path(folder)]))

    def _folder(self, prefix: str, source: str) -> Path:
        """Another release may have named this seed's folder by another hash."""
        key = khash(source), interface(source)
        if not (named := self._runs / f"{prefix}{hashlib.sha256(ascii(key).encode()).hexdigest()[:8]}").exists():
            for seed in sorted(self._runs.glob(f"{glob.escape(prefix)}{'?' * 8}/seed.py")):
                with suppress(UsageError):
                    if (khash(theirs := read_source(seed)), interface(theirs)) == key:
                        return seed.parent
        return named

    def cool(self, keep: int = 0) -> None:
        for task in list(self._warm)[: max(0, len(self._warm) - keep)]:
            self._warm.pop(task).close()


def server(device: str, runs: Path) -> MCPServer:
    tools = Tools(device, runs)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        try:
            yield
        finally:
            tools.cool()

    made: MCPServer = MCPServer("khone", instructions=_INSTRUCTIONS, log_level="WARNING", lifespan=lifespan)
    for tool in (tools.tasks, tools.check, tools.knobs, tools.tune, tools.trace_summary):
        made.tool()(_served(tool))
    return made


@asynccontextmanager
async def _reporting(context: Context | None) -> AsyncIterator[Callable[[str], None]]:
    """Clients give up on a call that stays silent for a minute. Yields the function that sets the message."""
    began, latest = time.monotonic(), deque(["waiting for the card"], maxlen=1)

    async def report() -> None:
        while context:
            # Progress must rise with every notification, and only the time always does.
            await context.report_progress(time.monotonic() - began, message=latest[0])
            await asyncio.sleep(_PROGRESS_S)

    reporter = asyncio.create_task(report())
    try:
        yield latest.append
    finally:
        reporter.cancel()


def _described(progress: Progress) -> str:
    return f"{progress.phase}: {sum(progress.statuses.values())} trials"


def _served(tool: Callable[..., Awaitable[dict[str, Any]]]) -> Callable[..., Awaitable[dict[str, Any]]]:
    @functools.wraps(tool)
    async def call(**arguments: Any) -> dict[str, Any]:
        # The SDK cancels again at every await, so the tool gets a task of its own in which to clean up.
        task = asyncio.ensure_future(tool(**arguments))
        try:
            return await asyncio.shield(task)
        except (UsageError, WorkerError, DiskFull) as error:
            raise ToolError(str(error)) from error
        finally:
            task.cancel()

    return call
