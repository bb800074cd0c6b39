"""The comment at the top of `best.py`: the card, the versions and the gain."""

import re
from collections.abc import Sequence

from harness import Figures, Task
from harness.task import Survey
from harness.values.precision import spelt_out
from harness.values.verdict import Shape, shape_name
from search.evolve.sampler import AGENT, DROP_CONFIG
from search.moves import stabilize

NO_GAIN = "Nothing beat the seed beyond noise, so this is the seed."
NOTHING_TO_TUNE = (
    "There was nothing to tune: no knob or move that this run allows applies, so best.py is the seed. "
    "Give the kernel file to `khone knobs` and `khone moves` to see why."
)
DRAFTED_SEED = "The seed is Inductor's draft of the reference."
_MARK = "tuned by khone"
_UNFINISHED = "The run has not ended, so this has not passed the gate as one file."
_ELSEWHERE = "Any other size, dtype, layout, scalar or card runs the seed."
_CURES = {
    AGENT: "and the agent cures it",
    stabilize.NAME: "so khone repaired its `exp` with the stable form",
    DROP_CONFIG: "so khone left out its autotuner's configs that compile too slowly",
}

Gain = tuple[Shape, Figures, Figures, int]
"""A shape, the seed's figures, the winner's, and its trial."""


def setting_lines(task: Task, survey: Survey) -> list[str]:
    how = f"timed on {survey.device}" if survey.timed else f"ranked by estimate for {survey.card.target}, not timed"
    lines = [f"{task.name}, {_MARK}: {how}.", f"torch {survey.torch_version}, Triton {survey.triton_version}."]
    if options := task.leniency.options():
        lines.append(f"Checked with {' '.join(options)}.")
    return lines + ["The seed is right at the problem's own size alone."] * task.leniency.own_size


def seed_lines(task: Task, cures: Sequence[str]) -> list[str]:
    """What khone did by itself to admit the seed. `cures` are the moves without which it fails."""
    lines = []
    if precisions := task.leniency.precisions:
        lines.append(f"The seed uses {spelt_out(precisions)}, so it is judged against the reference at that precision.")
    for move in cures:
        how = _CURES.get(move, f"and {move} cures it")
        lines.append(f"The seed fails as it is written, {how}. Gains count from the cured seed.")
    return lines


def domain_lines(domains: Sequence[str]) -> list[str]:
    """`domains` says of each winner which calls it serves."""
    return [*domains, _ELSEWHERE] if domains else []


def is_confirmed(source: str) -> bool:
    """Whether a `best.py` passed the gate as one file."""
    header = split_header(source)[0]
    return bool(header) and _UNFINISHED not in header


def gain_lines(gains: Sequence[Gain], verified: bool, has_winners: bool = False) -> list[str]:
    lines = []
    for shape, seed, best, trial in gains:
        before, after = (figures.latency_us or figures.estimate for figures in (seed, best))
        if before and after and before != after:
            kind = "gain" if seed.latency_us else "estimated gain"
            times = f"{before:.1f} us to {after:.1f} us"
            lines.append(f"{shape_name(shape)}: {kind} {before / after:.2f}x, {times}, trial {trial}.")
    return (lines or [NO_GAIN] * (not has_winners)) + [_UNFINISHED] * (not verified)


def split_header(source: str) -> tuple[list[str], str]:
    """The header's lines, and the file without them."""
    found = re.match(rf"(#![^\n]*\n)?(# [^\n]*{_MARK}[^\n]*\n(?:# [^\n]*\n)*)\n", source)
    if not found:
        return [], source
    return [line[2:] for line in found[2].splitlines()], (found[1] or "") + source[found.end() :]
