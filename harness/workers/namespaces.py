"""Keeps a worker to its scratch space where there is no Landlock: in its own view, every other mount is read-only.

It then gives up the capabilities that could undo this, which also closes other processes' memory and environment to it.
As a script, it tells by its exit status whether the system allows all that. So it imports nothing of khone's.
"""

import ctypes
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _ONE_WAY = 1, 32, 1 << 12, 1 << 14, 1 << 19
# A remount that would clear one of these is refused.
_LOCKED = {b"nosuid": 2, b"nodev": 4, b"noexec": 8}
_CAPABILITIES_VERSION, _OVERRIDE_MODES, _ADMINISTER = 0x20080522, 1 << 1, 1 << 21
# CUDA writes to its devices, and names its threads in /proc.
_SPARED = re.compile(rb"/proc(/|$)|/dev(/(?!shm)|$)")


def gain_the_right() -> None:
    """To mount, for a user who lacks it. Only a process with one thread can."""
    if not _capabilities() & _ADMINISTER:
        user, group = os.geteuid(), os.getegid()
        _checked(_LIBC.unshare(_NEW_USER))
        with suppress(FileNotFoundError):
            Path("/proc/self/setgroups").write_bytes(b"deny")
        Path("/proc/self/uid_map").write_bytes(b"%d %d 1" % (user, user))
        Path("/proc/self/gid_map").write_bytes(b"%d %d 1" % (group, group))


def restrict_files(writable: Sequence[Path]) -> None:
    """For the calling thread and all that it starts."""
    others = list(_writable_mounts())
    _checked(_LIBC.unshare(_NEW_MOUNTS))
    # Nothing done here may reach the system's own mounts.
    _mount(None, b"/", _RECURSIVE | _ONE_WAY)
    kept = [os.fsencode(path.resolve()) for path in writable]
    for path in kept:
        _mount(path, path, _BIND | _RECURSIVE)
    for path, flags in others:
        # One that this user cannot reach, or that another covers, is closed already.
        if path not in kept and os.path.exists(path):
            try:
                _mount(None, path, _REMOUNT | _BIND | _READ_ONLY | flags)
            except OSError:
                if os.access(path, os.W_OK):
                    raise
    os.chdir(os.getcwd())
    # Root goes on reading other users' files, among which its packages may be.
    left = _capabilities() & _OVERRIDE_MODES
    _checked(_LIBC.capset(_header(), struct.pack("6I", left, left, 0, 0, 0, 0)))


def _writable_mounts() -> Iterator[tuple[bytes, int]]:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        path, options = re.sub(rb"\\([0-7]{3})", lambda at: bytes([int(at[1], 8)]), fields[4]), fields[5].split(b",")
        if b"rw" in options and not _SPARED.match(path) and fields[fields.index(b"-") + 1] != b"autofs":
            yield path, sum(_LOCKED.get(option, 0) for option in options)


def _mount(source: bytes | None, target: bytes, flags: int) -> None:
    _checked(_LIBC.mount(source, target, None, ctypes.c_ulong(flags), None))


def _capabilities() -> int:
    """The first 32 of those in effect."""
    found = ctypes.create_string_buffer(24)
    _checked(_LIBC.capget(_header(), found))
    return int(struct.unpack_from("I", found)[0])


def _header() -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    gain_the_right()
    restrict_files([])
