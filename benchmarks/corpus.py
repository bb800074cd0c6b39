"""python -m benchmarks.corpus FOLDER...: `knobs` and `moves` on every Python file below each folder.

A second table counts the files that each move fits.

A file has a tile size if its text passes a `tl.arange` an end that is a name or a literal of 8 or more, or builds a
block pointer. That test shares no code with `knobs`.
"""

import gc
import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from harness.source.text import read_source
from search import knobs
from search.moves import MOVES
from search.sites.sites import sites

_TILE = re.compile(r"(?m)^[^#\n]*(tl\.arange\(\s*0\s*,\s*(?![0-7]\s*\))|tl\.make_block_ptr\()")


def main(folder: Path) -> Counter[str]:
    fits: Counter[str] = Counter()
    milliseconds: dict[str, list[float]] = {"knobs": [], "moves": []}
    tiled = found = changeable = raised = 0
    paths = sorted(folder.rglob("*.py"))
    for path in paths:
        source, began = read_source(path), time.perf_counter()
        try:
            knobs(source)
            between = time.perf_counter()
            fits.update([move.name for move in MOVES if not move.why_not(source)])
        except Exception as error:
            raised += 1
            print(f"{path}: {error!r}", file=sys.stderr)
            continue
        if _TILE.search(source):
            milliseconds["knobs"].append(1e3 * (between - began))
            milliseconds["moves"].append(1e3 * (time.perf_counter() - between))
            tiled += 1
            if any(site.kind == "tile" for site in sites(source)):
                found += 1
                changeable += any(site.kind == "tile" and site.choices for site in sites(source))
            else:
                print(f"{path}: no tile site", file=sys.stderr)
    if not tiled:
        raise SystemExit(f"{folder} holds no Python file with a tile size; give a folder of Triton kernels")
    medians = " | ".join(f"{statistics.median(times):.0f}" for times in milliseconds.values())
    shares = " | ".join(f"{count / tiled:.1%}" for count in (found, changeable))
    print(f"| {folder.name} | {len(paths)} | {tiled} | {shares} | {raised} | {medians} |")
    return fits


if __name__ == "__main__":
    gc.set_threshold(20_000)  # As the command does.
    print("| corpus | files | with a tile | site found | changeable | raised | knobs, median ms | moves, median ms |")
    counts = {folder.name: main(folder) for folder in map(Path, sys.argv[1:])}
    print(f"\n| move | {' | '.join(counts)} |")
    for move in MOVES:
        print(f"| `{move.name}` | {' | '.join(str(fits[move.name]) for fits in counts.values())} |")
