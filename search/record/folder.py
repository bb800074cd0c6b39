"""A run folder: who may write to it, and what a resumed run must have in common with it."""

import fcntl
import hashlib
import json
import math
import uuid
from pathlib import Path
from typing import Any, Self

from harness.errors import UsageError
from harness.source import encoding_of
from harness.task import Survey, Task
from harness.verdict import shape_name
from search.record.files import FORMAT, write_atomically, writing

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
        self.best, self.summary = path / "best.py", path / "summary.json"
        self.journal, self.trace = path / "study.journal", path / "trace"
        self.profile, self.replies = path / "profile.yaml", path / "replies.jsonl"
        self.run_id = uuid.uuid4().hex[:8]
        self._manifest, self._seed = path / "run.json", path / "seed.py"
        self._saved, self._origin = path / "seed.saved", ""
        self._facts: dict[str, object] = {}
        self._identity: dict[str, str] = {}

    def __enter__(self) -> Self:
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = open(self.path / ".lock", "w")
        try:
            # The kernel releases this when the driver dies, however it dies.
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UsageError(f"another khone is running in {self.path}; stop it, or choose another --out") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def require_same_inputs(self, task: Task, seed: str) -> None:
        """Cheap, so it comes before any worker has started."""
        self._require(
            {"task": f"{task.name} ({task.digest})", "seed file": hashlib.sha256(seed.encode()).hexdigest()[:16]}
        )

    def require_run(self) -> None:
        if not self._manifest.is_file():
            raise UsageError(f"{self.path} is not a run folder; give the folder that `khone run` wrote")
        self._stored()

    def origin(self) -> tuple[Path, bytes]:
        """Where the seed came from, and its bytes as they were saved there."""
        try:
            return Path(self._origin or "kernel.py"), (self._saved if self._saved.exists() else self._seed).read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from error

    def begin(self, survey: Survey, seed: str, origin: Path | None = None) -> None:
        """Times from different devices or compilers cannot be compared, so they never share a folder."""
        shapes = " ".join(map(shape_name, sorted(survey.timed_shapes)))
        self._require({"device": survey.device, "Triton version": survey.triton_version, "shapes": shapes})
        is_new = origin is not None and origin.is_file() and origin.resolve().parent != self.path.resolve()
        self._origin = str(origin.resolve()) if origin and is_new else self._origin
        self._claim()
        if not self._seed.exists():
            # A coding line still has to be true.
            write_atomically(self._seed, seed.encode(encoding_of(seed.encode()), errors="backslashreplace"))
        if origin and is_new and (saved := origin.read_bytes()) != self.origin()[1]:
            write_atomically(self._saved, saved)

    def describe(self, survey: Survey) -> None:
        """Keep what a report needs for its roofline."""
        # Each operator is taken to do one operation for each element of its largest tensor.
        sizes = [max(map(math.prod, (*shapes, result))) for _, shapes, result in survey.operators]
        self._facts = {
            "card": {"bytes_per_s": survey.card.bytes_per_s, "flops_per_s": survey.card.flops_per_s},
            "work": {shape_name(shape): survey.work[shape] for shape in survey.timed_shapes},
            "operations_per_work": sum(sizes) / (max(map(survey.work.__getitem__, survey.check_shapes)) or 1),
        }
        self._claim()

    def write_best(self, source: str) -> None:
        if not self._manifest.exists():
            self._claim()
        write_atomically(self.best, source.encode())

    def write_profile(self, text: str) -> None:
        """A `profile.yaml` that khone did not write is the user's, and stays."""
        is_ours = not self.profile.exists() or self.profile.read_bytes().startswith(_RESOLVED.encode())
        write_atomically(self.profile if is_ours else self.path / "resolved-profile.yaml", (_RESOLVED + text).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, _json({"format": FORMAT, **summary}))

    def _claim(self) -> None:
        about = {"format": FORMAT, "id": self.run_id, "identity": self._identity, "origin": self._origin}
        write_atomically(self._manifest, _json(about | self._facts))

    def _require(self, identity: dict[str, str]) -> None:
        stored = self._stored()
        for what, value in identity.items():
            if stored.get(what, value) != value:
                raise UsageError(
                    f"{self.path} holds a run with another {what}: {stored[what]}, not {value}."
                    f" To resume it, {_WAYS_OUT[what].format(folder=self.path)}; to start afresh, choose another --out"
                )
        self._identity |= identity

    def _stored(self) -> dict[str, str]:
        if not self._manifest.exists():
            for path in (self.best, self.summary, self.journal, self.trace, self._seed):
                if path.exists():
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
                f"cannot read {self._manifest} ({error!r}); restore it, or choose another --out"
            ) from error
        if newer:
            raise UsageError(f"{self.path} was written by a newer khone (format {manifest['format']}); upgrade khone")
        return identity


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
