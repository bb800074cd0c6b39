"""Messages between the driver and a worker: a length, then a pickle."""

import io
import pickle
import socket
import struct
from dataclasses import dataclass
from typing import Any

HEADER = struct.Struct("!I")
MAX_MESSAGE = 1 << 26


@dataclass(frozen=True)
class Started:
    pid: int


@dataclass(frozen=True)
class Reply:
    value: Any
    retire: bool = False
    """The worker can no longer be trusted to judge the next candidate."""
    bug: str = ""


@dataclass(frozen=True)
class Exited:
    code: int


def pack(message: object) -> bytes:
    payload = pickle.dumps(message)
    return HEADER.pack(len(payload)) + payload


def receive(channel: socket.socket) -> Any:
    """The next request from the driver, or None once it has gone."""
    header = channel.recv(HEADER.size, socket.MSG_WAITALL)
    if len(header) < HEADER.size:
        return None
    payload = bytearray()
    (size,) = HEADER.unpack(header)
    while len(payload) < size:
        if not (chunk := channel.recv(size - len(payload))):
            return None
        payload += chunk
    return pickle.loads(payload)


def unpack(payload: bytes) -> Any:
    """Decode a worker's message. Candidate code ran in that process, so only plain values are let through."""
    return _Restricted(io.BytesIO(payload)).load()


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} may not come from a worker")
        return super().find_class(module, name)


_ALLOWED = {
    __name__: {"Started", "Reply", "Exited"},
    "harness.values.card": {"Card"},
    "harness.values.build": {"Build"},
    "harness.values.draft": {"Draft", "Holdings"},
    "harness.values.precision": {"Precision"},
    "harness.values.probe": {"Agreement", "Comparison", "Operand", "Probe", "Signature", "Trace", "TracedLaunch"},
    "harness.values.stage": {"Stage"},
    "harness.task": {"Survey"},
    "harness.values.verdict": {"Figures", "Launch", "Status", "Verdict"},
}
