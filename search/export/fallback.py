"""The seed as an export's fallback: as the author wrote it, but unable to pick a config that gave wrong results.

    @triton.autotune(CONFIGS, ...)   ->   @triton.autotune([c for at, c in enumerate(CONFIGS) if at not in [0]], ...)

An author's prune may index into the list, so there the list stays whole and the prune's answer is filtered.
"""

import ast
import itertools
from collections.abc import Collection, Iterator, Mapping

from harness import Harness
from harness.values.verdict import Configs
from search.evolve.openings import pins
from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel, launched
from search.moves.pin_config import prune_rules
from search.rewrite.file import FileEdit
from search.rewrite.lines import with_long_lines_broken
from search.source.edits import Edit
from search.source.program import argument

Places = Mapping[str, Collection[int]]
"""For each kernel: places in its list of configs."""

_MOST_BASES = 8
_WITHOUT = '''def {name}(rules, wrong):
    """An autotuner's rules for pruning, which then never leave the configs at these places in its list."""
    early = (rules or {{}}).get("early_config_prune") or (lambda configs, *args, **kwargs: configs)

    def prune(configs, *args, **kwargs):
        bad = [configs[at] for at in wrong]
        good = [config for config in configs if config not in bad]
        # Where the rules pick only those, they are asked again with a good config in each one's place.
        for listed in (configs, [good[0] if config in bad else config for config in configs]):
            if kept := [config for config in early(listed, *args, **kwargs) if config not in bad]:
                return kept
        return good

    return {{**(rules or {{}}), "early_config_prune": prune}}'''
_PREFERRING = """def {name}(rules, wanted, otherwise):
    early = (rules or {{}}).get("early_config_prune") or (lambda configs, *args, **kwargs: configs)

    def prune(configs, *args, **kwargs):
        is_taken = wanted != otherwise and configs[wanted] in early(configs, *args, **kwargs)
        return [configs[wanted if is_taken else otherwise]]

    return {{"early_config_prune": prune}}"""


def without_wrong_configs(seed: str, configs: Configs, wrong: Collection[str]) -> str:
    """Without every config that had a part in one of the `wrong` sources of `pinned_seeds`."""
    return _without(seed, configs, _suspects(seed, configs, wrong)) if wrong else seed


def without_slow_configs(seed: str, configs: Configs, numbers: Collection[int]) -> str:
    places = {name: [at for at in numbers if at < len(own)] for name, own in configs.items()}
    return _without(seed, configs, places, "took too long to compile")


async def trusted_seed(harness: Harness, seed: str, configs: Configs, wrong: Collection[str]) -> str:
    """Without the configs that are at fault. One that is right wherever the author's prune allows it stays."""
    suspects = _suspects(seed, configs, wrong) if wrong else {}
    if not any(suspects.values()):
        return seed
    has_prune = any(prune_rules(kernel) for kernel in _tuned(seed, configs))
    if len(suspects) == 1 and not has_prune:
        return _without(seed, configs, suspects)

    async def passes(base: Mapping[str, int], **tried: int) -> bool:
        return (await harness.gate(_preferring(seed, configs, base, {**base, **tried}), full_timing=False)).ok

    for base in itertools.islice(_bases(configs, suspects), _MOST_BASES):
        if await passes(base):
            faulty = {
                name: [at for at in places if at != base[name] and not await passes(base, **{name: at})]
                for name, places in suspects.items()
            }
            # With no prune to explain it, configs that pass one at a time are wrong together, or only at times.
            return _without(seed, configs, faulty if has_prune or any(faulty.values()) else suspects)
    return _without(seed, configs, suspects)


def _tuned(seed: str, configs: Configs) -> list[Kernel]:
    found = (kernel for kernel in launched(seed) if configs.get(kernel.name))
    return [kernel for kernel in found if _listed(kernel)]


def _listed(kernel: Kernel) -> ast.expr | None:
    autotune = kernel.program.wrapper(kernel.node, "autotune")
    return argument(autotune, "configs", 0) if autotune else None


def _suspects(seed: str, configs: Configs, wrong: Collection[str]) -> dict[str, list[int]]:
    numbers = [number for number, source in pins(seed, configs).items() if source in wrong]
    try:
        return {at.name: sorted({number % len(configs[at.name]) for number in numbers}) for at in _tuned(seed, configs)}
    except NotApplicable:
        return {}


def _bases(configs: Configs, suspects: Places) -> Iterator[dict[str, int]]:
    """A config for each kernel, the likeliest to be right first."""
    ranked = [sorted(range(len(configs[name])), key=places.__contains__) for name, places in suspects.items()]
    return (dict(zip(suspects, chosen, strict=True)) for chosen in itertools.product(*ranked))


def _preferring(seed: str, configs: Configs, base: Mapping[str, int], tried: Mapping[str, int]) -> str:
    """Each kernel runs its `tried` config on the calls for which the author allows it, and its `base` on the rest."""
    tuned = _tuned(seed, configs)
    edit = FileEdit(tuned[0])
    helper = edit.fresh("preferring")
    edit.define(_PREFERRING.format(name=helper))
    for kernel in tuned:
        if rules := prune_rules(kernel):
            edit.replace(rules, f"{helper}({edit.of(rules)}, {tried[kernel.name]}, {base[kernel.name]})")
        elif listed := _listed(kernel):
            edit.replace(listed, f"[list({edit.of(listed)})[{tried[kernel.name]}]]")
    return edit.result()


def _without(seed: str, configs: Configs, wrong: Places, why: str = "gave wrong results") -> str:
    """An autotuner needs a config, so one whose configs are all wrong keeps them."""
    changed = [at for at in _tuned(seed, configs) if 0 < len(wrong[at.name]) < len(configs[at.name])] if wrong else []
    if not changed:
        return seed
    edit = FileEdit(changed[0])
    helper = edit.fresh("without_wrong_configs")
    if any(map(prune_rules, changed)):
        edit.define(_WITHOUT.format(name=helper))
    for kernel in changed:
        places = sorted(wrong[kernel.name])
        if rules := prune_rules(kernel):
            edit.replace(rules, f"{helper}({kernel.text.of(rules)}, {places})")
        elif listed := _listed(kernel):
            edit.replace(listed, f"[c for at, c in enumerate({kernel.text.of(listed)}) if at not in {places}]")
        start = seed.rfind("\n", 0, kernel.text.span(kernel.node.decorator_list[0])[0]) + 1
        note = f"# khone left out the configs at {places} in this list, which {why}."
        edit.splice(kernel.program.tree, Edit(start, start, f"{edit.indent(kernel.node)}{note}\n"))
    return with_long_lines_broken(edit.result(), seed)
