"""`khone export`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from search.cli import options
from search.export.exported import export as read_export
from search.record.files import write_atomically


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    patch: Annotated[bool, typer.Option("--patch", help="Give a unified diff against the seed.")] = False,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write it to this file, not to stdout.")] = None,
    json: options.Json = False,
) -> None:
    """Print a run's winner: a file with the seed's interface and comments."""
    found = read_export(folder)
    data = found.patch() if patch else found.source.encode()
    print(*found.header, sep="\n", file=sys.stderr)
    if out:
        write_atomically(out, data)
    if json:
        options.print_json({"header": found.header, "patch" if patch else "source": data.decode(errors="replace")})
    elif not out:
        sys.stdout.buffer.write(data)
