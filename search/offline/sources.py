"""A trial's source, and how it differs from another's."""

import difflib

from search.offline.run import Row, Run


def diff(before: Row, after: Row) -> str:
    old, new = ((row["source"].rstrip("\n") + "\n").splitlines(keepends=True) for row in (before, after))
    return "".join(difflib.unified_diff(old, new, f"trial {before['trial']}", f"trial {after['trial']}"))


def diff_of(run: Run, trial: int, against: int | None = None) -> str:
    """Against its first parent, unless another trial is named. A seed has none, and no diff."""
    after = run.whole([trial])[trial]
    other = next(iter(after["parents"]), trial) if against is None else against
    return diff(run.whole([other])[other], after)
