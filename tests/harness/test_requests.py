"""A request and the method that answers it are written apart, so this holds them to one signature."""

from dataclasses import fields
from typing import get_args, get_type_hints

import pytest

from harness.compile.builder import Builder
from harness.judges.baseline import Baseline
from harness.judges.gpu import GpuJudge
from harness.judges.judge import InterpreterJudge
from harness.serving.serve import Helper
from harness.suite.inspector import Inspector
from harness.workers import requests

REQUESTS = [at for at in vars(requests).values() if isinstance(at, type) and hasattr(at, "method")]


@pytest.mark.parametrize("kind", REQUESTS, ids=lambda kind: kind.__name__)
def test_a_request_has_the_arguments_and_the_reply_of_its_method(kind):
    arguments = {field.name: field.type for field in fields(kind) if not field.kw_only}
    (reply,) = get_args(kind.__orig_bases__[0])
    services = [
        at for at in (GpuJudge, InterpreterJudge, Builder, Helper, Inspector, Baseline) if hasattr(at, kind.method)
    ]
    assert services
    for service in services:
        hints = get_type_hints(getattr(service, kind.method))
        assert hints.pop("return") in (reply, *get_args(reply)[:1])
        assert hints == arguments
