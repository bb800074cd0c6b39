"""python -m benchmarks.cluster: the main job on this machine's GPU, and then through a Dask cluster of one worker."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import cold_run
from benchmarks.loop import trials_per_second
from harness.workers.environment import cores

_SEARCH = ("rmsnorm", "--time", "25")
_LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def main(scratch: Path) -> None:
    local = trials_per_second(cold_run(scratch / "local", *_SEARCH, "--gpus", "0"))
    print(f"local: {local:.1f} timed trials a second", flush=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    address, environment = f"tcp://127.0.0.1:{port}", os.environ | {"TRITON_CACHE_DIR": str(scratch / "cache")}
    roles = ("scheduler", "--port", str(port)), ("worker", address, "--no-nanny", "--nthreads", str(cores() - 2))
    started = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *_LOCAL], env=environment, stderr=subprocess.DEVNULL)
        for role in roles
    ]
    try:
        remote = trials_per_second(cold_run(scratch / "cluster", *_SEARCH, "--cluster", address))
    finally:
        for process in started:
            process.kill()
    print(f"cluster: {remote:.1f} timed trials a second, {remote / local:.2f} of the local rate")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
