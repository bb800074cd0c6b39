"""Keeps a worker to its scratch space, off the network and away from other processes, with no privileges.

Landlock covers files, processes and signals, and namespaces stand in where it is missing. It knows only TCP among
networks, so a seccomp filter refuses sockets. Each binds the calling thread and all that it starts. So a GPU worker can
first start CUDA, which opens what it needs.
"""

import ctypes
import errno
import os
import platform
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.workers import namespaces

SWITCH = "KHONE_UNCONFINED"
"""Set it to 1 for kernels that must write files or use the network."""

_LIBC = ctypes.CDLL(None, use_errno=True)
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _IO_URING_SETUP = 444, 445, 446, 425
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER_MODE = 38, 22, 2
_EXECUTE, _WRITE, _READ, _LIST, _TRUNCATE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 14
_MAKE_DEVICES = 1 << 6 | 1 << 11
_RIGHTS_BY_VERSION = {1: 13, 2: 14}
_SCOPED_FROM, _SOCKETS_AND_SIGNALS = 6, 0b11
# Each machine's audit number, and its number for `socket`.
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_X32 = 0x40000000
_DEVICES = ("null", "zero", "nvidia*", "dxg")


def is_switched_off() -> bool:
    return os.environ.get(SWITCH) == "1"


@cache
def say_what_is_missing() -> None:
    if is_switched_off():
        return
    lacks = ["write your files", "read your other processes"] * (not (_landlock_version() or _has_namespaces()))
    if lacks := lacks + ["use the network"] * (not _has_seccomp()):
        risks = " and ".join(filter(None, [", ".join(lacks[:-1]), lacks[-1]]))
        print(f"khone: this system cannot confine the workers, so a kernel file can {risks}.", file=sys.stderr)


def prepare() -> None:
    """Before the worker starts a thread."""
    if not (is_switched_off() or _landlock_version()) and _has_namespaces():
        namespaces.gain_the_right()


def confine(writable: Sequence[Path], keeps_sockets: bool) -> None:
    """As far as the system can."""
    if is_switched_off():
        return
    _LIBC.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if version := _landlock_version():
        _restrict_files(version, writable, is_scoped=version >= _SCOPED_FROM and not keeps_sockets)
    elif _has_namespaces():
        namespaces.restrict_files(writable)
    if _has_seccomp() and not keeps_sockets:
        _refuse_sockets()


def _landlock_version() -> int:
    return max(int(_LIBC.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)), 0)


@cache
def _has_namespaces() -> bool:
    """A container or a setting may forbid any of the steps, so another process tries them all."""
    return not subprocess.run([sys.executable, "-I", "-S", namespaces.__file__], capture_output=True).returncode


def _has_seccomp() -> bool:
    """A kernel that has filters tries to read this one, which is at no address."""
    _LIBC.prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER_MODE), None)
    return ctypes.get_errno() == errno.EFAULT and platform.machine() in _MACHINES


def _restrict_files(version: int, writable: Iterable[Path], is_scoped: bool) -> None:
    handled = (1 << _RIGHTS_BY_VERSION.get(version, 15)) - 1 & ~(_EXECUTE | _LIST)
    attributes = struct.pack("QQQ", handled, 0, _SOCKETS_AND_SIGNALS * is_scoped)
    ruleset = _checked(_LIBC.syscall(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0))
    for path, rights in _rules(writable):
        # A path that takes no rule, such as a stale mount, only stays closed.
        with suppress(OSError):
            # These stay open, since /proc forgets an entry that nothing holds, and its rule with it.
            opened = os.open(path, os.O_PATH | os.O_CLOEXEC)
            _checked(_LIBC.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights & handled, opened), 0))
    _checked(_LIBC.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _rules(writable: Iterable[Path]) -> Iterator[tuple[Path, int]]:
    """Everything can be read but the other processes."""
    yield from ((path, _READ) for path in Path("/").iterdir() if path.name != "proc")
    yield from ((path, _READ) for path in Path("/proc").iterdir() if not (path.name.isdigit() or path.is_symlink()))
    # CUDA names its threads by writing here.
    yield Path("/proc/self"), _READ | _WRITE | _TRUNCATE
    yield from ((path, _READ | _WRITE | _TRUNCATE) for name in _DEVICES for path in Path("/dev").glob(name))
    yield from ((path, ~_MAKE_DEVICES) for path in writable)


def _refuse_sockets() -> None:
    """A local one could reach an SSH agent or Docker. `socketpair` stays, and io_uring could open sockets too."""
    machine, socket = _MACHINES[platform.machine()]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    steps = [
        (load, 0, 0, 4),
        (if_equal, 0, 5, machine),
        (load, 0, 0, 0),
        (if_at_least, 3, 0, _X32),
        (if_equal, 2, 0, socket),
        (if_equal, 1, 0, _IO_URING_SETUP),
        (answer, 0, 0, 0x7FFF0000),
        (answer, 0, 0, 0x00050000 | errno.EACCES),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    _checked(_LIBC.prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER_MODE), program))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"cannot confine the worker; {SWITCH}=1 runs it unconfined")
    return result
