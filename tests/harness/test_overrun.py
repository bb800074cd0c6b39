"""Work that escapes the timer, told from the host's own delay. The readings are like those of an H200."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from harness.timing.contestants import Entrant
from harness.values.verdict import Refusal


class Replayed(Entrant):
    def __init__(self, lone_us, overrun_us, settled_us):
        self.lone, self._overrun_us, self._settled_overrun_us = [lone_us], overrun_us, lambda: settled_us
        self.stopwatch = SimpleNamespace(usual_overrun_us=8, honest_overrun_us=lambda *_, **__: 8)
        self.fixture = SimpleNamespace(cases=[SimpleNamespace(where="shape 1")])

    def sample_lone(self):
        pass


@pytest.mark.parametrize(
    ("lone_us", "overrun_us", "settled_us", "is_rejected"),
    [(11_000, 55, 52, False), (11_000, 400, 52, True), (5, 34, 52, True), (5, 12, 52, False)],
    ids=["a network", "a network with escaped work", "a short call with escaped work", "a short call"],
)
def test_only_a_long_call_may_blame_the_host(lone_us, overrun_us, settled_us, is_rejected):
    with pytest.raises(Refusal) if is_rejected else nullcontext():
        Replayed(lone_us, overrun_us, settled_us).require_no_overrun()
