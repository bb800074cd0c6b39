"""The seeds' own kernels under `triton.autotune`, each with the grid of configs that an engineer would list."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import triton

from benchmarks.common import import_file
from harness import Task

Setting = dict[str, int]

_WARPS = (1, 2, 4, 8, 16, 32)
_GRIDS: dict[str, dict[str, Sequence[int]]] = {
    "rmsnorm": {"BLOCK": (256, 512, 1024, 2048, 4096, 8192), "num_warps": _WARPS},
    "softmax": {"num_warps": _WARPS},
    "matmul": {
        **{"BLOCK_M": (64, 128, 256), "BLOCK_N": (64, 128, 256), "BLOCK_K": (32, 64)},
        **{"num_warps": (4, 8), "num_stages": (3, 4)},
    },
}


def settings(task: Task) -> list[Setting]:
    grid = _GRIDS[task.name]
    every = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    # An accumulator of over 128 values a thread spills.
    return [at for at in every if at.get("BLOCK_M", 1) * at.get("BLOCK_N", 1) <= 128 * 32 * at["num_warps"]]


def autotuned(task: Task, among: Sequence[Setting]) -> tuple[Callable[..., torch.Tensor], Any]:
    """The task's function, and the autotuner that it launches."""
    configs = [
        triton.Config({k: v for k, v in at.items() if k.isupper()}, **{k: v for k, v in at.items() if k.islower()})
        for at in among
    ]
    seed = import_file(Path(task.path).with_name("kernel.py"))
    kernel = triton.autotune(configs, key=[])(getattr(seed, f"{task.name}_kernel"))

    def rmsnorm(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        kernel[(len(x),)](x, w, y := torch.empty_like(x), x.shape[1], 1e-6)
        return y

    def softmax(x: torch.Tensor) -> torch.Tensor:
        kernel[(len(x),)](x, y := torch.empty_like(x), x.shape[1], BLOCK_SIZE=triton.next_power_of_2(x.shape[1]))
        return y

    def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        (m, k), n = a.shape, b.shape[1]
        c = a.new_empty(m, n)
        kernel[lambda meta: (triton.cdiv(m, meta["BLOCK_M"]), triton.cdiv(n, meta["BLOCK_N"]))](a, b, c, m, n, k)
        return c

    functions: dict[str, Callable[..., torch.Tensor]] = {"rmsnorm": rmsnorm, "softmax": softmax, "matmul": matmul}
    return functions[task.name], kernel
