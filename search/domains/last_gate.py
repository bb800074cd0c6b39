"""The run's last gate: the export against the seed, on calls in each winner's domain and on calls just outside it."""

import asyncio
from collections.abc import Iterator

from harness import Verdict
from harness.values.probe import AS_BUILT, EVAL, INTEGERS, OTHER_CARD, TRAIN, Agreement, Probe
from search.domains.examiner import Examiner, Unconfirmed, resized
from search.export.domain import Domain


async def objection(examiner: Examiner, export: str, domain: Domain) -> str:
    """How the export differs from the seed around one domain, or nothing.

    A call that no winner gets must lead to the seed's own launches and operators, which shows without running it.
    """
    harness, like = examiner.harness, examiner.like
    home = like if like in domain.tested else next(iter(domain.tested))
    names = await harness.variations(export, home, examiner.known[home])
    if isinstance(names, Verdict):
        raise Unconfirmed(names.reason)
    if harness.task.launches:
        # A kernel's integers describe its tensors, so one that is changed alone makes no valid launch.
        names = tuple(name for name in names if not name.endswith(" changed"))
    probes = [*_inside(examiner, domain), *(Probe(like, home, name) for name in names), *_outside(examiner, domain)]
    calls = await examiner.signatures(probe.shape for probe in probes)
    probes = [probe for probe in dict.fromkeys(probes) if probe.shape in calls]
    visible = [probe for probe in probes if probe.variation not in INTEGERS]
    ours, theirs = await asyncio.gather(*(harness.traces(at, visible, calls) for at in (export, examiner.seed)))
    if (usual := ours.get(Probe(like, home))) and not usual.is_served:
        return f"{Probe(like, home)}: no winner gets the very call that one was tested on"
    for probe in probes:
        trace, seeds = ours.get(probe), theirs.get(probe)
        if trace and seeds and not trace.is_served:
            if trace.digest != seeds.digest:
                return f"{probe}: no winner gets the call, and still it does other work than the seed"
        elif trace and probe.variation == OTHER_CARD:
            return f"{probe}: a winner gets the call"
        elif probe.variation != OTHER_CARD and _can_run(examiner, probe):
            await harness.build_for(export, probe.shape, calls[probe.shape])
            found = await examiner.comparison(export, probe)
            if found.timed_out:
                raise Unconfirmed(found.reason)
            if found.agreement is Agreement.DIFFERENT:
                return found.reason
    return ""


def _inside(examiner: Examiner, domain: Domain) -> Iterator[Probe]:
    like, by_work = examiner.like, sorted(domain.tested, key=lambda shape: domain.tested[shape].work)
    yield from (
        Probe(like, shape)
        for shape in (by_work[0], by_work[-1], *[like] * (like in domain.tested), by_work[len(by_work) // 2])
    )
    yield Probe(like, next(iter(domain.tested)))
    for mode in (AS_BUILT, TRAIN, EVAL) if domain.signature.training else (AS_BUILT,):
        yield from (Probe(like, by_work[0], gradients=gradients, mode=mode) for gradients in (False, True))
    yield from (Probe(like, by_work[0], name) for name in INTEGERS if examiner.harness.survey.has_integers)


def _outside(examiner: Examiner, domain: Domain) -> Iterator[Probe]:
    home = next(iter(domain.tested))
    for axis, sizes in enumerate(zip(*domain.tested, strict=True)):
        yield from (
            Probe(examiner.like, resized(home, {axis: size})) for size in (min(sizes) - 1, max(sizes) + 1) if size
        )


def _can_run(examiner: Examiner, probe: Probe) -> bool:
    """At its own size: a stand-in would not reach the winner."""
    runs = examiner.probe(probe.shape)
    return bool(runs and runs.shape == probe.shape) and examiner.has_room_for(probe.shape)
