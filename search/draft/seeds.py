"""The seed of a run that was given no kernel, a torch function, or Inductor's own output."""

import re
from collections.abc import Sequence
from dataclasses import replace

from harness import Harness, Status, Verdict
from harness.source.outline import Outline
from harness.values.draft import Style, is_draft, is_partial_draft
from search.draft import frames
from search.draft.styles import seed_styles
from search.source.scopes import parse

# Of the work of the task's largest check shape, which the interpreter is known to manage.
_INTERPRETED_AT_MOST = 2


async def drafted_seed(
    harness: Harness, given: str, earlier: str, styles: Sequence[Style]
) -> tuple[str | Verdict, Sequence[Style]]:
    """In the first of the `styles` that gives one, and those after it. With none, all that suit the task are tried.

    It leaves to torch each call that the draft was not made for. `earlier` is the seed of a run that resumes.
    """
    is_resumed = is_draft(earlier) and not frames.is_output_code(given)
    seed, rest = (earlier, ()) if is_resumed else await _written(harness, given, styles or list(seed_styles(harness)))
    if isinstance(seed, str) and (frames.is_output_code(given) or is_partial_draft(seed)):
        return _kept_to_its_size(harness) or seed, rest
    return seed, rest


async def _written(harness: Harness, given: str, styles: Sequence[Style]) -> tuple[str | Verdict, Sequence[Style]]:
    task = harness.task
    frame = frames.torch_file(task, given)
    entry, failures = Outline(parse(frame)).entry(task.entry, task.is_model), []
    if frames.is_output_code(given):
        draft = await harness.adopt(frame, given)
        return draft if isinstance(draft, Verdict) else frames.before_torch(frame, entry, draft)[0], ()
    for tried, style in enumerate(styles, 1):
        if isinstance(seed := await _for_every_shape(harness, frame, entry, style), str):
            return seed, styles[tried:]
        failures.append(seed)
    return replace(failures[0], reason=f"{failures[0].reason}; give a first kernel with --kernel, or use --agent"), ()


async def _for_every_shape(harness: Harness, frame: str, entry: str, style: Style) -> str | Verdict:
    """Where Inductor fixes a size that varies, as a convolution's channels, the other shapes get their own drafts."""
    seed, left = frame, sorted(harness.survey.timed_shapes, key=harness.survey.work.__getitem__, reverse=True)
    while left:
        draft = await harness.draft(frame, None, left[0], style, frozenset(re.findall(r"\w+", seed)))
        if isinstance(draft, Verdict):
            return draft
        seed, left = frames.before_torch(seed, entry, draft)[0], [at for at in left if at not in draft.shapes]
        if is_partial_draft(seed) and (refusal := _too_large(harness)):
            return refusal
    return seed


def _too_large(harness: Harness) -> Verdict | None:
    survey = harness.survey
    most = _INTERPRETED_AT_MOST * max(map(survey.work.__getitem__, survey.check_shapes))
    if not survey.timed and any(survey.work[shape] > most for shape in survey.timed_shapes):
        return Verdict(Status.UNSUPPORTED, "Inductor's output is for one size, which is too large without a GPU")
    return None


def _kept_to_its_size(harness: Harness) -> Verdict | None:
    """It does not take the check shapes, so the timed ones stand in for them."""
    survey = harness.survey
    if refusal := _too_large(harness):
        return refusal
    harness.allow(replace(harness.task.leniency, own_size=survey.check_shapes != survey.timed_shapes))
    return None
