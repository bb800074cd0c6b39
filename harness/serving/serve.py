"""A worker's life: set up for its role, then answer requests until the driver goes."""

import gc
import importlib
import os
import signal
import socket
import tempfile
import traceback
from pathlib import Path
from typing import Any

from harness.candidate.ranks import RANKS
from harness.candidate.tamper import SEAL
from harness.compile.builder import Builder
from harness.hooks import internals
from harness.judges.baseline import Baseline
from harness.judges.gpu import GpuJudge
from harness.judges.judge import InterpreterJudge, Judge
from harness.suite.inspector import Inspector
from harness.values.seat import Seat
from harness.values.stage import PROGRESS, Stage
from harness.values.verdict import Refusal, Status, Verdict
from harness.workers import confinement
from harness.workers.cards import pin_cards
from harness.workers.requests import Request
from harness.workers.wire import Reply, pack, receive


class Helper:
    """Runs the driver's own pure functions, and never a candidate."""

    def __init__(self) -> None:
        # They make syntax trees by the thousand, and at the default rate collecting takes a third of the time.
        gc.set_threshold(100_000)

    def apply(self, module: str, function: str, argument: object) -> object:
        return getattr(importlib.import_module(module), function)(argument)

    def is_healthy(self) -> bool:
        return True


_ROLES: dict[str, type[Builder | Judge | Helper | Inspector | Baseline]] = {
    "builder": Builder,
    "gpu": GpuJudge,
    "interpreter": InterpreterJudge,
    "helper": Helper,
    "inspector": Inspector,
    "baseline": Baseline,
}


def preload() -> None:
    """Do once, before the fork, what each worker would otherwise do on its first candidate."""
    internals.preload()
    Builder.preload()


def serve(role: str, seat: Seat, channel: socket.socket) -> None:
    send = channel.sendall
    pid = os.getpid()
    try:
        PROGRESS.send = lambda stage: send(pack(stage))
        if runs_candidates := issubclass(_ROLES[role], Builder | Judge):
            confinement.prepare()
        if seat.cards:
            pin_cards(seat.visible)
        if seat.size > 1:
            RANKS.join(seat)
        service = _ROLES[role]()
        if runs_candidates:
            os.environ["TMPDIR"] = tempfile.tempdir = os.getcwd()
            # NCCL opens its sockets and its shared memory at the first collective.
            shared = [Path(seat.meeting).parent, Path("/dev/shm")] if seat.size > 1 else []
            writable = [Path.cwd(), Path(os.environ["TRITON_CACHE_DIR"]), *shared]
            confinement.confine(writable, keeps_sockets=seat.size > 1)
        broken_seal = SEAL.close()
    except Exception:
        send(pack(Reply(None, retire=True, bug=traceback.format_exc())))
        return
    send(pack(Reply(None)))
    while request := receive(channel):
        PROGRESS.stage = Stage("starting", is_task=False)
        reply = _answer(service, request)
        if os.getpid() != pid:
            return  # The candidate forked, and this is the child.
        # `torch.compile` patches torch.
        if not isinstance(service, Baseline) and (patched := broken_seal()):
            reply = Reply(Verdict(Status.REJECTED, patched), retire=True)
        elif not service.is_healthy():
            reply = Reply(reply.value, retire=True, bug=reply.bug)
        send(pack(reply))
        if reply.retire:
            signal.pause()  # The driver is about to end it, and the request that may be waiting is for the next worker.


def _answer(service: object, request: Request[Any]) -> Reply:
    try:
        return Reply(getattr(service, request.method)(**request.arguments))
    except Refusal as refusal:
        return Reply(refusal.verdict, retire=refusal.retire)
    except Exception:
        return Reply(None, retire=True, bug=traceback.format_exc())
