"""Writes that leave either the old file or the new one, whenever the process dies."""

import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, BinaryIO

from harness.errors import DiskFull, UsageError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFull(f"no space left to write {path}") from error
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def lock(file: IO[Any], otherwise: str) -> None:
    """Until the file is closed or the process dies, however it dies. If another holds it, close it and say so."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise UsageError(otherwise) from None


def contents(path: Path) -> bytes | None:
    """None if there is no such file."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def write_atomically(path: Path, data: bytes, staging: Path | None = None, keep_hard_links: bool = False) -> None:
    with replacing(path, staging, keep_hard_links) as file:
        file.write(data)


@contextmanager
def replacing(path: Path, staging: Path | None = None, keep_hard_links: bool = False) -> Iterator[BinaryIO]:
    """The file keeps its mode and, where the system allows, its owner. A symlink stays, and its target is written.

    Its other hard links keep the old bytes, as a backup made by `cp -al` must. With `keep_hard_links` they get the
    new ones: the finished file is copied over the old, which is not atomic.
    """
    if is_stream(path):
        with writing(path), open(path, "ab") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    temporary = (staging if staging and not os.path.islink(path) else target.parent) / f".writing-{target.name}"
    with writing(path):
        old = target.stat() if os.path.lexists(target) else None
        if is_read_only(target):
            raise UsageError(f"cannot write {path}: it is read-only; allow it with chmod u+w, or move it away")
        try:
            temporary.unlink(missing_ok=True)
            with open(temporary, "xb") as file:
                if old:
                    _inherit(temporary, target, old)
                yield file
                file.flush()
                os.fsync(file.fileno())
            if keep_hard_links and old and old.st_nlink > 1:
                shutil.copyfile(temporary, target)
            else:
                os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor, which must be written to and not replaced."""
    is_descriptor = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/\d+", os.path.abspath(path))
    return bool(is_descriptor) or (os.path.exists(path) and not os.path.isfile(path))


def is_read_only(path: Path) -> bool:
    """A rename would replace such a file, and root may write to any, so the mode is read too."""
    return path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def unused(folder: Path, stem: str, suffix: str = "") -> Path:
    """The first of `stem-1`, `stem-2` and so on that is free."""
    return next(path for number in count(1) if not os.path.lexists(path := folder / f"{stem}-{number}{suffix}"))


def set_aside(path: Path) -> Path:
    """Rename `best.py` to `best.kept-1.py`, or to the next such name that is free."""
    with writing(path):
        return path.rename(unused(path.parent, f"{path.stem}.kept", path.suffix))


def _inherit(new: Path, old: Path, status: os.stat_result) -> None:
    # Only root may give a file away, but any member of its group may keep that.
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(new, owner, group)
    # This brings the access list too. Some file systems have no modes.
    with suppress(OSError):
        shutil.copystat(old, new)
        os.utime(new)
