"""What a trace says about the search: each function gives the rows of one table."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from harness import UsageError
from search.moves import Action
from search.offline.importance import importance
from search.offline.run import STAGES, Row, Run

GROUPS = ("task", "l1", "l2", "flag", "move", "shape", "status", "spatial_state", "device")
_ALIASES = {"label": "l2", "flags": "flag"}
_REAL_GAIN = 1.01
_CAUSES_SHOWN = 15
_NEAR = 1.02


def summarise(runs: Sequence[Run]) -> dict[str, list[Row]]:
    return {
        "winners": [row for run in runs for row in winners(run)],
        "lineage": [row for run in runs for shape in run.shapes for row in lineage(run, shape)],
        "moves": grouped(runs, "move"),
        "knobs": [row for run in runs for row in importance(run)],
        "failures": failures(runs),
        "duplicates": duplicates(runs),
        "time": stages(runs),
    }


def winners(run: Run) -> Iterator[Row]:
    for shape in run.shapes:
        row = {"run": run.name, "task": run.first("task"), "device": run.first("device"), "timed": run.timed}
        row |= {"shape": shape, "trials": int(run.where("shape", shape).sum())}
        if (best := run.winner(shape)) is None:
            yield row | dict.fromkeys(("winner", "seed_us", "best_us", "gain", "throughput", "found_at_s"))
            continue
        before, after = seed_and_best_us(run, shape)
        found = run.row(best)
        throughput = run.standing(shape).get("best", found)["throughput"]
        row |= {"winner": found["trial"], "seed_us": before, "best_us": after, "gain": _ratio(before, after)}
        yield row | {"throughput": throughput, "found_at_s": found["elapsed_s"]}


def seed_and_best_us(run: Run, shape: str) -> tuple[float | None, float | None]:
    """From the closing race if there was one: the trials' own times were not taken in turns."""
    if (standing := run.standing(shape)) and run.timed:
        return standing["seed"]["latency_us"], standing["best"]["latency_us"]
    best = run.winner(shape)
    return (None, None) if best is None else (_plain(run.cost[run.leaders(shape)[0]]), _plain(run.cost[best]))


def lineage(run: Run, shape: str) -> Iterator[Row]:
    """The winner's ancestors, and what each step gained. A step from another shape has no gain of its own."""
    before: Row = {}
    for at in run.ancestry(best) if (best := run.winner(shape)) is not None else ():
        row = run.row(at)
        knobs = json.loads(row["knobs"] or "{}")
        changes = [f"{key} {before[key]} -> {knobs[key]}" for key in knobs if before.get(key, knobs[key]) != knobs[key]]
        changes = changes or [str(Action.from_json(action)) for action in filter(None, [row["action"]])]
        step = {"trial": row["trial"], "on": row["shape"], "move": row["move"], "changed": ", ".join(changes)}
        yield {"run": run.name, "shape": shape, **step, "us": _plain(run.cost[at]), "gain": _plain(run.gain[at])}
        before = knobs


def grouped(runs: Sequence[Run], by: str) -> list[Row]:
    """How each group's trials fared. A gain is over the trial's parent, and the mean is geometric."""
    if (by := _ALIASES.get(by, by)) not in GROUPS:
        raise UsageError(f"cannot group by {by!r}; choose one of {', '.join(GROUPS)}")
    counts: dict[object, Counter[str]] = defaultdict(Counter)
    gains: dict[object, list[NDArray[np.float64]]] = defaultdict(list)
    for run in runs:
        marks = {name: run.where("status", name) for name in ("ok", "duplicate")}
        marks |= {"faster": run.gain > _REAL_GAIN, "leaders": run.where("leader", True)}
        for key, rows in _groups(run, by):
            counts[key].update({name: int(mark[rows].sum()) for name, mark in marks.items()}, trials=int(rows.sum()))
            gains[key].append(run.gain[rows & np.isfinite(run.gain)])
    table = []
    for key, count in sorted(counts.items(), key=lambda item: (-item[1]["leaders"], -item[1]["trials"])):
        ratios, judged = np.concatenate(gains[key]), count["trials"] - count["duplicate"]
        row = {by: key, "trials": count["trials"], "duplicates": count["duplicate"]}
        row |= {"success_rate": _ratio(count["ok"], judged), "faster": count["faster"], "leaders": count["leaders"]}
        mean, most = (float(np.exp(np.log(ratios).mean())), float(ratios.max())) if len(ratios) else (None, None)
        table.append(row | {"mean_gain": mean, "best_gain": most})
    return table


def _groups(run: Run, by: str) -> Iterator[tuple[object, NDArray[np.bool_]]]:
    if by != "flag":
        yield from ((value, run.where(by, value)) for value in run.codes(by)[1])
        return
    flags = run.table["flags"].combine_chunks()
    names, owners = pc.list_flatten(flags), pc.list_parent_indices(flags)
    for name in names.unique().to_pylist():
        rows = np.zeros(len(run), bool)
        rows[owners.filter(pc.equal(names, name)).to_numpy()] = True
        yield name, rows


def failures(runs: Sequence[Run]) -> list[Row]:
    """By status and by reason, with the reason's numbers left out."""
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], Row] = {}
    for run in runs:
        failed = run.table.select(["trial", "status", "reason"])
        failed = failed.filter(~(run.where("status", "ok") | run.where("status", "duplicate")))
        causes = pc.replace_substring_regex(failed["reason"].fill_null(""), r"-?\b\d[\d,.xe+-]*\b", "N")
        tally = failed.append_column("cause", causes).group_by(["status", "cause"])
        for row in tally.aggregate([("trial", "count"), ("trial", "min")]).to_pylist():
            key = (
                row["status"],
                re.sub(r"^line N: |^shape N, |; the worst is .*|\s*\(while .*|\n(?s:.*)", "", row["cause"]),
            )
            counts[key] += row["trial_count"]
            examples.setdefault(key, {"run": run.name, "example_trial": row["trial_min"]})
    rows = [
        {"status": s, "cause": cause[:200], "trials": n, **examples[s, cause]} for (s, cause), n in counts.most_common()
    ]
    if rest := sum(row["trials"] for row in rows[_CAUSES_SHOWN:]):
        rows[_CAUSES_SHOWN:] = [dict.fromkeys(rows[0]) | {"status": "any", "cause": "other causes", "trials": rest}]
    return rows


def duplicates(runs: Sequence[Run]) -> list[Row]:
    """What each kind spared, at the run's mean cost of the stages that it skips."""
    rows = []
    for kind, skipped in (("khash", ("compile_s", "judge_s")), ("binary", ("judge_s",))):
        count, seconds = 0, 0.0
        for run in runs:
            spared, judged = int(run.where("duplicate_by", kind).sum()), ~run.where("status", "duplicate")
            count += spared
            seconds += spared * sum(float(run.numbers(stage)[judged].mean()) for stage in skipped if judged.any())
        share = _ratio(count, sum(map(len, runs)))
        rows.append({"found_by": kind, "trials": count, "share": share, "worker_seconds_saved": float(seconds)})
    return rows


def stages(runs: Sequence[Run]) -> list[Row]:
    """Stages overlap and compile workers are many, so their seconds may add up to more than the wall time."""
    ran = [run for run in runs if len(run)]
    first, last = ([float(run.numbers("elapsed_s")[end]) for run in ran] for end in (0, -1))
    walls = [max(end, run.summary.get("elapsed_s", 0)) for run, end in zip(ran, last, strict=True)]
    parts = {"wall": sum(walls), "wall: to the first trial": sum(first), "wall: searching": sum(last) - sum(first)}
    parts["wall: confirming"] = sum(walls) - sum(last)
    parts |= {stage: float(sum(np.nansum(run.numbers(f"{stage}_s")) for run in ran)) for stage in STAGES}
    return [
        {"stage": name, "seconds": seconds, "of_wall": _ratio(seconds, sum(walls))} for name, seconds in parts.items()
    ]


def compared(first: Run, second: Run) -> list[Row]:
    """For each shape: both winners, and when each run came within 2% of the slower of them."""
    alike = all(first.first(column) == second.first(column) for column in ("task", "device"))
    rows = []
    for shape in dict.fromkeys(first.shapes + second.shapes):
        ours, theirs = (seed_and_best_us(run, shape)[1] for run in (first, second))
        row = {"shape": shape, "first_us": ours, "second_us": theirs}
        row["second_speedup"] = _ratio(ours, theirs) if alike else None
        for name, run in (("first", first), ("second", second)):
            leaders = run.leaders(shape)
            near = leaders[run.cost[leaders] <= _NEAR * max(ours, theirs)] if alike and ours and theirs else leaders[:0]
            row[f"{name}_near_at_s"] = run.row(int(near[0]))["elapsed_s"] if len(near) else None
            row[f"{name}_trials"] = int(run.where("shape", shape).sum())
        rows.append(row | {"note": "" if alike else "another task or device: the times cannot be compared"})
    return rows


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def _plain(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
