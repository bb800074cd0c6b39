"""The extracted CCCL tunings that ship with khone."""

import difflib
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from harness.errors import UsageError

SHIPPED = Path(__file__).parent / "data"
INDEX = "_index.yaml"


def algorithms(folder: Path = SHIPPED) -> dict[str, dict[str, Any]]:
    return dict(_read(folder / INDEX, "algorithms")["algorithms"])


def space_of(algorithm: str, folder: Path = SHIPPED) -> dict[str, Any]:
    if algorithm not in (known := algorithms(folder)):
        near = difflib.get_close_matches(algorithm, known, 1, cutoff=0)
        raise UsageError(f"no algorithm is called {algorithm!r}" + "".join(f"; the nearest is {at!r}" for at in near))
    return _read(folder / f"{algorithm}.yaml", "reference_tunings")


@lru_cache(maxsize=32)
def _read(path: Path, key: str) -> dict[str, Any]:
    try:
        document = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"cannot read {path} ({error}); write it with `khone spaces extract`") from error
    if not (isinstance(document, dict) and isinstance(document.get(key), dict)):
        raise UsageError(f"{path} has no {key}; write it with `khone spaces extract`")
    return document
