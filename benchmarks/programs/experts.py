"""python -m benchmarks.programs.experts FILE [--time | --search]: vLLM's MoE product over its 18 batch sizes.

FILE is vLLM's `layers/fused_moe/fused_moe.py`. Only its kernels are run. The sizes are those of the first
product in Qwen3-30B-A3B, or without a GPU tiny ones. --time and --search print a line of JSON, with the best time at
three batch sizes: of the launches as they are, or of vLLM's own grid of 1,920 configs.
"""

import ast
import itertools
import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources

from benchmarks.common import interleaved_us
from benchmarks.programs.training import DEVICE, DTYPE, ON_GPU
from harness.candidate.module import execute

BATCHES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)[: 18 if ON_GPU else 6]
_COMPARED = (16, 512, 4096)
_EXPERTS, _CHOSEN, _HIDDEN, _WIDTH = (128, 8, 2048, 1536) if ON_GPU else (4, 2, 64, 128)
_DEFAULT = {"BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8}
_GRID = {
    "BLOCK_SIZE_M": (16, 32, 64, 128, 256),
    "BLOCK_SIZE_N": (32, 64, 128, 256),
    "BLOCK_SIZE_K": (64, 128, 256),
    "GROUP_SIZE_M": (1, 16, 32, 64),
    "num_warps": (4, 8),
    "num_stages": (2, 3, 4, 5),
}


@cache
def _kernel() -> Any:
    source, module = Path(sys.argv[1]).read_text(encoding="utf-8"), ModuleType("fused_moe")
    tree = ast.parse(source)
    tree.body = [at for at in tree.body if "triton.jit" in "".join(map(ast.unparse, getattr(at, "decorator_list", ())))]
    vars(module).update(triton=triton, tl=tl)
    execute(source, module, sys.argv[1], tree)
    return module.fused_moe_kernel


@cache
def _weights() -> torch.Tensor:
    return torch.randn(_EXPERTS, _WIDTH, _HIDDEN, device=DEVICE, dtype=DTYPE).mul_(_HIDDEN**-0.5)


@cache
def _arguments(batch: int, block: int) -> dict[str, Any]:
    """Each expert's tokens are padded to whole blocks, so the host depends on `BLOCK_SIZE_M`."""
    torch.manual_seed(batch)
    x, w = torch.randn(batch, _HIDDEN, device=DEVICE, dtype=DTYPE), _weights()
    chosen, count = torch.rand(batch, _EXPERTS).topk(_CHOSEN).indices.flatten(), batch * _CHOSEN
    own = [(chosen == expert).nonzero().flatten() for expert in range(_EXPERTS)]
    padded = [torch.nn.functional.pad(at, (0, -len(at) % block), value=count) for at in own]
    room = min(count + _EXPERTS * (block - 1), count * block)
    used = sum(map(len, padded))
    tokens = torch.nn.functional.pad(torch.cat(padded), (0, room - used), value=count)
    experts = torch.cat([torch.full((len(at) // block,), number) for number, at in enumerate(padded)])
    experts = torch.nn.functional.pad(experts, (0, triton.cdiv(room, block) - len(experts)))
    tables = {
        "sorted_token_ids_ptr": tokens,
        "expert_ids_ptr": experts,
        "num_tokens_post_padded_ptr": torch.tensor([used]),
    }
    given = {name: table.to(DEVICE, torch.int32) for name, table in tables.items()}
    strides = {"am": _HIDDEN, "ak": 1, "be": w.stride(0), "bk": 1, "bn": _HIDDEN, "cm": _WIDTH, "cn": 1}
    known = given | {f"stride_{name}": stride for name, stride in strides.items()}
    known |= {
        "a_ptr": x,
        "b_ptr": w,
        "c_ptr": x.new_empty(batch, _CHOSEN, _WIDTH),
        "N": _WIDTH,
        "K": _HIDDEN,
        "EM": room,
    }
    known |= {"num_valid_tokens": count, "top_k": _CHOSEN, "SPLIT_K": 1, "compute_type": getattr(tl, str(DTYPE)[6:])}
    # Each release has other options, and this product uses none.
    unused = {name: None if name.endswith(("_ptr", "_desc")) else 0 for name in _kernel().arg_names}
    return {name: known.get(name, value) for name, value in unused.items() if name not in _GRID}


def _launch(batch: int, config: dict[str, int], warmup: bool = False) -> object:
    def grid(meta: dict[str, int]) -> tuple[int]:
        return (triton.cdiv(meta["EM"], meta["BLOCK_SIZE_M"]) * triton.cdiv(meta["N"], meta["BLOCK_SIZE_N"]),)

    return _kernel().run(grid=grid, warmup=warmup, **_arguments(batch, config["BLOCK_SIZE_M"]), **config)


def _usual(batch: int) -> list[dict[str, int]]:
    """khone keeps a tile that the host depends on, so the program tries those near an expert's share of the rows."""
    share = triton.next_power_of_2(max(batch * _CHOSEN // _EXPERTS, 1))
    blocks = {min(max(size, 16), 128) for size in (share, 2 * share)}
    return [{"BLOCK_SIZE_M": block, **_DEFAULT} for block in sorted(blocks)]


def _searched(batch: int) -> list[dict[str, int]]:
    """The ten fastest of a first pass."""
    configs = [dict(zip(_GRID, values, strict=True)) for values in itertools.product(*_GRID.values())]
    with ThreadPoolExecutor() as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
        for config in configs:
            _launch(batch, config, warmup=True)
    times = []
    for config in configs:
        with suppress(OutOfResources):
            times.append((triton.testing.do_bench(partial(_launch, batch, config), warmup=1, rep=3), config))
    return [config for _, config in sorted(times, key=lambda pair: pair[0])[:10]]


def _best_us(batch: int, configs: Callable[[int], list[dict[str, int]]]) -> float:
    return min(interleaved_us({str(at): partial(_launch, batch, at) for at in configs(batch)}).values())


def main() -> None:
    if sys.argv[2:]:
        configs = _searched if "--search" in sys.argv else _usual
        print(json.dumps({batch: _best_us(batch, configs) for batch in _COMPARED}))
        return
    for batch in BATCHES:
        for config in _usual(batch):
            _launch(batch, config)


if __name__ == "__main__":
    main()
