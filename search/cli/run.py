"""`khone run`"""

import asyncio
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

from harness import Status, UsageError
from harness.client.harness import DEFAULT_TARGET
from harness.task import built_in_tasks
from harness.values.leniency import Leniency
from harness.workers.cards import chosen_cards
from harness.workers.requests import DEFAULT_TIMEOUT_S
from search.agent import Agent
from search.cli import agents, options
from search.cli.display import progress_display
from search.cli.jobs import jobs, scores, scores_line
from search.cli.program import run_program
from search.cli.tables import console, print_summary
from search.driver.driver import Driver, Options
from search.evolve import SAMPLERS
from search.profiles.profile import Profile, load_profile
from search.profiles.settings import normalised
from search.program.folder import is_capture
from search.record.summary import Summary


def run(
    tasks: Annotated[list[str] | None, typer.Argument(metavar="TASK...", help=options.TASK_HELP)] = None,
    every: Annotated[bool, typer.Option("--all", help="Run every built-in task.")] = False,
    kernel: options.Kernels = None,
    entry: options.Entry = "run",
    trials: Annotated[
        int | None, typer.Option(min=1, help="Stop at this many trials, counting those before a resume.")
    ] = None,
    time: Annotated[float | None, typer.Option(help="End about this many seconds after the command starts.")] = None,
    shapes: options.Shapes = None,
    device: options.Device = "auto",
    target: options.Target = DEFAULT_TARGET,
    timeout: options.Timeout = DEFAULT_TIMEOUT_S,
    out: Annotated[Path | None, typer.Option(help="The run folder. Default: runs/<task>.")] = None,
    seed: Annotated[int, typer.Option(help="The random seed. The kernel to start from is --kernel.")] = 0,
    sampler: Annotated[str, typer.Option(help=f"How to choose candidates: {', '.join(SAMPLERS)}.")] = "evolve",
    knobs_only: Annotated[bool, typer.Option("--knobs-only", help="Leave the kernel's structure alone.")] = False,
    no_draft: Annotated[bool, typer.Option("--no-draft", help="Take no draft of the reference from Inductor.")] = False,
    lossy: options.Lossy = False,
    json: options.Json = False,
    tolerance: options.Tolerance = None,
    waive: options.Waive = None,
    profile: Annotated[Path | None, typer.Option(help="A YAML file of settings, limits and knob values.")] = None,
    priors: Annotated[
        str,
        typer.Option(help="cccl tries CUB's tunings first, and none does not. auto is cccl for the evolve sampler."),
    ] = "auto",
    warm_start: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Earlier runs whose winners suggest first candidates. Repeatable."),
    ] = None,
    gpus: Annotated[str | None, typer.Option(help="Time on these cards, such as 0,1, or on all.")] = None,
    cluster: Annotated[str | None, typer.Option(help="Compile and time on this Dask scheduler's workers.")] = None,
    storage: Annotated[str | None, typer.Option(help="Also keep the studies at this database URL.")] = None,
    agent: agents.Command = None,
    model: agents.Model = None,
    base_url: agents.BaseUrl = None,
    agent_calls: agents.Calls = Agent.calls,
    agent_tokens: agents.Tokens = None,
    agent_reply_tokens: agents.ReplyTokens = Agent.reply_tokens,
    agent_repairs: agents.Repairs = Agent.repairs,
    agent_parallel: agents.Parallel = Agent.parallel,
    agent_rate: agents.Rate = None,
    agent_timeout: agents.Timeout = Agent.timeout,
    context: typer.Context = None,  # type: ignore[assignment]
) -> None:
    """Search for a faster correct kernel. The same command resumes.

    Without --trials or --time, it stops when the gains end. With several tasks, the limits hold for each, and
    --out names the folder that holds their run folders.
    """
    flags: dict[str, Any] = {"trials": trials, "time": time, "device": device, "target": target, "timeout": timeout}
    flags |= {"seed": seed, "sampler": sampler, "knobs_only": knobs_only, "allow_lossy": lossy, "priors": priors}
    flags |= {"entry": entry, "shapes": shapes, "tolerance": tolerance, "waive": waive, "warm_start": warm_start}
    flags |= {"no_draft": no_draft}
    loaded = load_profile(profile) if profile else Profile()
    settings = normalised(flags | {name: value for name, value in loaded.run.items() if not _is_given(context, name)})
    client = agents.client(agent, model, base_url, agent_rate)
    caps = agent_calls, agent_tokens, agent_repairs, agent_parallel, agent_timeout, agent_reply_tokens
    common = Options(Path(), **settings, profile=loaded, agent=Agent(client, *caps) if client else None)
    common = replace(common, gpus=() if gpus is None else chosen_cards(gpus), cluster=cluster, storage=storage)
    names = [*(tasks or ()), *(built_in_tasks() if every else ())]
    if captured := next((Path(name) for name in names if is_capture(Path(name))), None):
        if len(names) > 1 or kernel or out:
            raise UsageError(f"{captured} holds its own kernels and runs; give it alone, without --kernel or --out")
        raise typer.Exit(run_program(captured, common, json))
    leniency = Leniency.of(common.tolerance, common.waive)
    needs_seed = common.no_draft and not client
    work = jobs(list(dict.fromkeys(names)), kernel or (), common.entry, common.shapes, leniency, needs_seed)
    _require_usable([job.task.name for job in work])
    several, summaries = every or len(names) > 1, []
    for job in work:
        task, source = job.task, job.source
        folder = out if out and not several else (out or Path("runs")) / task.name
        chosen = replace(common, out=folder, origin=job.path, began=monotonic())
        with progress_display(task, chosen) as show:
            summaries.append(asyncio.run(Driver(task, source, chosen, show).run()))
        print_summary(summaries[-1], to_stderr=json)
        if summaries[-1].stopped == "interrupted":
            break
    document: object = [summary.to_dict() for summary in summaries] if several else summaries[0].to_dict()
    if several and all(job.task.is_model for job in work):
        found = scores(list(map(_speedup, summaries)), timed=any(summary.timed for summary in summaries))
        console(to_stderr=json).print(scores_line(found))
        document = {"runs": document, "fast_p": found}
    if json:
        options.print_json(document)
    if summaries[-1].stopped == "interrupted":
        raise typer.Exit(130)
    raise typer.Exit(max(options.exit_status(Status(summary.status)) for summary in summaries))


def _is_given(context: typer.Context | None, setting: str) -> bool:
    """Whether the command line sets it, which outranks the profile."""
    source = context and context.get_parameter_source({"allow_lossy": "lossy"}.get(setting, setting))
    return bool(source and source.name == "COMMANDLINE")


def _speedup(summary: Summary) -> float | None:
    if not (summary.verified and summary.shapes):
        return None
    best, eager = summary.shapes[0].best, summary.shapes[0].eager
    return eager.latency_us / best.latency_us if eager and eager.latency_us and best.latency_us else 1


def _require_usable(names: list[str]) -> None:
    if not names:
        raise UsageError(f"name a task, or pass --all; the built-in ones are {', '.join(built_in_tasks())}")
    if len(set(names)) < len(names):
        raise UsageError("two of the tasks have one name, and would share a run folder; run them one at a time")
