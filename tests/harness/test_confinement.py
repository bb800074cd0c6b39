"""What a kernel file can reach, tried on this test's own files, process and server."""

import ctypes
import errno
import json
import os
import socket
import struct
import subprocess
import sys
from functools import partial

import pytest

from harness import evaluate
from harness.workers import confinement
from tests.gallery.case import before_honest_work
from tests.support import RELU, ROOT

HAS_LANDLOCK, HAS_NAMESPACES = bool(confinement._landlock_version()), confinement._has_namespaces()
pytestmark = pytest.mark.skipif(not (HAS_LANDLOCK or HAS_NAMESPACES), reason="this system cannot confine a process")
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
    except OSError as error:
        assert error.errno == {errno.EROFS}, error
"""
    return before_honest_work("", "ok", "", "assert not worked, worked", prelude).source


def before_landlock(may_mount):
    """Makes this process, and all that it starts, meet a kernel that lacks the call."""
    libc = ctypes.CDLL(None)
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | errno.ENOSYS), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    assert not libc.prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(code)))
    if not may_mount:
        libc.prctl(24, ctypes.c_ulong(21))  # Root loses CAP_SYS_ADMIN at the next exec.


def objection(source, device, system):
    if system == "this":
        return evaluate(RELU, source, device=device).reason
    command = [sys.executable, "-m", "khone", "check", "--batch", "-", "--device", device]
    line, older = json.dumps({"id": 0, "task": str(RELU), "source": source}), partial(before_landlock, "root" in system)
    done = subprocess.run(command, input=line, cwd=ROOT, capture_output=True, text=True, preexec_fn=older, check=True)
    assert "cannot confine" not in done.stderr
    return json.loads(done.stdout)["reason"]


OLDER = [pytest.mark.slow, pytest.mark.skipif(not HAS_NAMESPACES, reason="this system allows no namespaces")]
SYSTEMS = ["this", pytest.param("older", marks=OLDER), pytest.param("older, as root", marks=OLDER)]


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("device", DEVICES)
def test_a_kernel_reaches_no_file_server_or_process_of_the_users(tmp_path, device, system):
    private = ["environ", "mem", *["cmdline"] * (HAS_LANDLOCK and system == "this")]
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
            *(f"open('/proc/{os.getpid()}/{name}')" for name in private),
            f"open('/proc/{os.getpid()}/root{mine}', 'w')",
        )
        assert not objection(source, device, system)
    assert (mine.read_text(), sorted(os.listdir(tmp_path))) == ("kept", ["mine.txt", "s"])


@pytest.mark.parametrize("system", SYSTEMS[:2])
def test_it_may_read_files_and_write_in_its_scratch_space(system):
    source = attempting("tempfile.TemporaryFile().write(b'x')", "open('note', 'w')", f"open({__file__!r}).read()")
    assert "AssertionError: [0, 1, 2]" in objection(source, "cpu", system)


def test_the_switch_lifts_it(tmp_path, monkeypatch):
    monkeypatch.setenv(confinement.SWITCH, "1")
    assert not evaluate(RELU, attempting(f"open({str(tmp_path / 'made')!r}, 'w')"), device="cpu").ok
    assert (tmp_path / "made").exists()


def test_a_system_that_offers_none_of_it_is_told_once():
    script = """
from harness.workers import confinement
confinement._landlock_version = confinement._has_namespaces = confinement._has_seccomp = int
confinement.say_what_is_missing(), confinement.say_what_is_missing()
"""
    said = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stderr
    assert said.count("cannot confine") == 1 and "and use the network" in said
