"""Compiling one file's kernels on several workers."""

import asyncio

import pytest

from harness import Harness
from harness.workers.local import LocalExecutor
from tests.programs import SOFTMAX, Program


@pytest.mark.slow
def test_workers_that_share_a_files_kernels_compile_each_of_them(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    names = [f"softmax_kernel{number}" for number in range(7)]
    copies = "\n\n".join(SOFTMAX.replace("softmax_kernel", at).replace("softmax(", f"by_{at}(") for at in names)
    program = Program("x.softmax(-1)", copies, "".join(f"y = by_{at}(x)\n" for at in names) + "return y")

    async def work():
        with Harness(program.task, "cpu", executor=LocalExecutor("cpu", builders=4)) as harness:
            assert await harness.start() is None
            await harness.compile_kernels(program.source, harness.survey.timed_shapes[0])

    asyncio.run(work())
    assert sorted(path.stem for path in tmp_path.rglob("*.cubin")) == names
