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
from search.moves.pin_config import PIN_CONFIG
from search.moves.specialize_warps import SPECIALIZE_WARPS

_FITS = "it fits"


def outcomes(source: str) -> list[str]:
    with suppress(NotApplicable):
        while actions := PIN_CONFIG.actions(source):
            source = PIN_CONFIG.take(source, actions[0])
    found = []
    for kernel in (at for at in kernels(source) if any(at.values("dot", within=loop) for loop in at.function.loops)):
        others = "|".join(at.name for at in kernels(source) if at.name != kernel.name)
        alone = re.sub(rf"\b({others})\[", r"\1_elsewhere[", source) if others else source
        reason = SPECIALIZE_WARPS.why_not(alone).partition(" (counting")[0]
        found.append(re.sub(r"(on )?line \d+ |\b\w*_\w+\b|\b[A-Z]{1,7}$", "", reason).strip() or _FITS)
    return found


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
