"""`khone export`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from harness import UsageError
from search.cli import options
from search.cli.program import export_program
from search.driver.renew import renewed
from search.export.exported import export as read_export
from search.program.folder import is_capture


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder, or a captured program.")],
    patch: Annotated[bool, typer.Option("--patch", help="Give a unified diff against the seed.")] = False,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write it to this file, not to stdout.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="With -o: replace a file even if khone has no copy of it.")
    ] = False,
    as_stored: Annotated[bool, typer.Option("--as-stored", help="For a run of khone 0.1: add no guards.")] = False,
    solution: Annotated[
        bool, typer.Option("--solution", help="Give a solution in JSON, for SOL-ExecBench or FlashInfer-Bench.")
    ] = False,
    configs: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="For a captured program: only configs, as triton or vllm.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Print a run's winner, as a whole file or a patch.

    It has the interface and the comments of the seed, the kernel file that the run began with.
    """
    if configs and (patch or not is_capture(folder)):
        raise UsageError("--configs is for the folder of a captured program, and takes the place of --patch")
    if solution and (patch or is_capture(folder)):
        raise UsageError("--solution is for a run of a definition.json, and takes the place of --patch")
    if is_capture(folder):
        return export_program(folder, configs, out, force, json)
    found = read_export(folder)
    found = renewed(found) if found.is_stale and not as_stored else found
    data = found.deliver(patch, out, force, solution)
    print(*found.header, *(f"khone: {note}" for note in found.notes), sep="\n", file=sys.stderr)
    if json:
        text = data.decode(errors="replace")
        options.print_json({"header": found.header, "notes": found.notes, "patch" if patch else "source": text})
    elif not out:
        sys.stdout.buffer.write(data)
