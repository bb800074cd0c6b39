"""`khone mcp`, through the SDK's own client."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from harness import load_task
from harness.task import built_in_tasks
from tests.gallery.case import edited
from tests.support import RELU, ROOT, descendants, is_running, wait_for

SEED = load_task(RELU).seed


@pytest.mark.slow
def test_an_agent_checks_tunes_and_reads_the_trace(tmp_path):
    arguments = ["-m", "search", "mcp", "--device", "cpu", "--out", str(tmp_path)]
    server = StdioServerParameters(command=sys.executable, args=arguments, cwd=ROOT, env=dict(os.environ))
    before = set(descendants(os.getpid()))

    async def session():
        async with Client(server) as client:
            progress = []

            async def note(done, total, message):
                progress.append((done, message))

            async def call(tool, **given):
                progress.clear()
                result = await client.call_tool(tool, given, progress_callback=note)
                return result.content[0].text if result.is_error else result.structured_content

            names = {tool.name for tool in (await client.list_tools()).tools}
            assert names == {"tasks", "check", "knobs", "tune", "trace_summary"}
            assert all("context" not in at.input_schema["properties"] for at in (await client.list_tools()).tools)
            assert len((await call("tasks"))["tasks"]) == len(built_in_tasks())
            assert "def reference" in (await call("tasks", name="rmsnorm"))["code"]
            assert (await call("knobs", source=SEED))["block"] == 1024
            assert "built-in task" in await call("check", task="nothing", source=SEED)

            task = str(RELU)
            assert (await call("check", task=task, source=SEED))["status"] == "ok"
            assert progress[-1][1] == "checking"
            workers = set(descendants(os.getpid())) - before
            chatty = edited(SEED, "x, 0.0", "x, 0.5") + "print('not JSON')\n"
            assert (await call("check", task=task, source=f"```python\n{chatty}```"))["status"] == "wrong"
            assert all(map(is_running, workers)), "the workers stay warm"
            crash = edited(SEED, "    return y", "    __import__('os')._exit(3)")
            assert [(await call("check", task=task, source=at))["status"] for at in (crash, SEED)] == ["crash", "ok"]

            tuned = await call("tune", task=task, source=SEED, trials=4)
            assert (tuned["trials"], "tuned by khone" in tuned["best"]) == (4, True)
            # As a release with another khash would have named it.
            tuned["folder"] = str(Path(tuned["folder"]).rename(tuned["folder"][:-8] + "0" * 8))
            assert (await call("tune", task=task, source=f"{SEED}# again\n", trials=5))["folder"] == tuned["folder"]
            assert sum(row["trials"] for row in (await call("trace_summary", folder=tuned["folder"]))["moves"]) == 5
            renamed = await call("tune", task=task, source=re.sub(r"\bx\b", "data", SEED), trials=2)
            assert (renamed["folder"] == tuned["folder"], "def run(data" in renamed["best"]) == (False, True)
            await call("tune", task=task, source=SEED, seconds=5)
            assert len(progress) > 1 and progress == sorted(progress) and progress[-1][1].endswith(" trials")
            return set(descendants(os.getpid())) - before

    workers = asyncio.run(session())
    wait_for(lambda: not any(map(is_running, workers)), 10)
