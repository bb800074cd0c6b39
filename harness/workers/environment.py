"""What a worker inherits from the driver, and what the machine can give it."""

import ctypes
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness.workers.cache import cache_directory
from harness.workers.confinement import SWITCH

_PASSED = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "TZ", "PYTHONHOME"),
    *("CC", "CPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", SWITCH),
    # Where Triton finds its tools.
    *(f"TRITON_{tool}_PATH" for tool in ("PTXAS", "PTXAS_BLACKWELL", "CUOBJDUMP", "NVDISASM")),
    *(f"TRITON_{library}_PATH" for library in ("LIBCUDA", "LIBDEVICE", "CUDACRT", "CUDART")),
    # What a kernel compiles to, which must be here what it is in the user's own program.
    *("TRITON_F32_DEFAULT", "TRITON_DEFAULT_FP_FUSION", "TRITON_ALLOW_NON_CONSTEXPR_GLOBALS", "PTXAS_OPTIONS"),
)
_ROOT = Path(__file__).resolve().parents[2]
_PR_SET_PDEATHSIG = 1
# Looked up now, since a child may call it between fork and exec.
_PRCTL = ctypes.CDLL(None).prctl


def worker_environment(interpret: bool, added: Mapping[str, str] | None = None) -> dict[str, str]:
    """An allow-list, so that API keys and other secrets in the driver's environment never reach a candidate."""
    environment = {name: os.environ[name] for name in _PASSED if name in os.environ}
    environment["TRITON_CACHE_DIR"] = str(cache_directory())
    # Thread pools do not survive a fork, and the workers are the parallelism.
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    # Line tables take a tenth of a compile, and the machine code is the same without them.
    environment["TRITON_DISABLE_LINE_INFO"] = "1"
    environment |= added or {}
    if interpret:
        environment |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    return environment


def worker_path() -> list[str]:
    """The driver's import path, less the script's own folder: a user's `harness.py` there must not shadow khone."""
    entries = [Path(entry).resolve() for entry in sys.path]
    script = entries[:1] if not sys.flags.safe_path else []
    kept = [
        entry
        for entry in entries
        if entry == _ROOT or not (entry in script and (entry == Path.cwd() or any(map(Path.exists, _shadows(entry)))))
    ]
    return list(map(str, [*kept, _ROOT]))


def _shadows(folder: Path) -> list[Path]:
    return [
        folder / f"{name}{ending}" for name in ("harness", "search", "taxonomy") for ending in (".py", "/__init__.py")
    ]


def die_with_parent() -> None:
    _PRCTL(_PR_SET_PDEATHSIG, signal.SIGKILL)


def has_cuda_driver() -> bool:
    """A quick first test. Only a worker can tell whether there is also a usable card."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def cores() -> int:
    count = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, max(1, round(quota / period)))
    return count


def memory_bytes() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def resident_bytes(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except (OSError, IndexError, ValueError):
        return 0
