"""Writes that leave either the old file or the new one, whenever the process dies."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from harness.errors import DiskFull, UsageError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFull(f"no space left to write {path}") from error
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def write_atomically(path: Path, data: bytes, staging: Path | None = None) -> None:
    with replacing(path, staging) as file:
        file.write(data)


@contextmanager
def replacing(path: Path, staging: Path | None = None) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():
        # A pipe or a device, such as /dev/stdout, must be written to and not replaced.
        with writing(path), open(path, "wb") as file:
            yield file
        return
    temporary = (staging or path.parent) / f".writing-{path.name}"
    with writing(path):
        try:
            with open(temporary, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)
