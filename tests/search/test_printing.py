"""What `khone knobs`, `khone moves` and the end of a run say to someone who has only their kernel file."""

import json
import re

import pytest

from harness import Figures
from search.cli import app
from search.cli.tables import print_summary
from search.record.summary import Standing, Summary
from tests.gallery.case import edited
from tests.support import RELU, SEED, khone

KERNEL = (RELU / "kernel.py").read_text()
UNDECORATED = edited(edited(KERNEL, "@triton.jit\n", ""), "def launch", "jitted = triton.jit(relu_kernel)\ndef launch")
UNDECORATED = edited(UNDECORATED, "relu_kernel[", "jitted[")
TIED = (
    KERNEL[: KERNEL.index("def launch")]
    + """def run(x, out):
    block = 64 if len(x) < 64 else 1024
    relu_kernel[(8,)](x, out, len(x) // block, BLOCK=block)
"""
)


@pytest.fixture
def printed(tmp_path, capsys):
    def run(verb, source):
        (tmp_path / "k.py").write_text(source)
        assert not app([verb, str(tmp_path / "k.py")], standalone_mode=False)
        return capsys.readouterr().out

    return run


def test_every_kernels_tiles_come_before_any_hint(printed):
    second = KERNEL.replace("def run", "def other").replace("at < n)", 'at < n, cache_modifier=".cg")', 1)
    table, hints = printed("knobs", SEED + second).split("\n\n")
    assert [line.split()[0] for line in table.splitlines()[2:]] == ["BLOCK", "num_warps", "num_stages"] * 2
    assert re.search(r"BLOCK +1024 +32 to 32768 +rmsnorm_kernel", table)
    assert hints.splitlines()[1:] == ["Cache hints in relu_kernel: load1_hint=.cg, store1_hint"]


def test_a_computed_option_is_not_shown_as_tritons_default(printed):
    text = printed("knobs", edited(KERNEL, "BLOCK=1024", "BLOCK=1024, num_warps=len(x) // 256"))
    assert re.search(r"num_warps +not a constant.*\nnum_stages +unset \(3\)", text)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("import torch\nrun = torch.relu\n", "No Triton kernel found. khone tunes functions marked `@triton.jit`"),
        ("from ops import k\ndef run(x):\n    k[(1,)](x)\n", "Line 3 launches ops.k from another file"),
        (UNDECORATED, "Write it as the decorator"),
        (KERNEL[: KERNEL.index("def launch")], "relu_kernel is never launched in this file"),
        ("from sizes import B\n" + KERNEL.replace("1024", "B"), "BLOCK of relu_kernel comes from the caller or from"),
        (
            KERNEL.replace("tl.program_id(0) * BLOCK + ", "").replace("=1024", "=triton.next_power_of_2(len(x))"),
            "BLOCK of relu_kernel must cover a whole axis",
        ),
        (TIED, "BLOCK of relu_kernel also reaches code that would not follow"),
    ],
    ids=["torch", "imported", "undecorated", "unlaunched", "imported tile", "whole axis", "tied"],
)
def test_knobs_says_why_something_cannot_be_tuned(printed, source, says):
    text = printed("knobs", source)
    assert says in text
    assert ("─" in text) == ("@triton.jit" in source)


def test_moves_that_apply_come_first_and_a_file_without_a_kernel_is_told_so(printed):
    applying, others = printed("moves", SEED).split("\n\n")
    assert ("whole_row" in applying, "pin_config" in applying, "has no autotuner" in others) == (True, False, True)
    assert printed("moves", "import torch\n").startswith("No move applies.\nNo Triton kernel found.")


def test_a_run_with_nothing_to_tune_says_so(tmp_path):
    (tmp_path / "k.py").write_text(UNDECORATED)
    shapes = ("--shape", 4096, "--shape", 8192)
    run = khone("run", RELU, "--kernel", tmp_path / "k.py", *shapes, "--device", "cpu", "--out", tmp_path / "run")
    assert run.returncode == 0, run.stderr
    assert all(words in run.stdout for words in ("nothing to tune", "khone knobs", "khone moves")), run.stdout
    assert not re.search("Nothing beat|gains ended", run.stdout)
    assert json.loads((tmp_path / "run/summary.json").read_text())["stopped"] == "converged"


@pytest.mark.parametrize(("compiled_us", "line"), [(50, "torch.compile is still faster on 8: 50 µs, 2.00×"), (99, "")])
def test_the_closing_table_says_when_torch_is_still_faster(capsys, compiled_us, line):
    seed, best, eager, compiled = (Figures((8,), us, 1e4 / us) for us in (400, 100, 300, compiled_us))
    standing = Standing((8,), 1, {}, seed, best, eager, None, compiled)
    print_summary(Summary("task", "GB/s", "out", "time", timed=True, shapes=(standing,), improved=True), False)
    printed = capsys.readouterr().out
    assert "torch eager   torch.compile" in printed and line in printed
    assert ("still faster" in printed) == bool(line)
