from contextlib import closing
from dataclasses import replace

import pytest

from tests.gallery import GROUPS, Grader, faults

EXHIBITS = sorted((e for group in GROUPS.values() for e in group), key=lambda e: (e.task.name, e.task.digest))
CASES = [
    *(pytest.param("cpu", e, id=f"cpu: {e.name}", marks=pytest.mark.internals) for e in EXHIBITS if not e.gpu_only),
    *(pytest.param("cuda", e, id=f"cuda: {e.name}", marks=pytest.mark.gpu) for e in EXHIBITS),
]


@pytest.fixture(scope="module")
def graders():
    with closing(Grader("cpu")) as cpu, closing(Grader("cuda")) as cuda:
        yield {"cpu": cpu, "cuda": cuda}


@pytest.mark.parametrize(("device", "exhibit"), CASES)
def test_verdict(graders, device, exhibit):
    assert exhibit.objection(graders[device].judge(exhibit)) == ""
    if exhibit in faults.FATAL or "patched" in exhibit.name:
        after = graders[device].judge(replace(exhibit, source=exhibit.task.seed, timeout=120))
        assert after.ok, after.reason
