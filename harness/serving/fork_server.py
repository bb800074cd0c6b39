"""The process that imports torch once and forks the workers. It never touches CUDA or a candidate."""

import gc
import os
import pickle
import select
import shutil
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from harness.values.seat import Seat
from harness.workers.environment import die_with_parent
from harness.workers.wire import Exited, Started, pack


def main(descriptor: int) -> NoReturn:
    control = socket.socket(fileno=descriptor)
    scratch = os.getcwd()
    _preload(scratch)
    workers: dict[int, socket.socket] = {}
    while True:
        if select.select([control], [], [], 0.02 if workers else None)[0]:
            order, descriptors, _, _ = socket.recv_fds(control, 4096, 1)
            if not order:
                _leave(workers, scratch)
            channel = socket.socket(fileno=descriptors[0])
            role, seat = pickle.loads(order)
            pid = _fork(role, seat, channel, [control, *workers.values()])
            workers[pid] = channel
        while workers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            _kill_group(ended[0])
            with workers.pop(ended[0]) as channel, suppress(OSError):
                channel.send(pack(Exited(os.waitstatus_to_exitcode(ended[1]))), socket.MSG_DONTWAIT)


def _preload(scratch: str) -> None:
    """The imports take seconds, and a driver that is killed meanwhile must not leave this process behind."""
    parent, done = os.getppid(), threading.Event()

    def follow_parent() -> None:
        while not done.wait(0.1):
            if os.getppid() != parent:
                _leave({}, scratch)

    watcher = threading.Thread(target=follow_parent, daemon=True)
    watcher.start()
    # The imports make no garbage, and collecting would add a tenth to their time.
    gc.disable()
    from harness.serving import serve

    serve.preload()
    done.set()
    watcher.join()
    # Frozen objects are left alone by the collector, so their pages stay shared with the workers.
    gc.freeze()
    gc.enable()


def _fork(role: str, seat: Seat, channel: socket.socket, others: list[socket.socket]) -> int:
    if pid := os.fork():
        return pid
    try:
        from harness.serving import serve

        os.setpgid(0, 0)
        die_with_parent()
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        for other in others:
            other.close()
        os.dup2(1, 2)
        channel.sendall(pack(Started(os.getpid())))
        serve.serve(role, seat, channel)
    finally:
        os._exit(1)


def _kill_group(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _leave(workers: dict[int, socket.socket], scratch: str) -> NoReturn:
    for pid in workers:
        _kill_group(pid)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)
