"""`khone check`"""

import json as json_text
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from harness import UsageError, evaluate
from harness.client.harness import DEFAULT_TARGET
from harness.disk.files import writing
from harness.task import built_in_tasks
from harness.values.leniency import Leniency
from harness.workers.cards import chosen_cards
from harness.workers.requests import DEFAULT_TIMEOUT_S
from search.cli import options
from search.cli.jobs import jobs, scores, scores_line
from search.cli.tables import counts, print_verdict
from search.grading.batch import resumed
from search.grading.batch import verdicts as batch_verdicts
from search.grading.grader import Grader


def check(
    tasks: Annotated[list[str] | None, typer.Argument(metavar="TASK...", help=options.TASK_HELP)] = None,
    kernel: options.Kernels = None,
    entry: options.Entry = "run",
    shapes: options.Shapes = None,
    device: options.Device = "auto",
    target: options.Target = DEFAULT_TARGET,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    json: options.Json = False,
    tolerance: options.Tolerance = None,
    waive: options.Waive = None,
    batch: Annotated[
        Path | None, typer.Option(metavar="FILE", help="JSON lines with id, source, and task or problem. - is stdin.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="With --batch: add the verdicts to this file.")
    ] = None,
    trace: Annotated[Path | None, typer.Option(metavar="DIR", help="With --batch: keep them as Parquet too.")] = None,
    gpus: Annotated[str | None, typer.Option(help="With --batch: use these cards, such as 0,1, or all.")] = None,
    cluster: Annotated[str | None, typer.Option(help="With --batch: use this Dask scheduler's workers.")] = None,
) -> None:
    """Check a kernel file against a task's reference, and time it.

    This is the full gate, which a run's winners also pass. It exits with 0 if the kernel passes, 1 if it fails, and 2
    if the command or the task is at fault. Over several KernelBench problems it also reports fast_p, the share that
    are right and more than p times as fast as the problem's own model.
    """
    if batch:
        if tasks or kernel or shapes:
            raise UsageError("with --batch, each line names its own task and source; give no TASK, --kernel or --shape")
        leniency = Leniency.of(tolerance, waive or ())
        defaults = {"entry": entry, "tolerance": leniency.tolerance, "waive": list(leniency.waived)}
        cards = () if gpus is None else chosen_cards(gpus)
        with Grader(device=device, gpus=cards, cluster=cluster, timeout=timeout, target=target, trace=trace) as grader:
            return _check_batch(grader, batch, defaults, out)
    if out or trace or gpus or cluster:
        raise UsageError("--out, --trace, --gpus and --cluster go with --batch")
    if not tasks:
        raise UsageError(f"name a task, or give --batch; the built-in ones are {', '.join(built_in_tasks())}")
    chosen, verdicts = jobs(tasks, kernel or (), entry, shapes or (), Leniency.of(tolerance, waive or ())), []
    for job in chosen:
        verdicts.append(evaluate(job.task, job.source, device=device, timeout=timeout, target=target))
        if not json:
            print_verdict(verdicts[-1], f"{job.task.name}: " * (len(chosen) > 1))
    document = verdicts[0].to_dict()
    if len(chosen) > 1:
        document = {"verdicts": [{"task": j.task.name, **v.to_dict()} for j, v in zip(chosen, verdicts, strict=True)]}
    if len(chosen) > 1 and all(job.task.is_model for job in chosen):
        speedups = [verdict.shapes[0].speedup or 1 if verdict.ok else None for verdict in verdicts]
        document["fast_p"] = scores(speedups, timed=all(verdict.reward is not None for verdict in verdicts))
        if not json:
            print(scores_line(document["fast_p"]))
    if json:
        options.print_json(document)
    raise typer.Exit(max(options.exit_status(verdict.status) for verdict in verdicts))


def _check_batch(grader: Grader, batch: Path, defaults: dict[str, Any], out: Path | None) -> None:
    try:
        # Not `sys.stdin`, whose lock a thread that still waits on it would hold as Python ends.
        file = open(sys.stdin.fileno() if str(batch) == "-" else batch, "rb", closefd=str(batch) != "-")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot read {batch}: {error.strerror}") from error
    statuses: Counter[str] = Counter()
    with resumed(out) if out else nullcontext((sys.stdout.buffer, Counter[str]())) as (sink, done):
        earlier = done.total()
        for line in batch_verdicts(grader, file, defaults, done):
            with writing(out or Path("stdout")):
                sink.write(json_text.dumps(line).encode() + b"\n")
                sink.flush()
            statuses[line["status"]] += 1
        before = f", and {skipped} from before" if (skipped := earlier - done.total()) else ""
    file.close()
    print(f"khone: {statuses.total()} verdicts ({counts(statuses)}){before}.", file=sys.stderr)
