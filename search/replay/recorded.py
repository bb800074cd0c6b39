"""A recorded space: one kernel on one shape, with a reading for every setting of its knobs."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness import Status, UsageError
from harness.values.verdict import Shape
from search.moves.knob import effective
from search.record.files import write_atomically
from search.sites.sites import Value, sites, with_knobs

FORMAT = 1
Setting = tuple[Value, ...]
"""A value for each knob, in the order of `Recorded.choices`."""


@dataclass(frozen=True)
class Reading:
    status: Status
    latency_us: float | None = None
    estimate: float | None = None
    binary_hash: str | None = None

    @property
    def cost(self) -> float:
        """Measured if the space was recorded on a GPU, else estimated."""
        return (self.latency_us or self.estimate or float("inf")) if self.status is Status.OK else float("inf")


@dataclass(frozen=True)
class Recorded:
    task: str
    shape: Shape
    source: str
    choices: dict[str, list[Value]]
    readings: dict[Setting, Reading]
    device: str
    versions: dict[str, str]
    capability: int
    dtype: str
    l1: str
    l2: str
    algorithm: str | None

    @cached_property
    def best(self) -> Setting:
        return min(self.readings, key=lambda setting: self.readings[setting].cost)

    def source_at(self, setting: Setting) -> str:
        return source_at(self.source, dict(zip(self.choices, setting, strict=True)))

    def reading_of(self, source: str) -> Reading:
        """A setting that was left out could not fit on the card."""
        return self.readings.get(tuple(map(effective, sites(source))), Reading(Status.OUT_OF_RESOURCES))

    def save(self, path: Path) -> None:
        about = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "readings"}
        rows = [{"setting": json.dumps(setting), **asdict(reading)} for setting, reading in self.readings.items()]
        table = pa.Table.from_pylist(
            rows, _SCHEMA.with_metadata({"khone.space": json.dumps({"format": FORMAT, **about})})
        )
        pq.write_table(table, sink := pa.BufferOutputStream(), compression="zstd")
        write_atomically(path, sink.getvalue())


_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("setting", "status", "binary_hash")]
    + [(name, pa.float64()) for name in ("latency_us", "estimate")]
)


def source_at(source: str, values: dict[str, Value]) -> str:
    return with_knobs(source, {at.key: values[at.key] for at in sites(source) if values[at.key] != effective(at)})


def load_recorded(path: Path) -> Recorded:
    try:
        table = pq.read_table(path)
        about = json.loads(table.schema.metadata[b"khone.space"])
        if about.pop("format") > FORMAT:
            raise UsageError(f"{path} was written by a newer khone; upgrade khone")
        readings = {
            tuple(json.loads(row.pop("setting"))): Reading(**row | {"status": Status(row["status"])})
            for row in table.to_pylist()
        }
        return Recorded(**about | {"shape": tuple(about["shape"])}, readings=readings)
    except (OSError, pa.ArrowException, KeyError, TypeError, json.JSONDecodeError) as error:
        raise UsageError(f"{path} is no recorded space ({error!r}); write one with `khone spaces record`") from error
