"""Inductor times its choices of knobs. A draft keeps only the first few, so the likeliest have to come first."""

import ast
import math

from harness.draft.inductor import heuristic_configs
from harness.draft.trees import callee

_WARP, _REGISTERS = 32, 255
_USUAL_TILE = 2048


def first_configs(kernel: ast.FunctionDef, decorator: ast.expr) -> list[dict[str, int]]:
    sizes, configs = heuristic_configs(decorator)
    if callee(decorator).endswith("persistent_reduction"):
        # It begins with one row for each program, however short the rows are.
        return sorted(configs, key=lambda at: abs(math.log2(at.get("XBLOCK", 1) * sizes["r0_"] / _USUAL_TILE)))
    if callee(decorator).endswith("pointwise"):
        loads = sum(callee(at) == "tl.load" for at in ast.walk(kernel))
        lean = _within_registers(configs[0], loads)
        return [lean, *(at for at in configs if at != lean)]
    return configs


def _within_registers(config: dict[str, int], loads: int) -> dict[str, int]:
    """A pooling loads each element of its window into a register of its own, for each of a thread's results."""
    tiles = {name: size for name, size in config.items() if name.endswith("BLOCK")}
    while (each := math.prod(tiles.values()) // (_WARP * config["num_warps"])) > 1 and each * loads > _REGISTERS:
        tiles[max(tiles, key=tiles.__getitem__)] //= 2
    return config | tiles
