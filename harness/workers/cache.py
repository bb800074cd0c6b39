"""Triton's cache, through which the compile workers hand binaries to the GPU worker."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from harness.errors import DiskFull

MAX_ENTRIES = 4_000
"""About 1 GB: an entry holds a kernel at every stage of compilation."""
_IN_USE_S = 600
_MIN_FREE_BYTES = 16 << 20


def cache_directory() -> Path:
    """A folder of khone's own, so that pruning touches nobody else's entries."""
    if chosen := os.environ.get("TRITON_CACHE_DIR"):
        return Path(chosen).resolve() / "khone"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "khone" / "triton"


def prune_cache(max_entries: int = MAX_ENTRIES) -> None:
    """Delete the oldest entries past the limit, sparing those that another run may be about to load."""
    # Another process may prune at the same moment.
    with suppress(OSError):
        entries = list(os.scandir(cache_directory()))
        if len(entries) > max_entries:
            entries.sort(key=lambda entry: entry.stat().st_mtime)
            for entry in entries[: len(entries) - max_entries]:
                if time.time() - entry.stat().st_mtime > _IN_USE_S:
                    shutil.rmtree(entry.path, ignore_errors=True)


def require_space() -> None:
    """A compiler that cannot write fails in many ways, and none of them is the candidate's fault."""
    for folder in (cache_directory(), Path(tempfile.gettempdir())):
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        if shutil.disk_usage(existing).free < _MIN_FREE_BYTES:
            raise DiskFull(f"no space left for compiled kernels in {folder}")
