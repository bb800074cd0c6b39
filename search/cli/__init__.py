"""The `khone` command. It parses and prints, and no more."""

import gc
import io
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

from harness.errors import DiskFull, UsageError, WorkerError
from search.cli import check, export, inspect, mcp, program, run, spaces, tasks, trace

# `\b` keeps the lines of the paragraph after it from being joined.
_HELP = """Rewrite and tune a Triton kernel, and keep the fastest version that is still correct.

Your kernel file is the seed. A task gives the inputs and the torch reference that it is checked against.

\b
  khone tasks list                      # the tasks
  khone check rmsnorm --kernel mine.py  # is it correct, and how fast?
  khone run rmsnorm --kernel mine.py    # writes runs/rmsnorm/best.py
  khone capture --out runs/step -- python train.py  # then: khone run runs/step
"""

app = typer.Typer(
    help=_HELP,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for verb in (run.run, check.check, export.export, inspect.knobs, inspect.moves, trace.trace, trace.report, mcp.mcp):
    app.command()(verb)
for launcher in (program.capture, program.apply):
    app.command(context_settings=program.PASSES_ON)(launcher)
app.add_typer(tasks.app, name="tasks")
app.add_typer(spaces.app, name="spaces")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import PackageNotFoundError, version

        for name in ("khone", "torch", "triton"):
            with suppress(PackageNotFoundError):
                print(name, version(name))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the versions.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    # Syntax trees are made by the thousand, and at the default rate collecting takes a tenth of the driver's time.
    gc.set_threshold(20_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Tables hold µ, which an ASCII locale cannot print.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="replace")
    try:
        app(arguments, prog_name="khone")
    except (UsageError, WorkerError) as error:
        print(f"khone: {error}", file=sys.stderr)
        sys.exit(2)
    except DiskFull as error:
        print(f"khone: the disk is full: {error}. Free some space; the same command then resumes", file=sys.stderr)
        sys.exit(2)
