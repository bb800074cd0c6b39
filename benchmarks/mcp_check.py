"""python -m benchmarks.mcp_check: how long `khone mcp` takes over a first check, and over later ones."""

import asyncio
import os
import sys
import tempfile
import time

from mcp import Client, StdioServerParameters

from harness import load_task
from search.sites.sites import sites, with_knobs


async def main(cache: str) -> None:
    seed, environment = str(load_task("swiglu").seed), os.environ | {"TRITON_CACHE_DIR": cache}
    edited = [(f"BLOCK = {tile}", with_knobs(seed, {sites(seed)[0].key: tile})) for tile in (256, 512, 2048)]
    async with Client(
        StdioServerParameters(command=sys.executable, args=["-m", "search", "mcp"], env=environment)
    ) as client:
        for title, source in (("first", seed), ("the same again", seed), *edited):
            began = time.monotonic()
            verdict = (await client.call_tool("check", {"task": "swiglu", "source": source})).structured_content
            print(
                f"{title}: {verdict['status']} on {verdict['device']} in {time.monotonic() - began:.2f} s", flush=True
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
