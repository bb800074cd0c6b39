"""python -m benchmarks.grading [COUNT]: how fast `khone.Grader` judges distinct kernels, half of them faulty.

They are the RMSNorm seed with other knobs, from a cold cache. Every eleventh is then judged by itself in new workers.
"""

import itertools
import os
import sys
import tempfile
import time
from random import Random

import khone
from benchmarks.quick import Figure
from harness import load_task
from search.sites.sites import sites, with_knobs

_TASK = "rmsnorm"
_FAULTS = (
    ("tl.rsqrt(", "tl.sqrt("),
    ("tl.rsqrt(", "tl.rsqrt(1 + "),
    ("tl.rsqrt(", "tl.rsqrt2("),
    ("return y", "return y.float()"),
)


def rollouts(count: int) -> list[str]:
    seed, random, found = load_task(_TASK).seed or "", Random(0), dict[str, str]()
    faults = itertools.cycle(_FAULTS)
    while len(found) < count:
        source = with_knobs(seed, {site.key: random.choice(site.choices) for site in sites(seed) if site.choices})
        if len(found) % 2:
            old, new = next(faults)
            assert old in source, old
            source = source.replace(old, new)
        found[khone.khash(source)] = source
    return list(found.values())


def main(count: int) -> None:
    sources = rollouts(count + 1)
    with khone.Grader() as grader:
        grader.grade(_TASK, sources.pop())
        began = time.monotonic()
        verdicts = list(grader.map((_TASK, source) for source in sources))
        figures = [Figure("verdicts a second, with warm workers", count / (time.monotonic() - began), 4)]
    # Eleven apart, so that right and faulty kernels take turns.
    pairs = [(verdicts[at], khone.evaluate(_TASK, sources[at])) for at in range(0, count, 11)]
    figures.append(Figure("statuses that differ", sum(a.status != b.status for a, b in pairs), 0, is_limit=True))
    gaps = [abs(a.reward / b.reward - 1) for a, b in pairs if a.reward and b.reward]
    figures += [Figure("the largest gap between two rewards", max(gaps), 0.01, is_limit=True)] if gaps else []
    print(f"{verdicts[0].device}, {sum(at.ok for at in verdicts)} of {count} right", *figures, sep="\n")
    sys.exit(not all(figure.holds for figure in figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        main(int(sys.argv[1]) if sys.argv[1:] else 200)
