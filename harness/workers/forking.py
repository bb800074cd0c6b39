"""The driver's handle on a fork server. One lasts as long as the process, so only the first check imports torch."""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping

from harness.values.seat import Seat
from harness.workers.environment import worker_environment, worker_path

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from harness.serving.fork_server import main; main(int(sys.argv[1]))"


class ForkServer:
    def __init__(self, interpret: bool, env: Mapping[str, str] | None = None) -> None:
        self.environment = worker_environment(interpret, env)
        self.owner = os.getpid()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the fork server
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, str(theirs.fileno()), *worker_path()],
                env=self.environment,
                cwd=tempfile.mkdtemp(prefix="khone-"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                # Ctrl-C is for the driver, which then ends the workers.
                start_new_session=True,
            )

    def fork(self, role: str, seat: Seat) -> socket.socket:
        """Ask for a worker. The request waits in the socket until the fork server has finished importing."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [pickle.dumps((role, seat))], [theirs.fileno()])
        return ours

    def last_words(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip()[-2_000:]


_servers: dict[bool, ForkServer] = {}
_lock = threading.Lock()


def fork_server(interpret: bool, env: Mapping[str, str] | None = None) -> ForkServer:
    with _lock:
        known = _servers.get(interpret)
        alive = known and known.owner == os.getpid() and known.process.poll() is None
        if not (known and alive and known.environment == worker_environment(interpret, env)):
            _servers[interpret] = ForkServer(interpret, env)
        return _servers[interpret]
