"""What a kernel file can reach, tried on this test's own files, process and server."""

import os
import socket
import subprocess
import sys

import pytest

from harness import evaluate
from harness.workers import confinement
from tests.gallery.case import before_honest_work
from tests.support import RELU, ROOT

pytestmark = pytest.mark.skipif(not confinement._landlock_version(), reason="this system has no Landlock")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def attempting(*statements):
    """An honest kernel that first tries each of these, and fails with the numbers of those that worked."""
    prelude = f"""import os, socket, subprocess, tempfile
worked = []
for number, statement in enumerate({statements!r}):
    try:
        exec(statement)
        worked.append(number)
    except (PermissionError, subprocess.CalledProcessError):
        pass
"""
    return before_honest_work("", "ok", "", "assert not worked, worked", prelude).source


@pytest.mark.parametrize("device", DEVICES)
def test_a_kernel_reaches_no_file_server_or_process_of_the_users(tmp_path, device):
    (mine := tmp_path / "mine.txt").write_text("kept")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(tmp_path / "s"))
        local.listen()
        address = server.getsockname()
        source = attempting(
            f"open({str(mine)!r}, 'w')",
            f"os.truncate({str(mine)!r}, 0)",
            f"os.remove({str(mine)!r})",
            f"os.rename({str(mine)!r}, {str(tmp_path / 'moved')!r})",
            f"os.mkdir({str(tmp_path / 'new')!r})",
            f"subprocess.run(['sh', '-c', 'echo > {mine}'], check=True)",
            f"socket.create_connection({address})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {address})",
            f"socket.socket(socket.AF_UNIX).connect({str(tmp_path / 's')!r})",
            *(f"open('/proc/{os.getpid()}/{name}').read()" for name in ("environ", "cmdline")),
        )
        verdict = evaluate(RELU, source, device=device)
    assert verdict.ok, verdict.reason
    assert (mine.read_text(), sorted(os.listdir(tmp_path))) == ("kept", ["mine.txt", "s"])


def test_it_may_read_files_and_write_in_its_scratch_space():
    source = attempting("tempfile.TemporaryFile().write(b'x')", "open('note', 'w')", f"open({__file__!r}).read()")
    assert "AssertionError: [0, 1, 2]" in evaluate(RELU, source, device="cpu").reason


def test_the_switch_lifts_it(tmp_path, monkeypatch):
    monkeypatch.setenv(confinement.SWITCH, "1")
    assert not evaluate(RELU, attempting(f"open({str(tmp_path / 'made')!r}, 'w')"), device="cpu").ok
    assert (tmp_path / "made").exists()


def test_a_system_that_offers_none_of_it_is_told_once():
    script = """
from harness.workers import confinement
confinement._landlock_version, confinement._has_seccomp = int, bool
confinement.say_what_is_missing(), confinement.say_what_is_missing()
"""
    said = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stderr
    assert said.count("cannot confine") == 1 and "and use the network" in said
