"""`khone tasks`"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from harness import UsageError
from harness.suite import audit as audits
from harness.suite import build as builds
from harness.suite import catalog as catalogs
from harness.suite import publish as publishing
from harness.suite.families import FAMILIES
from harness.suite.inspection import TaskFailed, inspection
from harness.suite.roofline import Peak, named_peak
from harness.suite.suite import Suite, read_suite
from harness.task import TIERS, UNITS, tier_of
from harness.values.verdict import shape_name
from harness.workers.cards import pin_cards
from harness.workers.requests import MeasurePeak
from search.cli import options
from search.cli.tables import number, plain, print_rows

app = typer.Typer(
    help="Build, audit, catalog and publish a suite of tasks.", no_args_is_help=True, rich_markup_mode=None
)
Root = Annotated[Path | None, typer.Option(help="The folder that holds the task folders. Default: the built-in ones.")]
Card = Annotated[str, typer.Option(help="For rooflines: a card's name, measured, or TFLOP/s and GB/s as in 990,3350.")]
Names = Annotated[list[str] | None, typer.Argument(metavar="[TASK]...", help="Default: all of them.")]


@app.command("list")
def list_tasks(
    root: Root = None,
    tier: Annotated[str | None, typer.Option(help="T1 to T4.")] = None,
    family: Annotated[str | None, typer.Option(help="Any part of a family's name.")] = None,
    metric: Annotated[str | None, typer.Option(help="GB/s or TFLOP/s.")] = None,
    gpus: Annotated[int | None, typer.Option(min=1, help="Tasks for this many GPUs.")] = None,
    card: Card = "default",
    json: options.Json = False,
) -> None:
    """List the tasks. It runs none of their code."""
    wanted: dict[str, list[object]] = {"gpus": [gpus]} if gpus else {}
    for key, text, choices in (
        ("tier", tier and tier_of(tier), TIERS),
        ("family", family, FAMILIES),
        ("metric", metric, UNITS),
    ):
        if text:
            wanted[key] = [choice for choice in choices if text.lower() in choice.lower()]
            if not wanted[key]:
                raise UsageError(f"no {key} matches {text!r}; there are {'; '.join(choices)}")
    suite, peak = read_suite(root), _peak(card)
    rows = [row for entry in suite.entries if (row := entry.row(peak)) and all(row[k] in wanted[k] for k in wanted)]
    if json:
        options.print_json(rows)
    else:
        cells = [
            (r["name"], r["tier"] or "-", r["metric"], number(r["roofline_us"]), r["gpus"], r["family"]) for r in rows
        ]
        print_rows(
            ("task", "tier", "metric", "roofline µs", "GPUs", "family"), [[plain(str(c)) for c in at] for at in cells]
        )
    _end(suite)


@app.command()
def show(task: str, root: Root = None, card: Card = "default", json: options.Json = False) -> None:
    """Show one task."""
    suite, peak = read_suite(root, [task]), _peak(card)
    for why in suite.broken.values():
        raise UsageError(why)
    (entry,) = suite.entries
    times = {shape_name(shape): round(peak.roofline_us(entry.task, work), 2) for shape, work in entry.work.items()}
    row = entry.row(peak) | {"folder": str(entry.folder), "dtype": entry.task.dtype, "tolerance": entry.task.tolerance}
    row |= {"inplace": list(entry.task.inplace), "roofline_us_by_shape": times}
    options.print_json(row | {"code": entry.task.code}) if json else _print_fields(row, f"\n{entry.task.code}")


@app.command()
def stats(root: Root = None, card: Card = "default", json: options.Json = False) -> None:
    """Count the tasks by family, tier, metric, GPUs and class."""
    suite, peak = read_suite(root), _peak(card)
    found = catalogs.stats([entry.row(peak) for entry in suite.entries])
    options.print_json(found) if json else _print_fields(found)
    _end(suite)


@app.command()
def catalog(
    root: Root = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and fail if the files are stale.")] = False,
    card: Card = "default",
    json: options.Json = False,
) -> None:
    """Write CATALOG.json, and a README grouped by family."""
    suite = read_suite(root)
    paths = (catalogs.stale if check else catalogs.write_catalog)(suite, _peak(card))
    for path in paths:
        print(f"{path} is stale; run `khone tasks catalog`" if check else f"wrote {path}", file=sys.stderr)
    if json:
        options.print_json({"stale" if check else "written": list(map(str, paths)), "broken": suite.broken})
    _end(suite, failed=check and bool(paths))


@app.command()
def build(
    specs: Annotated[
        list[Path] | None, typer.Argument(metavar="SPEC...", help="Specs, or benchmarks' problems.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help=f"Build every file in ROOT/{builds.SPECS}.")] = False,
    root: Annotated[Path, typer.Option(help="Where the task folders go.")] = Path("tasks"),
    json: options.Json = False,
) -> None:
    """Make a task folder from each spec. A file that someone wrote or edited is never overwritten."""
    if not (chosen := [*(specs or ()), *(sorted((root / builds.SPECS).glob("[!_.]*.[pP][yY]")) if every else ())]):
        raise UsageError(f"name a spec, or put some in {root / builds.SPECS} and pass --all")
    rows: list[dict[str, object]] = []
    taken: dict[Path, Path] = {}
    with inspection() as inspector:
        for spec in dict.fromkeys(chosen):
            try:
                folder, outcome = builds.build(spec, root, inspector, taken)
                rows.append({"spec": str(spec), "folder": str(folder), **vars(outcome)})
                for line in (", ".join(outcome.changed) or "unchanged", *outcome.notes):
                    print(f"{folder}: {line}", file=sys.stderr if json else sys.stdout)
            except UsageError as error:
                rows.append({"spec": str(spec), "error": str(error)})
                print(plain(f"khone: {error}"), file=sys.stderr)
    if json:
        options.print_json(rows)
    raise typer.Exit(2 * any("error" in row for row in rows))


@app.command()
def validate(
    names: Names = None,
    root: Root = None,
    gpu: Annotated[int | None, typer.Option(min=0, help="Use this GPU. Default: Triton's interpreter.")] = None,
    json: options.Json = False,
) -> None:
    """Check that the reference agrees with itself in higher precision, the seed passes, and the stub scores 0."""
    if gpu is not None:
        pin_cards([gpu])
    with inspection(on_gpu=gpu is not None) as inspector:
        _report(audits.validate(read_suite(root, names or ()), "cpu" if gpu is None else "cuda", inspector), json)


@app.command()
def audit(
    names: Names = None,
    root: Root = None,
    sizes: Annotated[bool, typer.Option("--sizes", help="The roofline is at least 250 µs.")] = False,
    quality: Annotated[bool, typer.Option("--quality", help="The work is counted right; outputs are varied.")] = False,
    gates: Annotated[bool, typer.Option("--gates", help="Wrong answers fail the task's tolerance.")] = False,
    span: Annotated[bool, typer.Option("--span", help="Every input matters, and covers signs and sizes.")] = False,
    schema: Annotated[bool, typer.Option("--schema", help="The files are complete and well typed.")] = False,
    every: Annotated[bool, typer.Option("--all", help="All five, as when none is named.")] = False,
    card: Card = "default",
    json: options.Json = False,
) -> None:
    """Look for what would make a task teach a bad kernel."""
    flags = dict(zip(audits.AUDITS, (schema, sizes, quality, gates, span), strict=True))
    chosen = [name for name, given in flags.items() if given or every or not any(flags.values())]
    with inspection() as inspector:
        _report(audits.audit(read_suite(root, names or ()), chosen, _peak(card), inspector), json)


@app.command()
def publish(
    repo: Annotated[str | None, typer.Option(help="The dataset repository to upload to, as OWNER/NAME.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stage the tree, and upload nothing.")] = False,
    root: Root = None,
    out: Annotated[Path, typer.Option(help="Where to stage it.")] = Path("dist/tasks"),
    runs: Annotated[Path | None, typer.Option(help="Add the winners of the run folders in this folder.")] = None,
    traces: Annotated[bool, typer.Option("--traces", help="With --runs: add their traces too.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Make a new repository public.")] = False,
    license: Annotated[str, typer.Option(help="The card's licence, such as apache-2.0.")] = "",
    card: Card = "default",
    json: options.Json = False,
) -> None:
    """Stage the suite as a dataset with a card, and upload it to the Hugging Face Hub."""
    if not dry_run and not re.fullmatch(r"[\w.-]+/[\w.-]+", repo or ""):
        raise UsageError("name the repository to upload to with --repo OWNER/NAME, or pass --dry-run")
    if traces and not runs:
        raise UsageError("--traces needs --runs, the folder that holds the run folders")
    suite = read_suite(root)
    files, notes = publishing.stage(suite, _peak(card), out, runs, traces, license)
    for note in notes:
        print(plain(f"khone: {note}"), file=sys.stderr)
    # A suite with a broken task is staged so that the rest can be seen, but not published as if it were whole.
    address = publishing.upload(out, files, repo, public) if repo and not (dry_run or suite.broken) else None
    if json:
        options.print_json({"staged": str(out), "files": files, "uploaded": address, "notes": notes})
    else:
        print(*files, f"Staged in {out}. {f'Uploaded: {address}' if address else 'Nothing was uploaded.'}", sep="\n")
    _end(suite)


def _peak(card: str) -> Peak:
    if card.lower() != "measured":
        return named_peak(card)
    try:
        with inspection(on_gpu=True) as inspector:
            return Peak(*inspector.ask(MeasurePeak()))
    except TaskFailed as failure:
        raise UsageError(str(failure)) from failure


def _print_fields(fields: dict[str, object], after: str = "") -> None:
    for key, value in fields.items():
        parts = [f"\n  {name}: {item}" for name, item in value.items()] if isinstance(value, dict) else [f" {value}"]
        print(plain(f"{key}:{''.join(parts)}"))
    print(plain(after), end="")


def _report(findings: Iterable[audits.Finding], json: bool) -> None:
    rows = []
    for finding in findings:
        rows.append({**vars(finding), "ok": finding.ok})
        outcome = f"skipped: {finding.skipped}" if finding.skipped else "ok"
        for line in [f"FAILED: {problem}" for problem in finding.problems] or [outcome]:
            print(
                plain(f"{finding.task}: {finding.check}: {line}"), file=sys.stderr if json else sys.stdout, flush=True
            )
    if json:
        options.print_json(rows)
    if not rows:
        raise UsageError("there is no task there to check; --root takes the folder that holds the task folders")
    raise typer.Exit(not all(row["ok"] for row in rows))


def _end(suite: Suite, failed: bool = False) -> None:
    for name, why in suite.broken.items():
        print(plain(f"khone: {name} is broken: {why}"), file=sys.stderr)
    raise typer.Exit(int(failed or bool(suite.broken)))
