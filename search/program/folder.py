"""A captured program's folder: its kernels by their share of the time, and the task that each of them is."""

import hashlib
import json
import shutil
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from harness import Task, UsageError
from harness.disk.files import write_atomically, writing
from harness.source.text import read_source
from harness.values.captured import DATA, LAUNCHES, MANIFEST, RECORDS, RUNS
from harness.values.ranges import Range
from harness.values.verdict import shape_from, shape_name
from search.ir.errors import NotApplicable
from search.program.seeds import planted
from search.program.variants import Variant, read_records, seconds_of

FORMAT = 1


@dataclass(frozen=True)
class Captured:
    """One kernel in one form. A kernel that is launched with other constants or dtypes has an entry for each."""

    name: str
    kernel: str
    file: str
    launches: int
    seconds: float
    obstacle: str = ""
    """Why it cannot be tuned, if it cannot."""
    sizes: str = ""
    task: dict[str, Any] = field(default_factory=dict)
    serving: dict[str, Any] = field(default_factory=dict)


def is_capture(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def begin(folder: Path) -> None:
    with writing(folder):
        if folder.exists() and any(folder.iterdir()):
            what = "a captured program" if is_capture(folder) else "other files"
            raise UsageError(f"{folder} already holds {what}; choose another --out")
        (folder / RECORDS).mkdir(parents=True)
        (folder / DATA).mkdir(mode=0o700)
        (folder / RECORDS / "spent").touch()


def conclude(folder: Path, is_interpreted: bool) -> list[Captured]:
    """Make tasks of the records. A folder that gets none is left empty, so that the command can be repeated."""
    variants, refused = read_records(folder / RECORDS)
    variants.sort(key=lambda variant: -sum(variant.seconds))
    names: Counter[str] = Counter()
    entries, needed = [], set[str]()
    for variant in variants:
        names[kernel := variant.first["kernel"]["name"]] += 1
        name = kernel + f"-{names[kernel]}" * (names[kernel] > 1)
        entries.append(_entry(folder, name, variant, is_interpreted, needed))
    entries += [
        Captured(at["name"], at["name"], at["file"], at["launches"], seconds_of(at), at["obstacle"]) for at in refused
    ]
    entries.sort(key=lambda entry: -entry.seconds)
    with writing(folder):
        for path in (path for path in (folder / DATA).iterdir() if path.name not in needed):
            path.unlink()
        if any(not entry.obstacle for entry in entries):
            write_atomically(folder / MANIFEST, _json({"format": FORMAT, "kernels": list(map(asdict, entries))}))
        else:
            (folder / DATA).rmdir()
        shutil.rmtree(folder / RECORDS)
    return entries


def kernels_in(folder: Path) -> list[Captured]:
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        if stored["format"] > FORMAT:
            raise UsageError(f"{folder} was written by a newer khone (format {stored['format']}); upgrade khone")
        return [Captured(**entry) for entry in stored["kernels"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"cannot read {folder / MANIFEST} ({error!r}); capture the program again") from error


def task_of(folder: Path, entry: Captured) -> Task:
    stem, about = folder.resolve() / LAUNCHES / entry.name, entry.task
    seed, launches = read_source(Path(f"{stem}.py")), f"{stem}.json"
    timed, recorded = (tuple(map(shape_from, about[key])) for key in ("timed", "recorded"))
    task = Task(entry.name, "GB/s", about["dtype"], about["digest"], seed, path="the launch", launches=launches)
    return Task(**{**vars(task), "shapes": timed, "recorded": recorded})


def run_folder(folder: Path, entry: Captured) -> Path:
    return folder / RUNS / entry.name


def _entry(folder: Path, name: str, variant: Variant, is_interpreted: bool, needed: set[str]) -> Captured:
    """The names of the data files that it needs are added."""
    source, sides = variant.first["kernel"], list(zip(*variant.sizes, strict=True)) if variant.first["storages"] else []
    sizes = str(Range(tuple(map(min, sides)), tuple(map(max, sides)))) if sides else ""
    facts = name, source["name"], source["file"], variant.launches, sum(variant.seconds)
    try:
        found = planted(variant)
    except NotApplicable as obstacle:
        return Captured(*facts, str(obstacle), sizes)
    except Exception as error:  # One odd kernel must not cost the whole capture.
        return Captured(*facts, f"it could not be read ({type(error).__name__}: {error})", sizes)
    needed |= {storage["data"] for call in found.launches["calls"].values() for storage in call["storages"]}
    with writing(folder / LAUNCHES):
        (folder / LAUNCHES).mkdir(exist_ok=True)
    write_atomically(folder / LAUNCHES / f"{name}.py", found.seed.encode())
    write_atomically(folder / LAUNCHES / f"{name}.json", data := json.dumps(found.launches).encode())
    task = {"dtype": found.dtype, "digest": hashlib.sha256(data).hexdigest()[:16]}
    task |= {"timed": _names(variant.timed(is_interpreted)), "recorded": _names(variant.shapes)}
    serving = found.serving | {"identity": source["identity"], "holder": source.get("holder")}
    return Captured(*facts, "", sizes, task, serving)


def _names(shapes: tuple[tuple[int, ...], ...]) -> Any:
    return list(map(shape_name, shapes))


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()
