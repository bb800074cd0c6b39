"""The driver's end. Workers share no files, so a candidate is judged where it was compiled."""

import asyncio
import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from distributed import Client

from harness.cluster import node
from harness.errors import UsageError, WorkerError
from harness.task import Survey
from harness.values.verdict import Figures, Status, Verdict
from harness.workers.executor import commonest, platform
from harness.workers.requests import Compile, CompileReference, LoadTask, Prepare, R, Request, RunTrial

_CONNECT_S = 10
_POLL_S = 1.0
_REMEMBERED_BUILDS = 4_000
_KILLER = Verdict(Status.CRASH, "two cluster workers were lost while they ran it, so it goes to no third")


@dataclass(eq=False)
class _Member:
    address: str
    builders: int = 0
    calls: set[asyncio.Future[Any]] = field(default_factory=set)
    built: dict[int, None] = field(default_factory=dict)


class _Lost(Exception):
    pass


class DaskExecutor:
    def __init__(
        self,
        address: str,
        device: str,
        owner: str,
        env: Mapping[str, str] | None = None,
        patience_s: float = 60,
        is_bulk: bool = False,
    ) -> None:
        """`owner` names the run, so a resumed one gets its workers back at once. `patience_s` is the wait for one.

        With `is_bulk`, any worker may judge any candidate.
        """
        self._is_bulk = is_bulk
        self._homes: dict[int, _Member] = {}
        self.notes: list[str] = []
        self._address, self._device, self._env, self._patience_s = address, device, dict(env or {}), patience_s
        self._owner = hashlib.sha256(owner.encode(errors="replace")).hexdigest()
        self._client: Any = None
        self._members: dict[str, _Member] = {}
        self._joining: dict[str, _Member] = {}
        self._refused: dict[str, str] = {}
        self._survey: Survey | None = None
        self._warm_up: Sequence[Prepare] = ()
        self._background: set[asyncio.Task[Any]] = set()
        self._killers: set[int] = set()
        self._retrying = asyncio.Lock()

    @property
    def parallelism(self) -> int:
        return sum(member.builders for member in self._members.values()) or 1

    @property
    def judges(self) -> int:
        return len(self._members) or 1

    async def start(self, survey: LoadTask) -> Survey | Verdict:
        if (ranks := survey.task.gpus) > 1:
            return Verdict(Status.UNSUPPORTED, f"the task needs {ranks} GPUs at once, and a cluster's worker has one")
        try:
            self._client = await Client(self._address, asynchronous=True, set_as_default=False, timeout=_CONNECT_S)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {self._address}: {error}") from error
        self._request, deadline = survey, time.monotonic() + self._patience_s
        self._spawn(self._follow())
        while True:
            members = [_Member(address) for address in await self._listed()]
            answers = dict(zip(members, await asyncio.gather(*map(self._enlist, members)), strict=True))
            if surveys := {member: found for member, found in answers.items() if isinstance(found, Survey)}:
                self._survey = commonest(surveys)
                for member, found in answers.items():
                    await self._admit(member, found)
                return self._survey
            if verdict := next((found for found in answers.values() if isinstance(found, Verdict)), None):
                return verdict
            if time.monotonic() > deadline or (
                answers and not any("another run" in str(at) for at in answers.values())
            ):
                raise UsageError(self._no_worker({member.address: str(why) for member, why in answers.items()}))
            await asyncio.sleep(_POLL_S)

    async def warm_up(self, requests: Sequence[Prepare]) -> None:
        self._warm_up = requests
        calls = [self._send(member, "warm_up", requests) for member in self._members.values()]
        await asyncio.gather(*calls, return_exceptions=True)

    async def compile(self, request: Request[R], is_wanted: Callable[[], bool] = lambda: True) -> R | Verdict | None:
        return await self._with_one_retry("compile", request) if is_wanted() else None

    async def judge(self, request: Request[R]) -> R | Verdict:
        return await self._with_one_retry("judge", request)

    async def baseline(self, request: CompileReference) -> tuple[Figures, ...] | Verdict:
        try:
            found: tuple[Figures, ...] | Verdict = await self._send(
                (await self._some_members())[0], "baseline", request
            )
        except _Lost:
            return Verdict(Status.CRASH, "its worker was lost")
        return found

    async def stop(self) -> None:
        for task in self._background:
            task.cancel()
        if self._client:
            calls = [self._send(member, "stop") for member in (*self._members.values(), *self._joining.values())]
            # A worker that does not hear of it lets the loan lapse.
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 1.5)
            with suppress(OSError, TimeoutError):
                await asyncio.wait_for(self._client.close(), 1)

    async def _with_one_retry(self, verb: str, request: Request[R]) -> R | Verdict:
        key = hash(request.suspect)
        if key in self._killers:
            return _KILLER
        with suppress(_Lost):
            return await self._attempt(verb, request)
        # One at a time, so that a bystander's second try is never beside the culprit's.
        async with self._retrying:
            if key in self._killers:
                return _KILLER
            try:
                return await self._attempt(verb, request)
            except _Lost:
                if not request.suspect:
                    raise WorkerError(self._no_worker(self._refused)) from None
                self._killers.add(key)
                return _KILLER

    async def _attempt(self, verb: str, request: Request[R]) -> R | Verdict:
        members = await self._some_members()
        if self._is_bulk and request.suspect:
            members = [self._home_of(request.suspect, members)]
        if verb == "compile":
            member = members[0] if request.urgent else min(members, key=lambda at: len(at.calls) / at.builders)
            return await self._build(member, request)
        ready = [at for at in members if all(_key(build) in at.built for build in request.builds)]
        member = min(ready or members, key=lambda at: len(at.calls)) if isinstance(request, RunTrial) else members[0]
        for build in request.builds:
            if _key(build) not in member.built:
                await self._build(member, build)
        result: R | Verdict = await self._send(member, "judge", replace(request, builds=()))
        return result

    def _home_of(self, source: str, members: list[_Member]) -> _Member:
        """All of one candidate's requests go to the worker that has its binaries."""
        if self._homes.get(key := hash(source)) not in members:
            taken = Counter(self._homes.values())
            self._homes[key] = min(members, key=lambda at: (len(at.calls), taken[at]))
        if len(self._homes) > _REMEMBERED_BUILDS:
            del self._homes[next(iter(self._homes))]
        return self._homes[key]

    async def _build(self, member: _Member, request: Request[R]) -> R | Verdict:
        result: R | Verdict = await self._send(member, "compile", request)
        if isinstance(request, Compile):
            member.built[_key(request)] = None
        for old in list(itertools.islice(member.built, max(0, len(member.built) - _REMEMBERED_BUILDS))):
            del member.built[old]
        return result

    async def _send(self, member: _Member, verb: str, *arguments: Any) -> Any:
        run = self._client.run(node.answer, self._owner, verb, *arguments, workers=[member.address])
        call = asyncio.ensure_future(run)
        member.calls.add(call)
        try:
            await asyncio.wait([call])
        finally:
            member.calls.discard(call)
            call.cancel()
        result = node.Unavailable("it left") if call.cancelled() else call.exception()
        if result or isinstance(result := call.result()[member.address], node.Unavailable):
            self._lose(member)
            raise _Lost(str(result) or type(result).__name__)
        if isinstance(result, Exception):
            raise result
        return result

    def _lose(self, member: _Member) -> None:
        if self._members.get(member.address) is member:
            del self._members[member.address]
            self.notes.append(f"Worker {member.address} was lost, and its trials were tried again on another.")
        for call in member.calls:
            call.cancel()

    async def _some_members(self) -> list[_Member]:
        deadline = time.monotonic() + self._patience_s
        while not self._members:
            if time.monotonic() > deadline:
                raise WorkerError(f"{self._no_worker(self._refused)}. The same command resumes")
            await asyncio.sleep(0.1)
        return list(self._members.values())

    async def _follow(self) -> None:
        """Keep the loans alive, and take in workers that arrive, as a batch queue's do."""
        while True:
            await asyncio.sleep(_POLL_S)
            listed = await self._listed()
            known = self._members | self._joining
            for address, member in known.items():
                self._spawn(self._send(member, "hold")) if address in listed else self._lose(member)
            for address in listed if self._survey else ():
                if address not in known and address not in self._refused:
                    self._joining[address] = _Member(address)
                    self._spawn(self._join(self._joining[address]))

    async def _join(self, member: _Member) -> None:
        await self._admit(member, await self._enlist(member))
        if member.address in self._members:
            await self._send(member, "warm_up", self._warm_up)

    async def _enlist(self, member: _Member) -> Survey | Verdict | str:
        """What it found, or why it cannot be used."""
        self._joining[member.address], settings = member, (self._device, self._env, self._request)
        try:
            answer: tuple[Survey | Verdict, int] = await self._send(member, "start", *settings)
        except (_Lost, OSError, UsageError, WorkerError) as error:
            self._joining.pop(member.address, None)
            return str(error)
        found, member.builders = answer
        return found

    async def _admit(self, member: _Member, found: Survey | Verdict | str) -> None:
        assert self._survey
        self._joining.pop(member.address, None)
        if isinstance(found, Survey) and platform(found) == platform(self._survey):
            self._members[member.address] = member
            return
        unlike = isinstance(found, Survey) and f"it has {platform(found)}, and the run has {platform(self._survey)}"
        self._refused[member.address] = why = unlike or str(getattr(found, "reason", found))
        self.notes.append(f"Worker {member.address} was refused: {why}.")
        with suppress(_Lost):
            await self._send(member, "stop")

    async def _listed(self) -> list[str]:
        try:
            return sorted(await asyncio.wait_for(self._client.scheduler.ncores(), _CONNECT_S))
        except (OSError, TimeoutError, AttributeError):  # A client that has lost its scheduler has none to call.
            return []

    def _spawn(self, work: Any) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())

    def _no_worker(self, refused: Mapping[str, str]) -> str:
        reasons = "".join(f"; {address}: {why}" for address, why in refused.items())
        return f"the cluster at {self._address} has no usable worker{reasons or '; start one with `dask worker`'}"


def _key(build: Compile) -> int:
    return hash((build.source, build.shape, build.part))
