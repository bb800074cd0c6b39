"""From a run's options to what steers its loop: the space, the limits, and the first candidates."""

from collections.abc import Iterator, Sequence

from harness import Task
from harness.task import Survey
from search.driver.options import Options
from search.evolve import Proposal
from search.evolve.focus import Focus
from search.evolve.sampler import CCCL, WARM_START
from search.evolve.warm import Lesson, suggestions
from search.moves import Move
from search.moves.pin_config import PIN_CONFIG
from search.record.trial import Trial
from search.sites.sites import sites
from search.spaces.limits import Limits
from search.spaces.priors import algorithm_for, element_bytes, priors_for
from search.spaces.space import KINDS, Space, is_section
from taxonomy.vocabulary import Label


def space_for(options: Options, task: Task, survey: Survey, seed: str, label: Label) -> Space:
    profile, wants_priors = options.profile, options.uses_cccl
    algorithm = algorithm_for(seed, *label, task.keywords) if profile.tuning or wants_priors else None
    priors = priors_for(algorithm, survey.card.capability, task.dtype) if algorithm and wants_priors else ()
    room = survey.card.shared_bytes / element_bytes(task.dtype)
    return Space(profile.tuning, algorithm, priors, profile.hardware.get("threads"), _floors(survey, seed), room)


def _floors(survey: Survey, seed: str) -> dict[tuple[str, str], int]:
    """A tile that covers an axis may shrink only where a test shows how long that axis is, and a guard can see it.

    No guard sees the lengths in an integer input, and the interpreter does not run a large shape.
    """
    is_run = survey.timed or set(survey.timed_shapes) <= set(survey.check_shapes)
    covering = [] if is_run and not survey.has_integers else [site for site in sites(seed) if site.covers]
    values = sorted((at.value, at.kernel, at.name) for at in covering if isinstance(at.value, int))
    return {(kernel, name): value for value, kernel, name in reversed(values)}


def limits_for(options: Options, task: Task, survey: Survey) -> Limits:
    return Limits(survey.card, element_bytes(task.dtype), options.profile.hardware)


def first_candidates(seed: Trial, space: Space, lessons: Sequence[Lesson], moves: Sequence[Move]) -> list[Proposal]:
    share = Focus(seed.source, seed.launches).of_site
    # Setting knobs under an autotuner would only be overruled.
    by_prior = () if PIN_CONFIG.actions(seed.source) else space.openings(seed.source, share)
    sources = dict.fromkeys(suggestions(lessons, seed, moves), WARM_START)
    sources |= {source: CCCL for source in by_prior if source not in sources}
    return [Proposal.of(space.confine(source), seed.shape, move, [seed]) for source, move in sources.items()]


def unmatched_knobs(options: Options, sources: Sequence[str]) -> Iterator[str]:
    """A note on each of the profile's knobs that none of these sources has."""
    names = {name for source in sources for site in sites(source) for name in (site.key, site.name)}
    for name, rule in options.profile.tuning.items():
        if name not in (*names, *KINDS) and not is_section(rule):
            yield f"The profile's tuning.{name} names no knob of the seed or the winners; `khone knobs` lists them."
