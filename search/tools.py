"""khone as tools for an agent, over the Model Context Protocol. The workers stay warm between calls."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from harness import DiskFull, Harness, Task, UsageError, load_task
from harness.admission import admit
from harness.errors import WorkerError
from harness.leniency import Leniency
from harness.source import code_in, inspect_source, read_source
from harness.suite.roofline import Peak
from harness.suite.suite import read_suite
from search.driver import Driver, Options
from search.moves import MOVES
from search.offline.run import open_runs
from search.offline.summary import summarise
from search.source.canonical import khash
from search.source.knobs import knobs

_WARM_TASKS = 2
_INSTRUCTIONS = (
    "Write a Triton kernel for a task, check it until it is right, then tune it. A task is a built-in name, a task"
    " folder or a KernelBench problem file. A source is the text of a Python file, which defines run(*inputs)."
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
        self, task: str, source: str, entry: str = "run", tolerance: float | None = None, waive: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Put a kernel file through the full gate. Gives a status, a reason to act on, a reward and the times."""
        loaded, source = load_task(task), code_in(source)
        if refused := inspect_source(source):
            return replace(refused, metric=loaded.metric).to_dict()
        async with self._card:
            harness = self._warm.pop(loaded, None) or Harness(loaded, self._device)
            try:
                if not hasattr(harness, "survey") and (broken := await harness.start()):
                    return broken.to_dict()
                harness.task = replace(loaded, entry=entry, leniency=Leniency.of(tolerance, waive))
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
        return {**knobs(source), "moves": [move.name for move in MOVES if move.variants(source)]}

    async def tune(
        self,
        task: str,
        source: str | None = None,
        seconds: float | None = None,
        trials: int | None = None,
        entry: str = "run",
        tolerance: float | None = None,
        waive: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Search for a faster correct version of a kernel file, by default the task's seed. The same call resumes.

        Gives the figures, the run's folder, and in `best` the winner's source.
        """
        loaded = replace(load_task(task), entry=entry, leniency=Leniency.of(tolerance, waive))
        if (seed := loaded.seed if source is None else code_in(source)) is None:
            raise UsageError(f"{task} has no kernel of its own; give a source")
        folder = self._runs / f"{loaded.name}-{loaded.digest[:4]}{khash(seed)[:8]}"
        # The folder's own copy differs from this source in no more than names and comments.
        seed = read_source(folder / "seed.py") if (folder / "seed.py").exists() else seed
        async with self._card:
            self.cool()
            summary = await Driver(loaded, seed, Options(folder, trials, seconds, self._device)).run(on_signals=False)
        best = (folder / "best.py").read_text(encoding="utf-8") if summary.verified else None
        return summary.to_dict() | {"best": best}

    async def trace_summary(self, folder: str) -> dict[str, Any]:
        """What made a run's kernel fast: the winners, their lineage, gains by move, knob importance and failures."""
        return summarise(open_runs([Path(folder)]))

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
