"""The report's pictures, as SVG."""

import io
import re
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from numpy.typing import NDArray

from harness.task import UNITS
from search.offline.importance import Knob, ranked_knobs
from search.offline.run import Run
from search.offline.summary import seed_and_best_us

_MOST_POINTS = 600
_KNOBS_SHOWN = 4
_WINNER, _TRIAL, _FAILED = "#c2410c", "#64748b", "#cbd5e1"
_BASELINES = (
    ("eager", "torch eager", "#2563eb"),
    ("compiled", "torch.compile", "#16a34a"),
    ("ceiling", "ceiling", "black"),
)
_STYLE: Any = {
    # Names come from the user's file, and a dollar sign in one is not mathematics.
    **{"text.parse_math": False, "svg.fonttype": "none", "font.size": 9, "legend.frameon": False},
    **{"axes.spines.top": False, "axes.spines.right": False, "font.sans-serif": ["DejaVu Sans", "Arial"]},
}


def shape_plots(run: Run, shape: str) -> Iterator[str]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(11, 3.7), layout="constrained")
        left, right = figure.subplots(1, 2)
        _progress(left, run, shape)
        _tree(right, run, shape)
        _legend(figure)
        yield _svg(figure)
        if knobs := ranked_knobs(run, shape)[:_KNOBS_SHOWN]:
            figure = Figure(figsize=(11, 2.4), layout="constrained")
            for axes, knob in zip(figure.subplots(1, _KNOBS_SHOWN, sharey=True), knobs, strict=False):
                _knob(axes, knob)
            for unused in figure.axes[len(knobs) :]:
                unused.set_visible(False)
            figure.axes[0].set_ylabel(_time_label(run))
            yield _svg(figure)


def roofline(run: Run) -> str:
    """Empty where the run folder lacks the facts."""
    card, points = run.manifest.get("card"), list(_roofline_points(run))
    if not (card and points):
        return ""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(11, 3.5), layout="constrained")
        axes = figure.subplots()
        ridge, intensities = card["flops_per_s"] / card["bytes_per_s"], [point[1] for point in points]
        span = np.array([min(*intensities, ridge) / 8, ridge, max(*intensities, ridge) * 8])
        axes.plot(span, np.minimum(span, ridge) * card["bytes_per_s"] / 1e12, color="black", lw=1, label="data sheet")
        for shape, intensity, seed, best in points:
            (line,) = axes.plot([intensity] * 2, [seed, best], marker="o", markerfacecolor="white", lw=1)
            axes.plot(intensity, best, "o", color=line.get_color(), label=shape)
        _logarithmic(axes, "xy")
        unit = "tera-operations a second" + " (estimated)" * (not run.timed)
        axes.set(title="Roofline: from the seed (hollow) to the winner", xlabel="operations for each byte", ylabel=unit)
        _legend(figure)
        return _svg(figure)


def _roofline_points(run: Run) -> Iterator[tuple[str, float, float, float]]:
    for shape in run.shapes:
        work, (seed, best) = run.manifest.get("work", {}).get(shape), seed_and_best_us(run, shape)
        if not (work and seed and best):
            continue
        if run.first("metric") == "GB/s":
            operations, moved = work * run.manifest["operations_per_work"], work
        else:
            operations, moved = work, run.row(run.leaders(shape)[0])["moved_bytes"]
        if operations and moved:
            yield shape, operations / moved, operations / seed / 1e6, operations / best / 1e6


def _progress(axes: Axes, run: Run, shape: str) -> None:
    times, leaders = run.numbers("elapsed_s"), run.leaders(shape)
    scores = run.numbers("throughput") if run.timed else run.cost
    rows = _thinned(np.flatnonzero(run.where("shape", shape) & np.isfinite(run.cost)))
    axes.plot(times[rows], scores[rows], ".", color=_FAILED, label="trial")
    steps = [*times[leaders], times[-1]], [*scores[leaders], scores[leaders[-1]]]
    axes.step(*steps, where="post", color=_WINNER, lw=2, label="best so far")
    axes.axhline(scores[leaders[0]], color=_TRIAL, lw=1, ls=":", label="seed")
    for key, name, colour in _BASELINES:
        if figures := run.standing(shape).get(key):
            axes.axhline(figures["throughput"], color=colour, lw=1, ls="--", label=name)
    work, card = run.manifest.get("work", {}).get(shape), run.manifest.get("card")
    if card and work and not run.standing(shape).get("ceiling"):
        peak = card["bytes_per_s" if run.first("metric") == "GB/s" else "flops_per_s"]
        limit = peak / UNITS[run.first("metric")] if run.timed else 1e6 * work / peak
        axes.axhline(limit, color="black", lw=1, ls="--", label="data sheet's ceiling")
    title, unit = ("Best so far", run.first("metric")) if run.timed else ("Best estimate so far", _time_label(run))
    axes.set(title=title, xlabel="seconds into the run", ylabel=unit)
    axes.set_ylim(bottom=0) if run.timed else _logarithmic(axes, "y")


def _tree(axes: Axes, run: Run, shape: str) -> None:
    """Each right trial, joined to its parent. The winner's line is followed back to where it came to this shape."""
    on_shape, generation = run.where("shape", shape), run.numbers("generation")
    rows = _thinned(np.flatnonzero(on_shape & np.isfinite(run.cost)))
    children = rows[np.isfinite(run.gain[rows])]
    gaps = np.full(len(children), np.nan)
    edges = [np.stack([at[run.parent[children]], at[children], gaps], 1).ravel() for at in (generation, run.cost)]
    axes.plot(*edges, color=_FAILED, lw=0.6)
    axes.plot(generation[rows], run.cost[rows], ".", color=_TRIAL, ms=3)
    line = [row for row in run.ancestry(run.winner(shape) or 0) if on_shape[row]]
    axes.plot(generation[line], run.cost[line], "o-", color=_WINNER, ms=4)
    for number, row in enumerate(line[:16]):
        place = {"xytext": (3, 7 + 9 * (number % 3)), "textcoords": "offset points"}
        axes.annotate(run.row(row)["move"], (generation[row], run.cost[row]), color=_WINNER, fontsize=8, **place)  # type: ignore[arg-type]
    _logarithmic(axes, "y")
    axes.set(title="Lineage", xlabel="generation", ylabel=_time_label(run))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def _knob(axes: Axes, knob: Knob) -> None:
    times: dict[Any, list[float]] = knob.times
    values = sorted(times, key=lambda value: (isinstance(value, str), value or 0))
    for place, value in enumerate(values):
        shown = _thinned(np.array(times[value]), _MOST_POINTS // len(values))
        axes.plot(place + np.linspace(-0.2, 0.2, len(shown) + 2)[1:-1], shown, ".", color=_TRIAL, ms=3)
    axes.plot([min(times[value]) for value in values], color=_WINNER, lw=1)
    axes.set_xticks(range(len(values)), ["unset" if v is None else str(v) for v in values], rotation=45, ha="right")
    axes.set_title(f"{knob.name[-28:]}: {knob.importance:.0%}")
    _logarithmic(axes, "y")


def _legend(figure: Figure) -> None:
    """Below the axes, since any corner inside them may hold data."""
    figure.legend(loc="outside lower left", ncols=6)


def _logarithmic(axes: Axes, which: str) -> None:
    """With plain numbers: the default labels are written as mathematics."""
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = axes.xaxis if name == "x" else axes.yaxis
        low, high = axis.get_data_interval()
        plain = FuncFormatter(lambda value, _: f"{value:g}")
        axis.set_major_formatter(plain)
        # A span of under two decades may hold one power of ten, and one number gives no scale.
        if 10 * low <= high < 100 * low:
            axis.set_minor_locator(LogLocator(subs=(2, 5)))
        axis.set_minor_formatter(plain if high < 100 * low else NullFormatter())


def _time_label(run: Run) -> str:
    return "µs" if run.timed else "estimated µs"


def _thinned(rows: NDArray[Any], most: int = _MOST_POINTS) -> NDArray[Any]:
    return rows[:: 1 + len(rows) // max(most, 1)]


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Inside HTML it needs no prologue and no namespaces.
    return re.sub(r' xmlns(:\w+)?="[^"]*"', "", text.getvalue()[text.getvalue().index("<svg") :], count=2)
