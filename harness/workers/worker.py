"""The driver's end of one worker. Whatever happens to the process becomes a verdict."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from harness.errors import WorkerError
from harness.values.build import Build
from harness.values.seat import ANYWHERE, Seat
from harness.values.stage import Stage
from harness.values.verdict import Status, Verdict
from harness.workers import wire
from harness.workers.cache import require_space
from harness.workers.environment import resident_bytes
from harness.workers.forking import fork_server
from harness.workers.requests import R, Request

_START_LIMIT_S = 300
_POLL_S = 0.05
_POSTED_BYTES = 1 << 16
# The task's own code has a separate allowance, so a slow reference is never charged to the candidate.
_MIN_TASK_LIMIT_S = 15


class Worker:
    def __init__(
        self, role: str, interpret: bool, memory_limit: int, env: Mapping[str, str] | None = None, seat: Seat = ANYWHERE
    ) -> None:
        self._server = fork_server(interpret, env)
        self._channel = self._server.fork(role, seat)
        self._memory_limit = memory_limit
        self._buffer = bytearray()
        self._pid: int | None = None
        self._ready = False
        self.alive = True
        self.has_died = False
        """Whether the process ended by itself."""
        self.is_spent = False
        """Set to have it replaced once its present call has ended."""
        self.calls = 0

    async def ready(self) -> None:
        deadline = time.monotonic() + _START_LIMIT_S
        while not self._ready:
            match await self._next():
                case wire.Started(pid):
                    self._pid = pid
                case wire.Reply(bug=""):
                    self._ready = True
                case None if time.monotonic() < deadline:
                    pass
                case message:
                    self.kill()
                    cause = getattr(message, "bug", "") or self._server.last_words() or message or "it timed out"
                    raise WorkerError(f"a worker could not start: {cause}")

    async def call(self, request: Request[R]) -> R | Verdict:
        """The reply, or a verdict that says how the worker ended."""
        try:
            await self.ready()
        except BaseException:
            self.kill()
            raise
        with suppress(ConnectionError):
            self._channel.sendall(_packed(request))
        return await self.reply(request)

    def post(self, request: Request[Any]) -> bool:
        """Send a request while the worker is busy with another, if it is small enough that sending cannot block."""
        message = _packed(request)
        if not self.alive or len(message) > _POSTED_BYTES:
            return False
        with suppress(ConnectionError):
            self._channel.sendall(message)
        return True

    async def reply(self, request: Request[R]) -> R | Verdict:
        """As `call`, for a request that was posted."""
        began = time.monotonic()
        try:
            self.calls += 1
            result = await self._reply(request.limit_s)
        except BaseException:
            self.kill()
            raise
        if isinstance(result, Verdict) and result.status not in (Status.OK, Status.WRONG, Status.REJECTED):
            require_space()
        timed = replace(result, seconds=time.monotonic() - began) if isinstance(result, Verdict | Build) else result
        return cast("R | Verdict", timed)

    def kill(self) -> None:
        if self.alive and self._pid:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
        self.alive = False
        self._channel.close()

    async def _reply(self, limit_s: float) -> Any:
        assert self._pid
        stage = Stage("starting", is_task=False)
        limits = {False: limit_s, True: max(limit_s, _MIN_TASK_LIMIT_S)}
        spent = {False: 0.0, True: 0.0}
        last = polled = time.monotonic()
        while True:
            message = await self._next()
            now = time.monotonic()
            spent[stage.is_task] += now - last
            last = now
            match message:
                case wire.Reply():
                    return self._accept(message)
                case Stage():
                    stage = message
                case wire.Exited(code):
                    self._pid, self.has_died = None, True
                    killed = code == -signal.SIGKILL
                    return self._fail(stage, Status.OUT_OF_RESOURCES if killed else Status.CRASH, _ending(code))
                case _ if message is not None:
                    return self._fail(stage, Status.CRASH, "the process broke its link to the driver")
            if spent[stage.is_task] > limits[stage.is_task]:
                return self._fail(stage, Status.TIMEOUT, f"the limit of {limits[stage.is_task]:.3g} s ran out")
            if now - polled >= _POLL_S:
                polled = now
                if resident_bytes(self._pid) > self._memory_limit:
                    cause = f"host memory passed the limit of {self._memory_limit / 1e9:.1f} GB"
                    return self._fail(stage, Status.OUT_OF_RESOURCES, cause)

    def _accept(self, reply: wire.Reply) -> Any:
        if reply.retire:
            self.kill()
        if reply.bug:
            raise WorkerError(f"khone failed in a worker:\n{reply.bug}")
        return reply.value

    def _fail(self, stage: Stage, status: Status, cause: str) -> Verdict:
        self.kill()
        return Verdict(Status.TASK_ERROR if stage.is_task else status, f"{cause} while {stage.doing}")

    async def _next(self) -> object:
        """The next message; None if there is none yet; the exception if the link is broken."""
        try:
            if not self._complete():
                await self._readable()
                with suppress(BlockingIOError):
                    if not (chunk := self._channel.recv(1 << 18, socket.MSG_DONTWAIT)):
                        return EOFError("the link closed")
                    self._buffer += chunk
            if not (end := self._complete()):
                return None
            payload = bytes(self._buffer[wire.HEADER.size : end])
            del self._buffer[:end]
            return wire.unpack(payload)
        except Exception as error:  # Bytes from a candidate can make unpickling raise anything.
            return error

    def _complete(self) -> int:
        """Where the first message in the buffer ends, or 0 if it is not all there."""
        if len(self._buffer) < wire.HEADER.size:
            return 0
        end: int = wire.HEADER.size + wire.HEADER.unpack_from(self._buffer)[0]
        if end > wire.MAX_MESSAGE:
            raise ValueError("the message is too long")
        return end if len(self._buffer) >= end else 0

    async def _readable(self) -> None:
        loop = asyncio.get_running_loop()
        event = asyncio.Event()
        descriptor = self._channel.fileno()
        loop.add_reader(descriptor, event.set)
        timer = loop.call_later(_POLL_S, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()
            loop.remove_reader(descriptor)


def _packed(request: Request[Any]) -> bytes:
    return wire.pack(replace(request, builds=()))


def _ending(code: int) -> str:
    if code >= 0:
        return f"the process exited with status {code}"
    hint = {
        signal.SIGSEGV.value: " (an access outside its memory; check the masks and offsets)",
        signal.SIGKILL.value: " (most likely out of host memory)",
    }
    return f"the process was ended by signal {-code}, {signal.strsignal(-code)}{hint.get(-code, '')}"
