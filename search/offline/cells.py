"""How the terminal and the report write a table's headings and values."""

from collections.abc import Sequence

from search.offline.run import Row

TITLES = {
    "winners": "Winners",
    "lineage": "Lineage of each winner",
    "moves": "Moves: gains are over the parent",
    "knobs": "Knob importance: the share of the variance in log time",
    "failures": "Failures by cause",
    "duplicates": "Trials saved by deduplication",
    "time": "Where the time went: stages overlap, and compile workers are many",
    "groups": "Groups: gains are over the parent",
    "compared": "Compared: near is within 2% of the slower winner",
}
_SHARES = ("success_rate", "share", "of_wall", "importance")


def cells(rows: Sequence[Row], leave_out: Sequence[str] = ()) -> tuple[list[str], list[list[str]]]:
    names = [name for name in (rows[0] if rows else ()) if name not in leave_out]
    headings = [" ".join("µs" if word == "us" else word for word in name.split("_")) for name in names]
    return headings, [[_cell(name, row[name]) for name in names] for row in rows]


def _cell(name: str, value: object) -> str:
    if not isinstance(value, float):
        return "-" if value is None else str(value)
    if name in _SHARES:
        return f"{value:.0%}"
    return f"{value:.3f}×" if name.endswith(("gain", "speedup")) else f"{value:.1f}"
