"""An export as a patch to the user's file."""

import subprocess

import pytest

from harness.source.text import read_source
from search.export.patch import patch
from tests.support import SAVED, SEED

pytestmark = pytest.mark.internals


@pytest.mark.parametrize("style", SAVED)
def test_git_applies_the_patch_to_the_file_as_it_was_saved(tmp_path, style):
    path = tmp_path / "my kernels" / "k ü.py"
    path.parent.mkdir()
    path.write_bytes(saved := SAVED[style](SEED))
    seed = read_source(path)
    assert patch(saved, seed, "k.py") == b""
    tuned = "import math\n" * (style != "coding line") + seed.replace("1024", "4096").rstrip("\n") + "\nEND = 1\n"
    diff = patch(saved, tuned, "my kernels/k ü.py")
    subprocess.run(["git", "apply", "-"], input=diff, cwd=tmp_path, check=True, capture_output=True)
    assert read_source(path) == tuned
    assert sum(line[:1] in b"+-" for line in diff.split(b"\n")[2:-1]) <= 6
