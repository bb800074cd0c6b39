"""`khone capture` and `khone apply`, and what `run` and `export` do with a captured program."""

import asyncio
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from harness import Task, UsageError
from harness.disk.files import write_atomically
from harness.disk.written import Written
from harness.launches.applying import Applied
from harness.values.captured import DEFAULT_DISK_BYTES
from search.cli import options
from search.cli.display import progress_display
from search.cli.tables import console, number, plain, table
from search.driver.driver import Driver, Options
from search.program import launcher
from search.program.folder import Captured, begin, conclude, kernels_in
from search.program.tuning import Result, overall_gain, tune_program
from search.record.outputs import require_replaceable
from search.record.summary import Summary

PASSES_ON = {"allow_interspersed_args": False}
"""What follows the command's first word is that command's."""
_EXPORT = "export"


def capture(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program, with its arguments.")],
    out: Annotated[Path, typer.Option(help="A new folder. It will hold some of the program's data.")],
    max_disk: Annotated[float, typer.Option(min=0, help="Gigabytes of data to keep.")] = DEFAULT_DISK_BYTES / 1e9,
) -> None:
    """Record the Triton kernels that a program launches, for `khone run DIR`.

    The program runs as it is, and its output and its exit status pass through.
    """
    begin(out)
    try:
        status = launcher.run_command(command, launcher.capturing(out, int(max_disk * 1e9)))
    finally:
        entries = conclude(out, launcher.is_interpreted())
    _print_kernels(entries, out)
    raise typer.Exit(status)


def apply(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A captured program that has been run.")],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program, with its arguments.")],
) -> None:
    """Run a program with the winners of a captured one, in all its processes. No file changes."""
    Applied(folder).undo()
    if not (command := command[command[0] == "--" :]):
        raise UsageError("name the program after --, as in `khone apply runs/step -- python train.py`")
    raise typer.Exit(launcher.run_command(command, launcher.applying(folder)))


def run_program(folder: Path, common: Options, json: bool) -> int:
    """Returns the exit status."""

    async def search(task: Task, own: Options) -> Summary:
        with progress_display(task, own) as show:
            return await Driver(task, task.seed or "", own, show).run()

    results, entries = asyncio.run(tune_program(folder, common, search)), kernels_in(folder)
    gain, summaries = overall_gain(results, entries), [at.summary for at in results if at.summary]
    is_timed, total = any(at.timed for at in summaries), sum(at.seconds for at in entries) or 1
    out = console(to_stderr=json)
    times = ("package µs", "best µs") if is_timed else ("package, estimate µs", "best, estimate µs")
    out.print(table(("kernel", "share", "sizes", *times, "gain", "trials"), (_row(at, total) for at in results)))
    for line in filter(None, map(_remark, results)):
        out.print(plain(line), soft_wrap=True)
    how = "" if is_timed else ", by estimate: nothing was timed"
    out.print(
        f"These kernels together are {gain:.2f}× as fast as with the package's own settings{how}.", soft_wrap=True
    )
    out.print(f"Use them with `khone apply {folder} -- COMMAND`, or `khone export {folder} --patch`.", soft_wrap=True)
    if json:
        kernels = [{"name": at.entry.name, "gain": at.gain, "run": at.summary and asdict(at.summary)} for at in results]
        options.print_json({"gain": gain, "timed": is_timed, "kernels": kernels})
    if any(at.is_interrupted for at in results):
        return 130
    return 0 if any(at.stopped != "failed" for at in summaries) else 1


def export_program(folder: Path, configs: str | None, out: Path | None, force: bool, json: bool) -> None:
    from search.program.configs import as_triton, as_vllm, configs_in
    from search.program.patch import patch_for
    from search.program.served import served_in

    writers, notes = {"triton": as_triton, "vllm": as_vllm}, list[str]()
    if configs and configs not in writers:
        raise UsageError(f"--configs takes {' or '.join(writers)}, not {configs!r}")
    if configs and (found := configs_in(folder)):
        data = writers[configs](found).encode()
    elif not configs and (served := served_in(folder)):
        data, notes = patch_for(served)
        if not data:
            raise UsageError(f"there is nothing to patch: {' '.join(notes)}")
    else:
        raise UsageError(f"{folder} has no winner; `khone run {folder}` searches for some")
    if out:
        log = Written(folder)
        is_ours = lambda path: path.read_bytes() == data or log.ever_was(_EXPORT, path.read_bytes())  # noqa: E731
        require_replaceable(out, is_ours, "is no unedited export of this program", force)
        write_atomically(out, data)
        if os.access(folder, os.W_OK):
            log.record(_EXPORT, data)
    sys.stderr.writelines(f"khone: {plain(note)}\n" for note in notes)
    if json:
        options.print_json({"notes": notes, "configs" if configs else "patch": data.decode(errors="replace")})
    elif not out:
        sys.stdout.buffer.write(data)


def _print_kernels(entries: Sequence[Captured], folder: Path) -> None:
    out, total = console(to_stderr=True), sum(at.seconds for at in entries) or 1
    if not entries:
        out.print("khone: the program launched no Triton kernel, or its Python ignores PYTHONPATH.", soft_wrap=True)
        return
    rows = [
        (at.name, f"{at.seconds / total:.1%}", number(1e3 * at.seconds), at.launches, at.sizes or "-", _place(at))
        for at in entries
    ]
    milliseconds = "interpreted ms" if launcher.is_interpreted() else "GPU ms"
    out.print(table(("kernel", "share", milliseconds, "launches", "sizes", "file"), rows))
    for entry in (entry for entry in entries if entry.obstacle):
        out.print(plain(f"{entry.name} cannot be taken: {entry.obstacle}."), soft_wrap=True)
    if not all(entry.obstacle for entry in entries):
        out.print(f"{folder} holds some of the program's data. Tune it with `khone run {folder}`.", soft_wrap=True)


def _place(entry: Captured) -> str:
    return plain(str(Path(*Path(entry.file).parts[-2:])))


def _row(result: Result, total: float) -> Sequence[object]:
    entry, summary = result.entry, result.summary
    standing = summary.shapes[0] if summary and summary.shapes else None
    times = [at.latency_us or at.estimate for at in (standing.seed, standing.best)] if standing else [None, None]
    trials = summary.trials if summary else 0
    return entry.name, f"{entry.seconds / total:.1%}", entry.sizes, *map(number, times), f"{result.gain:.2f}×", trials


def _remark(result: Result) -> str:
    name, summary = result.entry.name, result.summary
    if not summary or summary.stopped == "interrupted":
        return f"{name} is not done yet; the same command goes on with it."
    if summary.stopped == "failed":
        return f"{name} stays the package's own: {summary.reason}"
    if summary.verified and summary.domains:
        return ""
    return f"{name} stays the package's own. " + (" ".join(summary.notes) or "Nothing was faster.")
