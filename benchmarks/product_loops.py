"""python -m benchmarks.product_loops FOLDER...: the kernels with a `tl.dot` in a loop that `specialize_warps` fits.

An autotuner is pinned to its first config, as in a run. A fit is not yet a gain: the card may lack the room, or the
host's guard may never hold.
"""

import re
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from harness.source.text import read_source
from search.ir.errors import NotApplicable
from search.ir.kernel import kernels
from search.moves import Action
from search.moves.pin_config import PIN_CONFIG
from search.moves.specialize_warps import SPECIALIZE_WARPS

_FITS = "it fits"


def outcomes(source: str) -> list[str]:
    with suppress(NotApplicable):
        while actions := PIN_CONFIG.actions(source):
            source = PIN_CONFIG.take(source, actions[0])
    looping = (at for at in kernels(source) if any(at.values("dot", within=loop) for loop in at.function.loops))
    fitting = {action.kernel for action in SPECIALIZE_WARPS.actions(source)}
    return [_FITS if kernel.name in fitting else _reason(source, kernel.name) for kernel in looping]


def _reason(source: str, kernel: str) -> str:
    """Why not even the simplest form fits, without the names and lines that differ between kernels."""
    simplest = Action(SPECIALIZE_WARPS.name, kernel, "", (("groups", 1), ("overlap", 0), ("stores", True)))
    try:
        SPECIALIZE_WARPS.take(source, simplest)
    except NotApplicable as reason:
        text = str(reason).partition(" (counting")[0].replace(kernel, "kernel")
        return re.sub(r"(on )?line \d+ |(?<=passes for) \w+", "", re.sub(r"has a `\w+`", "has an operation", text))
    return _FITS


def main(folders: list[Path]) -> None:
    counts = {folder.name: Counter[str]() for folder in folders}
    for folder in folders:
        for source in dict.fromkeys(map(read_source, sorted(folder.rglob("*.py")))):
            with suppress(NotApplicable):
                counts[folder.name].update(outcomes(source) if "dot(" in source else ())
    print(f"| kernels | {' | '.join(counts)} |\n|{' --- |' * (len(counts) + 1)}")
    print(f"| all | {' | '.join(str(own.total()) for own in counts.values())} |")
    for outcome, _ in sum(counts.values(), Counter()).most_common():
        print(f"| {outcome} | {' | '.join(str(own[outcome]) for own in counts.values())} |")


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
