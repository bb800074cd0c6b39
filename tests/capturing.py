"""Captures of the package in `tests/package`."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from harness.workers.environment import has_cuda_driver
from tests.support import ROOT, khone

PACKAGE = ROOT / "tests" / "package"
LENGTHS = (1000, 333, 2048)
ENVIRONMENT = {"PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', ROOT)}", "PYTHONDONTWRITEBYTECODE": "1"}


def environment(**more):
    return os.environ | ENVIRONMENT | ({} if has_cuda_driver() else {"TRITON_INTERPRET": "1"}) | more


def command(*arguments, cwd=PACKAGE):
    return khone(*arguments, cwd=cwd, env=os.environ | ENVIRONMENT)


def python(body, cwd=PACKAGE, **variables):
    """What the code's last line prints, as JSON, and its stderr."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(body)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


def capture_oddities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oddities") / "out"
    return folder, command("capture", "--out", folder, "--", sys.executable, "oddities.py")


def capture_steps(tmp_path_factory):
    """A copy of the package, and the capture of three steps with it."""
    home = Path(shutil.copytree(PACKAGE, tmp_path_factory.mktemp("program") / "checkout"))
    done = command("capture", "--out", "../step", "--", sys.executable, "train.py", *LENGTHS, cwd=home)
    assert done.returncode == 0, done.stderr
    return home, home.parent / "step", json.loads(done.stdout)
