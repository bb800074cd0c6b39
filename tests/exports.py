"""Exports of random mutants, called beside their seeds in ways that the run never saw.

python -m tests.exports [cpu|cuda] [COUNT] does so for that many of the gallery's honest kernels and the seeds.
"""

import asyncio
import math
import sys
from random import Random
from unittest import mock

import torch

from harness import Harness, Status
from harness.values.ranges import Range
from search.domains.finish import Finisher
from search.loop.leaders import Leaders
from search.record.trial import Trial
from tests.calling import results
from tests.mutants import KERNELS, SHORT, chain

# Each call gives its results and its inputs' gradients, or None if it raises.
CALLS = """
import random
import torch

def probe():
    from harness.candidate.module import Candidate
    from harness.check.guard import Guard
    from harness.check.memory import Arguments
    from harness.probe.serving import watching_picks
    from harness.values.verdict import Refusal

    device, found, task = torch.get_default_device().type, {{}}, {{}}
    torch.set_default_device(None)
    if device == "cpu" and not hasattr(torch, "is_pretending"):
        from harness.hooks import internals
        from harness.hooks import interpreter
        from harness.candidate.no_gpu import PretendCard
        from harness.values.card import typical_card
        torch.is_pretending = PretendCard()
        torch.is_pretending.card = typical_card("sm_90")
        internals.stand_in_for(torch.is_pretending.card)
        interpreter.tap_interpreter()
    exec({task!r}, task)
    candidate, draws = Candidate({source!r}, "run", device), random.Random(0)
    changes = {{
        "plain": lambda x: x,
        "strided": lambda x: torch.stack([x, x], -1)[..., 0],
        "misaligned": lambda x: x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x),
        "float32": lambda x: x.float() if x.is_floating_point() else x,
        "gradients": lambda x: x.requires_grad_(x.is_floating_point()),
    }}
    own = {shape!r}
    shapes = [(draws.randint(1, 2 * own[0]), *own[1:]) for _ in range(2)] + [(*own[:-1], 2 * own[-1])]
    for shape, name in [(own, name) for name in changes] + [(shape, "plain") for shape in shapes]:
        torch.manual_seed(0)
        try:
            made = task["make_inputs"](shape, torch.{dtype}, device)
            inputs = Arguments().load([changes[name](x) if torch.is_tensor(x) else x for x in made])
            inputs = [changes[name](x) if name == "gradients" and torch.is_tensor(x) else x for x in inputs]
            with watching_picks(candidate.module) as picks:
                returned = Guard(device, zero_integers=True).call(candidate, inputs, "testing")
        except (Refusal, RuntimeError):
            found[shape, name] = None
            continue
        outputs = filter(torch.is_tensor, (*(returned if isinstance(returned, tuple) else [returned]), *inputs))
        found[shape, name] = bool(picks), [(x.detach().clone(), x.requires_grad) for x in outputs]
    torch.set_default_device(device)
    return found
"""


async def finished(harness, seed, *winners):
    """The outcome of a run in which these led the first timed shape, one after another."""
    leaders, shape = Leaders(harness), harness.survey.timed_shapes[0]
    for number, source in enumerate((seed, *winners)):
        leaders.observe(Trial(number, (), number, "script", shape, source, str(number), Status.OK, leader=True))
    finisher = Finisher(harness, leaders, seed)
    # A random mutant is seldom faster, and here only its results matter, at its own size and at the others.
    finisher._gains = lambda standing: True
    with mock.patch("search.domains.examiner._NOISE", math.inf):
        return await finisher.finish()


def disagreements(case, device, seed=0):
    """How many of the calls a winner got, and those on which the export is not what the seed is."""
    task, random = case.task, Random(f"{case.name} {seed}")

    async def export():
        with Harness(task, device) as harness:
            assert await harness.start() is None
            shapes = sorted(harness.survey.check_shapes, key=harness.survey.work.get)
            shape = shapes[len(shapes) // 2]
        with Harness(task.at([Range(shape, shape)]), device) as harness:
            assert await harness.start() is None
            for _ in range(3):
                mutant = str(chain(case.source, random)[1])
                if (await harness.gate(mutant, small=False, full_timing=False)).ok:
                    return shape, await finished(harness, case.source, mutant)
        raise AssertionError("no chain of moves fits the card")

    shape, outcome = asyncio.run(export())
    scripts = [
        CALLS.format(task=task.code, source=at, shape=shape, dtype=task.dtype) for at in (case.source, outcome.source)
    ]
    expected, got = results(scripts, "", device)
    wrong = [call for call, right in expected.items() if right and not (got[call] and _agree(got[call][1], right[1]))]
    return sum(bool(found and found[0]) for found in got.values()), wrong + list(outcome.notes)


def _agree(got, expected):
    for (ours, our_gradient), (theirs, their_gradient) in zip(got, expected, strict=True):
        known = ~theirs.double().isnan()
        error, scale = (ours.double() - theirs.double())[known].norm(), theirs.double()[known].norm()
        limit = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-4}.get(theirs.dtype, 0)
        if our_gradient != their_gradient or ours.dtype != theirs.dtype or not error <= limit * scale:
            return False
    return True


def sample(count):
    cases = Random(0).sample(SHORT, count) if count <= len(SHORT) else KERNELS
    # The calls are made in one process.
    return [case for case in cases if case.task.gpus == 1]


if __name__ == "__main__":
    device, count = [*sys.argv[1:], "cpu", "99"][0], int([*sys.argv[2:], "99"][0])
    for case in sample(count):
        served, wrong = disagreements(case, device)
        print(f"{case.name}: {served} calls served; {wrong or 'all agree'}", flush=True)
