"""What a captured program leaves in its folder. These are JSON objects, which the program's own processes write."""

from typing import NotRequired, TypedDict

MANIFEST, DATA, RECORDS, LAUNCHES, RUNS, SERVED = "capture.json", "data", ".recording", "launches", "runs", "served"
INDEX = "index.json"
CAPTURE_VARIABLE, DISK_VARIABLE, APPLY_VARIABLE = "KHONE_CAPTURE", "KHONE_CAPTURE_BYTES", "KHONE_APPLY"
DEFAULT_DISK_BYTES = 2 * 10**9


class Storage(TypedDict):
    size: int
    """In bytes."""
    dtype: str
    data: str
    """A file under `data`, which repeats to fill it. None is kept for one that the kernel only writes."""


class View(TypedDict):
    storage: int
    dtype: str
    shape: list[int]
    strides: list[int]
    offset: int


Operand = View | int | float | bool


class Recorded(TypedDict):
    """The data of one launch, as it was just before."""

    operands: list[Operand]
    storages: list[Storage]


class Source(TypedDict):
    """A kernel, apart from its launches."""

    name: str
    identity: str
    file: str
    """The one that has its `def`."""
    holder: NotRequired[tuple[str, str, bool]]
    """The file that has it as a global, that global's name, and whether the file is in a package."""
    keys: list[str]
    """Its autotuner's."""


class Sample(Recorded):
    """One launch. All text in it is Python source."""

    id: str
    kernel: Source
    text: str
    """The kernel without its decorators, after all that it needs."""
    called: str
    """Its name in that text."""
    parameters: list[str]
    """A name for each operand."""
    arguments: dict[str, str]
    """What each parameter and option gets, over those names."""
    form: dict[str, str]
    static: list[str]
    integers: dict[str, int]
    """The arguments that are plain integers, compiled in or not."""
    config: dict[str, str]
    """The autotuner's config that it ran with."""
    configs: list[dict[str, str]]
    """What differs with each config that the autotuner would try."""
    grid: list[int]
    extents: list[dict[str, int]] | None
    """For each axis of a grid function, the size that it divides by each tile. None if the grid is no function."""
    pinned: list[str]
    """The constants that the host depends on in some other way."""


class Tally(TypedDict):
    """The launches that were like one sample, or those of a kernel that cannot be taken."""

    name: str
    file: str
    obstacle: str
    launches: int
    timed: int
    seconds: float
    """Of those that were timed."""


class Launches(TypedDict):
    """A task: some launches of one kernel in one form."""

    calls: dict[str, Recorded]
    """By the name of the shape."""
    read: list[int]
    written: list[int]
    """Positions among the operands. `read` errs on the side of too many, and `written` of too few."""
