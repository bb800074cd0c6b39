"""A run folder: who may write to it, and what a resumed run must have in common with it."""

import itertools
import json
import math
import os
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from harness.disk.files import contents, is_read_only, lock, set_aside
from harness.disk.written import Written, digest
from harness.errors import UsageError
from harness.source.text import encoding_of, read_source
from harness.task import Survey, Task
from harness.values.verdict import shape_name
from search.record import layout
from search.record.attempts import has_results, move_aside
from search.record.files import FORMAT, write_atomically, writing
from search.record.summary import Summary, read_summary

_RESOLVED = "# The settings of this run, written by khone. Pass it to --profile to repeat them.\n"
_WAYS_OUT = {
    "task": "give the same task and options",
    "seed file": "pass --kernel {folder}/seed.py",
    "device": "run it on that device",
    "Triton version": "install that version",
    "shapes": "give the same --shape options",
}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.summary = path / layout.BEST, path / layout.SUMMARY
        self.journal, self.trace = path / layout.JOURNAL, path / layout.TRACE
        self.profile, self.replies = path / layout.PROFILE, path / layout.REPLIES
        self.run_id = _new_id()
        self.notes: list[str] = []
        """A sentence for each thing that was moved out of the way."""
        self._manifest, self._seed = path / layout.MANIFEST, path / layout.SEED
        self._saved, self._origin = path / layout.SAVED, ""
        self._source: str | None = None
        self._facts: dict[str, object] = {}
        self._identity: dict[str, str] = {}
        self._replaced: dict[str, str] = {}

    def __enter__(self) -> Self:
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = open(self.path / ".lock", "w")
        lock(self._lock, f"another khone is running in {self.path}; stop it, or choose another --out")
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def require_same_inputs(self, task: Task, seed: str) -> None:
        """Cheap, so it comes before any worker has started. An attempt whose seed never passed makes way."""
        self._source = seed
        # What passed with fewer waivers passes with more, and a later release may have a check that the seed fails.
        waived = task.leniency.waived
        fewer = (own for count in range(len(waived)) for own in itertools.combinations(waived, count))
        stricter = [_named(replace(task, leniency=replace(task.leniency, waived=own))) for own in fewer]
        is_stricter = self._stored().get("task") in stricter and has_results(self.path)
        self._replaced = {"task": _named(task)} if is_stricter else {}
        self._require({"task": _named(task), "seed file": _seed_digest(seed)})

    def earlier_seed(self) -> str:
        """That of a run which can be resumed here, or nothing."""
        return (has_results(self.path) and _source_in(self._seed)) or ""

    def require_run(self) -> None:
        if not self._manifest.is_file():
            raise UsageError(f"{self.path} is not a run folder; give the folder that `khone run` wrote")
        self._stored()

    def origin(self) -> tuple[Path, bytes]:
        """Where the seed came from, and its bytes as they were saved there."""
        path, expected = self._saved if self._saved.exists() else self._seed, self._stored().get("seed file")
        data, source = contents(path), _source_in(path)
        if not (data and source and expected in (None, _seed_digest(source), digest(data)[:16])):
            raise UsageError(f"{path} is missing, damaged or edited; {layout.WRITE_AGAIN}")
        return Path(self._origin or "kernel.py"), data

    def begin(self, survey: Survey, seed: str, origin: Path | None = None) -> None:
        """Times from different devices or compilers cannot be compared, so they never share a folder."""
        shapes = " ".join(map(shape_name, sorted(survey.timed_shapes)))
        self._require({"device": survey.device, "Triton version": survey.triton_version, "shapes": shapes})
        is_new = origin is not None and origin.is_file() and origin.resolve().parent != self.path.resolve()
        self._origin = str(origin.resolve()) if origin and is_new else self._origin
        self._claim()
        # A coding line still has to be true.
        plain = seed.encode(encoding_of(seed.encode()), errors="backslashreplace")
        for path in (self._seed, self._saved):
            if path.exists() and _source_in(path) != seed and contents(path) != plain:
                self._keep(path, "is not this run's seed")
        if not self._seed.exists():
            write_atomically(self._seed, plain)
        # The file may have been edited since the command read it, and then it is no longer the seed.
        saved = contents(origin) if origin and is_new and _source_in(origin) == seed else None
        if saved and saved != (contents(self._saved) or contents(self._seed)):
            write_atomically(self._saved, saved)

    def describe(self, task: Task, survey: Survey, solution: dict[str, Any] | None = None) -> None:
        """Keep what a report needs for its roofline, and an export for a benchmark's `solution`."""
        # Each operator is taken to do one operation for each element of its largest tensor.
        sizes = [max(map(math.prod, (*shapes, result))) for _, shapes, result in survey.operators]
        self._facts = {
            "card": {
                "bytes_per_s": survey.card.bytes_per_s,
                "flops_per_s": survey.card.flops_per_s * task.product_gain,
            },
            "work": {shape_name(shape): survey.work[shape] for shape in survey.timed_shapes},
            "operations_per_work": sum(sizes) / (max(map(survey.work.__getitem__, survey.check_shapes)) or 1),
        }
        self._facts |= {"solution": solution} if solution else {}
        self._claim()

    def solution(self) -> dict[str, Any]:
        """What `describe` was given."""
        self.require_run()
        return dict(json.loads(self._manifest.read_bytes()).get("solution", {}))

    def write_best(self, source: str) -> None:
        if not self._manifest.exists():
            self._claim()
        self._write_own(self.best, source.encode())
        # A reader checks the copy against its digest, so it need not be written with care.
        with writing(copy := self.path / layout.BEST_COPY):
            copy.unlink(missing_ok=True)
            copy.write_bytes(source.encode())

    def has_own_best(self) -> bool:
        """Whether `best.py` is byte for byte what khone last wrote. A release that kept no digest does not count."""
        data = contents(self.best)
        return data is not None and Written(self.path).is_latest(self.best.name, data)

    def last_summary(self) -> Summary | None:
        """None if it is missing or damaged."""
        return read_summary(self.summary)

    def write_profile(self, text: str) -> None:
        """A `profile.yaml` that someone else wrote or edited is theirs, and stays."""
        data, written, name = contents(self.profile), Written(self.path), self.profile.name
        is_ours = not data or (
            written.is_latest(name, data) if written.knows(name) else data.startswith(_RESOLVED.encode())
        )
        self._write_own(self.profile if is_ours else self.path / layout.RESOLVED_PROFILE, (_RESOLVED + text).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, _json({"format": FORMAT, **summary}))

    def _write_own(self, path: Path, data: bytes) -> None:
        written, old = Written(self.path), contents(path)
        if old and old != data:
            if not written.knows(path.name):
                self._keep(path, "is from an earlier khone, and may have been edited")
            elif not written.is_latest(path.name, old):
                self._keep(path, "was changed since khone wrote it")
            elif is_read_only(path):
                self._keep(path, "was made read-only")
        written.write(path.name, data)

    def _keep(self, path: Path, why: str) -> None:
        self.notes.append(f"{path.name} {why}, so it is kept as {set_aside(path)}.")

    def _claim(self) -> None:
        about = {"format": FORMAT, "id": self.run_id, "identity": self._identity, "origin": self._origin}
        write_atomically(self._manifest, _json(about | self._facts))

    def _require(self, identity: dict[str, str]) -> None:
        stored = self._stored() | self._replaced
        self._identity |= identity
        if not (what := next((what for what, value in identity.items() if stored.get(what, value) != value), None)):
            return
        if self._source is None or has_results(self.path):
            raise UsageError(
                f"{self.path} holds a run with another {what}: {stored[what]}, not {identity[what]}."
                f" To resume it, {_WAYS_OUT[what].format(folder=self.path)}; to start afresh, choose another --out"
            )
        self._start_afresh(what)

    def _start_afresh(self, what: str) -> None:
        # The command may have read its seed from this folder, and must find it there the next time.
        staying = [path.name for path in (self._seed, self._saved) if _source_in(path) == self._source]
        if aside := move_aside(self.path, staying):
            self.notes.append(
                f"An attempt with another {what} never got past its seed, so this run starts afresh."
                f" That attempt is kept in {aside}."
            )
        if self._stored().get("seed file") != self._identity["seed file"]:
            self._origin = ""
        # Until this is written the folder is the old attempt's, so after a kill the next command moves the rest.
        self.run_id = _new_id()
        self._claim()

    def _stored(self) -> dict[str, str]:
        if not self._manifest.exists():
            for path in (self.best, self.summary, self.journal, self.trace, self._seed):
                if os.path.lexists(path):
                    raise UsageError(
                        f"{self.path} is not a run folder, and {path.name} would be lost; choose another --out"
                    )
            return {}
        try:
            manifest = json.loads(self._manifest.read_bytes())
            newer, identity = manifest["format"] > FORMAT, dict(manifest["identity"])
            self._origin, self.run_id = str(manifest.get("origin", "")), str(manifest.get("id", self.run_id))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"cannot read {self._manifest} ({error!r}); restore it, or run again with another --out"
            ) from error
        if newer:
            raise UsageError(f"{self.path} was written by a newer khone (format {manifest['format']}); upgrade khone")
        return identity


def _named(task: Task) -> str:
    return f"{task.name} ({task.digest})"


def _new_id() -> str:
    return uuid.uuid4().hex[:8]


def _seed_digest(seed: str) -> str:
    return digest(seed.encode())[:16]


def _source_in(path: Path) -> str | None:
    with suppress(UsageError):
        return read_source(path)
    return None


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
