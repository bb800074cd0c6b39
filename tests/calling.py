"""Calls several files in the same way, in one process with real Triton: on its interpreter, or on a GPU."""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from search.moves import MOVES

ROOT = Path(__file__).parent.parent
DEVICES = [pytest.param("cpu", marks=pytest.mark.internals), pytest.param("cuda", marks=pytest.mark.gpu)]
HEAD = "import torch\nimport triton\nimport triton.language as tl\n\n\n"
MOVE = {move.name: move for move in MOVES}


def moved(source, moves):
    for name in moves.split():
        source = MOVE[name].variants(source)[0]
    return source


def results(sources, script, device="cpu"):
    """What each file's `probe()` returns, once `script` has been added to it. Each starts from the same random seed."""
    with tempfile.TemporaryDirectory() as folder:
        for number, source in enumerate(sources):
            Path(folder, f"called_{number}.py").write_text(f"{source}\n\n{script}")
        environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
        command = [sys.executable, "-m", "tests.calling", folder, str(len(sources)), device]
        run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)
        assert run.returncode == 0, run.stderr[-4000:]
        return torch.load(Path(folder, "results.pt"), map_location="cpu")


def main(folder, count, device):
    from harness.hooks.internals import preload

    preload()
    sys.path.insert(0, folder)
    torch.set_default_device(device)
    found = []
    for number in range(int(count)):
        torch.manual_seed(0)
        found.append(importlib.import_module(f"called_{number}").probe())
    torch.save(found, Path(folder, "results.pt"))


if __name__ == "__main__":
    main(*sys.argv[1:])
