"""What an agent is told: the task, the kernel to beat and what holds it back, and what has been tried."""

import re
from collections import Counter, deque
from collections.abc import Iterator

from harness import Status, Task
from harness.task import UNITS, Survey
from harness.values.verdict import Shape, shape_name
from search.evolve.sampler import AGENT
from search.record.trial import Trial

_RECENT = 5
_MOST_SHOWN = 20_000


class Briefing:
    def __init__(self, task: Task, survey: Survey, entry: str) -> None:
        self._task, self._survey, self._entry = task, survey, entry
        self._tries: Counter[str] = Counter()
        self._wins: Counter[str] = Counter()
        self._failures: deque[str] = deque(maxlen=_RECENT)
        self._proposals: deque[str] = deque(maxlen=_RECENT)

    def observe(self, trial: Trial) -> None:
        if trial.parents:
            self._tries[trial.move] += 1
            self._wins[trial.move] += trial.leader
        if trial.status not in (Status.OK, Status.DUPLICATE) and (line := _outcome(trial)) not in self._failures:
            self._failures.append(line)
        if trial.move == AGENT:
            self._proposals.append(f"trial {trial.trial}: {_outcome(trial)}")

    def prompt(self, parent: Trial, failed: Trial | None = None) -> str:
        """`failed` is the proposal to repair."""
        return "\n\n".join(self._parts(parent, failed)) + "\n"

    def _parts(self, parent: Trial, failed: Trial | None) -> Iterator[str]:
        task, survey = self._task, self._survey
        yield f"Write a faster Triton implementation of this task, for this GPU: {survey.card.name}."
        yield f"# The task: {task.name}\n\n{task.description}".rstrip()
        yield "The kernel below defines the right answer." if task.examples or task.launches else _fenced(task.code)
        timed = ", ".join(map(shape_name, survey.timed_shapes))
        yield f"The dtype is {task.dtype}. It is timed at {timed}, and checked on awkward sizes and hard inputs too."
        if parent.status is Status.OK:
            yield f"# The kernel to beat at {shape_name(parent.shape)}\n\n{_fenced(parent.source)}"
            yield "\n".join(f"- {fact}" for fact in self._facts(parent, parent.shape))
        else:
            yield f"# The starting point\n\n{_fenced(parent.source)}\n\nIt fails: {_outcome(parent)}"
        tried = [
            f"{move}: {count} trials, {self._wins[move]} took the lead" for move, count in self._tries.most_common()
        ]
        lists = {"What has been tried": tried, "Earlier proposals": self._proposals, "Recent failures": self._failures}
        for title, lines in lists.items():
            yield from [f"# {title}\n\n" + "\n".join(f"- {line}" for line in lines)] * bool(lines)
        if failed:
            yield f"# Your last proposal failed\n\n{_fenced(failed.source[:_MOST_SHOWN])}"
            yield f"{_outcome(failed)}\n\nRepair it."
        rule = "A Triton kernel must do work that matters" if task.may_mix else "Triton kernels must do all the work"
        yield (
            f"# Your reply\n\nReply with one whole Python file in a fenced block. It must define `{self._entry}`"
            f" with the same arguments and results, and import only torch and Triton. {rule}. Change the algorithm:"
            " tile sizes, warps and stages are tuned for you afterwards, so leave out `triton.autotune`."
        )
        if task.is_model and parent.status is Status.OK:
            yield (
                "Keep the layers and weights that `__init__` builds, with the same names, shapes and dtypes, and add"
                " none: your `forward` will run on a module that the `__init__` above has built."
            )

    def _facts(self, parent: Trial, shape: Shape) -> Iterator[str]:
        card, metric = self._survey.card, self._task.metric
        peak = self._task.peak_per_s(card)
        roofline_us = 1e6 * max(self._survey.work[shape], 1) / peak
        how = "takes" if parent.latency_us else "is estimated to take"
        yield f"It {how} {parent.cost:.1f} us, which is {parent.cost / roofline_us:.2f} times the roofline."
        yield f"The roofline is {roofline_us:.1f} us, at the card's peak of {peak / UNITS[metric]:.0f} {metric}."
        if parent.registers is None or not parent.launches:
            return
        yield f"It has {parent.registers} registers a thread, and {parent.spills} spills."
        yield f"It uses {parent.shared_bytes} bytes of shared memory."
        heaviest = max(parent.launches, key=lambda launch: launch.latency_us or launch.estimate or 0)
        warps = heaviest.constants.get("num_warps", 4)
        resident = card.resident_programs(warps, parent.registers, parent.shared_bytes or 0)
        occupancy = 32 * warps * resident / card.threads_per_sm
        yield f"Its occupancy is {occupancy:.0%}: {resident} programs of {warps} warps on an SM."


def _outcome(trial: Trial) -> str:
    return f"right, {trial.cost:.1f} us" if trial.status is Status.OK else f"{trial.status}: {trial.reason[:400]}"


def _fenced(code: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}python\n{code.rstrip()}\n{fence}"
