"""python -m benchmarks.specialized [--keep FOLDER] [PART...]: what specialised warps gain, on an H100.

Each search starts from a plain seed and cold caches, and has 120 s for one shape. Its winner is timed in turns with its
peer. With --keep the run folders stay, and a search that is there is not repeated.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.common import beside_vendor_us, cold_run, import_file
from benchmarks.quick import Figure
from harness import load_task
from harness.values.verdict import Shape, shape_name

Call = Callable[..., Any]
_TIME = ("--time", "120")
_WITHOUT = "from search import cli, moves; moves.MOVES.remove(moves.specialize_warps.SPECIALIZE_WARPS); cli.main()"
_CAP, _WINDOW = 50.0, 1024
_REFERENCE = """
def reference(q, k, v):
    q, k, v = (x.transpose(1, 2).repeat_interleave(q.shape[2] // x.shape[2], 1) for x in (q, k, v))
    back = (at := torch.arange(q.shape[2], device=q.device))[:, None] - at
    heads = (a @ b.mT * a.shape[-1] ** -0.5 for a, b in zip(q.unbind(1), k.unbind(1)))
    weights = (({score}).masked_fill(~({allowed}), -torch.inf).softmax(-1) for s in heads)
    return torch.stack([p @ x for p, x in zip(weights, v.unbind(1))], 2)
"""
# For each variant of causal attention: its score and its mask in torch, and the edits to the task's seed.
_VARIANTS: dict[str, tuple[str, str, dict[str, str]]] = {
    "capped": (
        f"{_CAP} * (s / {_CAP}).tanh()",
        "back >= 0",
        {"* sm_scale\n": f"* sm_scale\n        qk = {_CAP} * tl.extra.libdevice.tanh(qk / {_CAP})\n"},
    ),
    "sliding": (
        "s",
        f"(back >= 0) & (back < {_WINDOW})",
        {
            "    for start in range(0, ": "    first = "
            f"tl.maximum(pid_q * BLOCK_Q - {_WINDOW}, 0) // BLOCK_KV * BLOCK_KV\n"
            "    k_ptrs += first * stride_kt\n    v_ptrs += first * stride_kt\n    for start in range(first, ",
            'offs_q[:, None] >= cols[None, :], qk, float("-inf")': "(offs_q[:, None] >= cols[None, :])"
            f" & (offs_q[:, None] - cols[None, :] < {_WINDOW}), qk, -1e30",
        },
    ),
}


def _searched(folder: Path, task: str, shape: Shape) -> Call:
    if not (folder / "summary.json").exists():
        cold_run(folder, task, "--shape", shape_name(shape), *_TIME)
    run: Call = import_file(folder / "best.py").run
    return run


def _figure(task: str, shape: Shape, best: Call, peer: Call, what: str, bar: float) -> Figure:
    loaded = load_task(task)
    inputs = import_file(Path(loaded.path)).make_inputs(shape, getattr(torch, loaded.dtype), "cuda")
    ours, theirs = best(*inputs).float(), peer(*inputs).float()
    if (ours - theirs).norm() > 0.02 * theirs.norm():
        raise SystemExit(f"{task}: the winner and {what} differ")
    us = beside_vendor_us({"khone": partial(best, *inputs), "vendor": partial(peer, *inputs)})
    return Figure(f"{loaded.name} {shape_name(shape)}, of {what}", us["vendor"] / us["khone"], bar)


def _shapes(task: str) -> list[Shape]:
    return list(import_file(Path(load_task(task).path)).GRADER_SHAPES)


def beside_vendor(task: str, what: str, bars: tuple[float, ...], searches: int, folder: Path) -> Iterator[Figure]:
    reference = sdpa_kernel(SDPBackend.CUDNN_ATTENTION)(import_file(Path(load_task(task).path)).reference)
    for shape, bar in zip(_shapes(task), bars, strict=True):
        for number in range(searches):
            best = _searched(folder / f"{shape_name(shape)}-{number}", task, shape)
            yield _figure(task, shape, best, reference, what, bar)


def variant_task(name: str, folder: Path) -> str:
    """The folder of a task that is causal grouped-query attention but for this."""
    (score, allowed, edits), base, own = _VARIANTS[name], load_task("gqa_prefill"), folder / name
    shutil.copytree(Path(base.path).parent, own, dirs_exist_ok=True)
    seed, settings = (own / "kernel.py").read_text(), (own / "task.toml").read_text()
    for old, new in edits.items():
        seed = seed.replace(old, new)
    (own / "kernel.py").write_text(seed)
    (own / "task.toml").write_text(settings.replace('"gqa_prefill"', f'"{name}"'))
    (own / "task.py").write_text(Path(base.path).read_text() + _REFERENCE.format(score=score, allowed=allowed))
    return str(own)


def beside_flex(name: str, folder: Path) -> Iterator[Figure]:
    task, shape, reach = variant_task(name, folder), _shapes("gqa_prefill")[0], _WINDOW if name == "sliding" else 2**30
    mask = create_block_mask(lambda _, __, q, k: (q >= k) & (q - k < reach), None, None, shape[1], shape[1])
    score = (lambda s, *_: _CAP * (s / _CAP).tanh()) if name == "capped" else None
    flex = partial(torch.compile(flex_attention), score_mod=score, block_mask=mask, enable_gqa=True)

    def peer(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Any:
        out: Any = flex(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
        return out.transpose(1, 2)

    yield _figure(task, shape, _searched(folder / "run", task, shape), peer, "FlexAttention", 1.2)


def beside_plain(task: str, folder: Path) -> Iterator[Figure]:
    shape, plain = _shapes(task)[0], folder / "plain"
    if not (plain / "summary.json").exists():
        arguments = ["run", task, "--shape", shape_name(shape), *_TIME, "--out", str(plain)]
        subprocess.run([sys.executable, "-c", _WITHOUT, *arguments], check=True, stdout=subprocess.DEVNULL)
    best = _searched(folder / "run", task, shape)
    yield _figure(task, shape, best, import_file(plain / "best.py").run, "a search without the move", 1.15)


PARTS: dict[str, Callable[[Path], Iterator[Figure]]] = {
    "attention": partial(beside_vendor, "attention", "cuDNN", (1.0, 0.98), 1),
    "causal": partial(beside_vendor, "gqa_prefill", "cuDNN", (0.95, 0.95), 1),
    "capped": partial(beside_flex, "capped"),
    "sliding": partial(beside_flex, "sliding"),
    "matmul": partial(beside_vendor, "matmul", "cuBLAS", (1.0, 1.0), 3),
    "conv2d": partial(beside_vendor, "conv2d", "cuDNN", (1.0, 1.0), 1),
    "fp8": partial(beside_plain, "fp8_block_gemm"),
    "experts": partial(beside_plain, "moe_grouped_swiglu"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no part is called {min(unknown)}")
    print(f"{torch.cuda.get_device_name()}\n\n| figure | now | bar | |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        for part in given.parts or PARTS:
            for figure in PARTS[part]((given.keep or Path(scratch)) / part):
                print(figure, flush=True)
