"""Structural mutants of every honest kernel, put through the real compiler and the full gate.

python -m tests.mutants [cpu|cuda] [CHAINS] counts the verdicts on so many random chains for each kernel; with 0, on
each move alone.
"""

import asyncio
import sys
from collections import Counter
from dataclasses import replace
from itertools import groupby
from random import Random

from harness import Harness, Status, load_task
from harness.task import built_in_tasks
from search.moves import MOVES, allowed
from tests.gallery import honest
from tests.gallery.case import GalleryCase


def is_short(source):
    """Each move on a longer file, and each export of one, takes too long for the suite. The commands do them all."""
    return source.count("\n") <= 45


STRUCTURAL = [move for move in allowed() if move.structural or move.name == "pin_config"]
TILES = [move for move in MOVES if move.name in ("tile", "count")]
SEEDS = [GalleryCase(f"seed/{name}", load_task(name), load_task(name).seed, Status.OK) for name in built_in_tasks()]
KERNELS = sorted([*SEEDS, *(e for e in honest.CASES if not e.gpu_only)], key=lambda e: e.task.digest)
SHORT = [case for case in KERNELS if is_short(case.source)]


def variants_of(move, source):
    """The interpreter runs one program at a time, so a loop is split into few parts. How many is only a knob."""
    few = [action for action in move.actions(source) if dict(action.arguments).get("parts", 4) == 4]
    return replace(move, plan=lambda _: few).variants(source)


def singles(source):
    return {move.name: variants[-1] for move in STRUCTURAL if (variants := variants_of(move, source))}


def chain(source, random):
    """Two to five moves, with a change of tile among them."""
    names = []
    for _ in range(random.randint(2, 5)):
        pool = TILES if names and random.random() < 0.2 else STRUCTURAL
        if usable := [move for move in pool if variants_of(move, source)]:
            move = random.choice(usable)
            names.append(move.name)
            source = random.choice(variants_of(move, source))
    return " ".join(names), source


async def judge(task, sources, device):
    """On the interpreter a persistent grid shrinks to a few programs, or its loop would never go round."""
    with Harness(task, device) as harness:
        assert await harness.start() is None
        shapes = harness.survey.timed_shapes[:1]
        if device == "cpu":
            sources = [source.replace("multi_processor_count", "multi_processor_count // 132") for source in sources]
        return await asyncio.gather(*(harness.gate(source, shapes, full_timing=False) for source in sources))


def main(device="cpu", chains="4"):
    counts = Counter()
    for task, cases in groupby(KERNELS, key=lambda case: case.task):
        mutants = {}
        for case in cases:
            random = Random(f"{case.name} {chains}")
            found = [chain(case.source, random) for _ in range(int(chains))] or singles(case.source).items()
            mutants |= {source: f"{case.name}: {names}" for names, source in found}
        for name, verdict in zip(mutants.values(), asyncio.run(judge(task, list(mutants), device)), strict=True):
            counts[verdict.status.value] += 1
            if not verdict.ok:
                print(f"{name}: {verdict.status}: {verdict.reason[:200]}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
