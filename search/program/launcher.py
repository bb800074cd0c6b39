"""Starts the user's command so that each of its Python processes records its launches, or serves them."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import UsageError, launches
from harness.values.captured import APPLY_VARIABLE, CAPTURE_VARIABLE, DISK_VARIABLE
from harness.workers.environment import has_cuda_driver

_STARTUP = Path(launches.__file__).with_name("startup")


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1" or not has_cuda_driver()


def capturing(folder: Path, budget: int) -> dict[str, str]:
    # Compiled code launches a package's kernels without going through Triton's decorators.
    eager = {"TORCH_COMPILE_DISABLE": os.environ.get("TORCH_COMPILE_DISABLE", "1")}
    return {CAPTURE_VARIABLE: str(folder.resolve()), DISK_VARIABLE: str(budget), APPLY_VARIABLE: "", **eager}


def applying(folder: Path) -> dict[str, str]:
    return {APPLY_VARIABLE: str(folder.resolve())}


def run_command(command: Sequence[str], added: Mapping[str, str]) -> int:
    """Its exit status, as a shell gives it. It has this process's input, output and signals."""
    path = os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH"))))
    environment = {**os.environ, **added, "PYTHONPATH": path} | ({"TRITON_INTERPRET": "1"} if is_interpreted() else {})
    try:
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from error
    # A terminal sends Ctrl-C to both processes.
    is_in_terminal = any(map(os.isatty, range(3)))

    def forward(number: int, _: object) -> None:
        if not (number == signal.SIGINT and is_in_terminal):
            process.send_signal(number)

    before = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        status = process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status
