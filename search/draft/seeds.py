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
    frame = task.seed if task.examples and task.seed else frames.torch_file(task)
    entry, failures = Outline(parse(frame)).entry(task.entry, task.is_model), []
    if frames.is_output_code(given):
        draft = await harness.adopt(frame, given)
        return draft if isinstance(draft, Verdict) else frames.before_torch(frame, entry, draft)[0], ()
    for tried, style in enumerate(styles, 1):
        shape = max(harness.survey.timed_shapes, key=harness.survey.work.__getitem__)
        draft = await harness.draft(frame, None, shape, style, frozenset(re.findall(r"\w+", frame)))
        if not isinstance(draft, Verdict):
            return frames.before_torch(frame, entry, draft)[0], styles[tried:]
        failures.append(draft)
    return replace(failures[0], reason=f"{failures[0].reason}; give a first kernel with --kernel, or use --agent"), ()


def _kept_to_its_size(harness: Harness) -> Verdict | None:
    """It does not take the check shapes, so the timed ones stand in for them."""
    survey = harness.survey
    most = _INTERPRETED_AT_MOST * max(map(survey.work.__getitem__, survey.check_shapes))
    if not survey.timed and any(survey.work[shape] > most for shape in survey.timed_shapes):
        return Verdict(Status.UNSUPPORTED, "Inductor's output is for one size, which is too large without a GPU")
    harness.allow(replace(harness.task.leniency, own_size=survey.check_shapes != survey.timed_shapes))
    return None
