"""A user's own file at the gate. If it fails, the verdict says how far off it is, and what would admit it."""

from dataclasses import replace
from functools import partial

from harness.client.causes import with_cause
from harness.client.harness import Harness
from harness.values.leniency import MAX_ERROR, ORDINARY, Leniency
from harness.values.verdict import OWN_CHECK, PASSES, Configs, Status, Verdict

_ROUNDS = 6
_SUSPECTS = 4
_OWN_SIZE = "it is right at the problem's own size alone"
_SIZE_FAULTS = (Status.WRONG, Status.CRASH, Status.COMPILE_ERROR)


async def admit(harness: Harness, source: str, explains: bool = True) -> Verdict:
    """The full gate's verdict. `explains` looks for a failure's cause and for advice, which takes more gates."""
    verdict = await _admitted(harness, source, explains)
    if not harness.task.published or verdict.status not in (Status.OK, Status.WRONG, Status.REJECTED):
        return verdict
    # The gate asks the benchmark too.
    objection = "" if verdict.ok else verdict.reason.partition(f"{OWN_CHECK}: ")[2] or await harness.official(source)
    return replace(verdict, official=objection or PASSES)


async def _admitted(harness: Harness, source: str, explains: bool) -> Verdict:
    configs = await harness.configs(source)
    await harness.compile_configs(source, configs)
    note = await _fit_size(harness, source)
    verdict = await _gate(harness, source, configs)
    if configs and not note and verdict.status in _SIZE_FAULTS and _may_rely_on_size(harness):
        # It may be one config that relies on the size.
        given = harness.task.leniency
        harness.allow(replace(given, own_size=True))
        if (again := await _gate(harness, source, configs)).ok:
            note, verdict = f"{_OWN_SIZE}: {verdict.reason}", again
        else:
            harness.allow(given)
    if not (verdict.ok or explains):
        return verdict
    if not verdict.ok:
        gate = partial(_gate, harness, configs=configs, full_timing=False)
        return await advise(harness, source, await with_cause(harness, source, verdict, gate), configs)
    return replace(verdict, note="; ".join(filter(None, (note, verdict.note))))


async def _gate(harness: Harness, source: str, configs: Configs, full_timing: bool = True) -> Verdict:
    """With every config, since an autotuner may pick any of them on another day."""
    verdict, count = await harness.gate(source, full_timing=full_timing), max(map(len, configs.values()), default=0)
    if count < 2 or verdict.status not in (Status.OK, Status.WRONG):
        return verdict
    # Where the gate has failed, a config is to blame only if another one is right.
    has_right, blamed = verdict.ok, None
    for number in range(count if verdict.ok else min(count, _SUSPECTS)):
        if (found := await harness.config(source, number)).ok:
            has_right = True
        elif not blamed:
            named = (_config_name(kernel, at, number % len(at)) for kernel, at in configs.items() if len(at) > 1)
            blamed = replace(found, reason=f"with {' and '.join(named)}: {found.reason}")
        if has_right and blamed:
            return blamed
    return verdict


def _config_name(kernel: str, configs: list[dict[str, object] | None], number: int) -> str:
    keywords = ", ".join(f"{name}={value!r}" for name, value in (configs[number] or {}).items())
    return f"config {number} of {kernel}" + f" ({keywords})" * bool(keywords)


async def fit_to_seed(
    harness: Harness, seed: str, exactly: bool = True, stand_in: str | None = None, *reserves: str
) -> None:
    """Set the harness to judge this seed's mutants. `exactly` lets none be much less accurate than the seed.

    A `stand_in` is quicker to ask, and speaks for the seed unless it has a fault that one of the `reserves`, or
    the seed, has not.
    """
    given, fits = harness.task.leniency, []
    if given.tolerance is None:
        given = replace(given, precisions=await harness.precisions(seed))
    for source in dict.fromkeys((stand_in or seed, *reserves, seed)):
        harness.allow(given)
        await _fit_size(harness, source)
        if exactly and given.tolerance and (errors := await harness.errors(source)) is not None:
            harness.allow(replace(harness.task.leniency, seed_errors=tuple(errors.items())))
        fits.append(harness.task.leniency)
        if not any(_faults(fits[-1])):
            break
    harness.allow(min(fits, key=_faults))


def _faults(fit: Leniency) -> tuple[bool, bool]:
    return dict(fit.seed_errors or ()).get(ORDINARY, 0) > MAX_ERROR, fit.own_size


async def _fit_size(harness: Harness, source: str) -> str:
    """A problem fixes its sizes, so a solution may rely on them. Returns a note if this one does."""
    if not _may_rely_on_size(harness):
        return ""
    if (failed := await harness.at_check_shapes(source)).status not in _SIZE_FAULTS:
        return ""
    harness.allow(replace(harness.task.leniency, own_size=True))
    return f"{_OWN_SIZE}: {failed.reason}"


def _may_rely_on_size(harness: Harness) -> bool:
    survey = harness.survey
    return harness.task.is_model and survey.timed and survey.check_shapes != survey.timed_shapes


async def advise(harness: Harness, source: str, failed: Verdict, configs: Configs | None = None) -> Verdict:
    """The verdict with the options that would admit the file, once the gate has confirmed that they do."""
    # A tolerance takes the place of the seed's precisions.
    given = leniency = replace(harness.task.leniency, precisions=())
    worst = 0.0
    with harness.trying(given):
        for _ in range(_ROUNDS if failed.status is Status.WRONG else 0):
            errors = await harness.errors(source)
            if errors is None or errors.get(ORDINARY, 0) > MAX_ERROR:
                break
            worst = max([worst, *(error for error in errors.values() if error <= MAX_ERROR)])
            if leniency.widened(errors).options() != leniency.options():
                # Measure again, since errors differ between draws.
                harness.allow(leniency := leniency.widened(errors))
                continue
            if leniency.options() == given.options():
                break
            if (again := await _gate(harness, source, configs or {}, full_timing=False)).ok:
                size = f"Its relative error is up to {worst:.1e}. " if worst else ""
                reason = f"{failed.reason}. {size}`{' '.join(leniency.options())}` would admit it"
                return replace(failed, reason=reason, tolerance=leniency.tolerance, waive=leniency.waived)
            if again.status is not Status.WRONG:
                break
    return failed
