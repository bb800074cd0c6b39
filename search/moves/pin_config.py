"""Replace an autotuner by one of its configs.

    @triton.autotune([Config({"B": 64}), Config({"B": 128}, num_warps=8)], key=["n"])
    ...
    kernel[grid](x, n)   ->   kernel[grid](x, n, B=128, num_warps=8)

The search then tunes its values like any other knobs, and no trial pays for the autotuner's own benchmark. A config
with a hook stays in the autotuner, as its only one. The autotuner's own hooks, `reset_to_zero` and `restore_value`
serve its benchmark, and go with it.

Valid on every call, unless the autotuner rules configs out call by call. `chooses_by_call` says so, and whatever is
bred from that seed then holds only for the calls on which it was tested.
"""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeGuard

from search.ir.errors import NotApplicable
from search.ir.kernel import Kernel, launched
from search.moves.structural import numbered, structural
from search.rewrite.lines import with_long_lines_broken
from search.rewrite.rewrite import Rewrite
from search.source.edits import Edit
from search.source.program import argument

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_NOTE = "# Its configs were ruled out call by call, so these settings hold only for calls that they were tested on."


def _configs(kernel: Kernel) -> dict[str, ast.Call]:
    _autotuner(kernel)
    configs = [config for config in kernel.program.configs(kernel.node) if _is_written_out(kernel, config)]
    if not configs:
        raise NotApplicable("the autotuner's configs are computed; a run reads them from the imported file")
    return numbered(
        "config", (at for at in configs if configs[1:] or (_values(at) is not None and kernel.is_only_launched()))
    )


def _pin(edit: Rewrite, config: ast.Call) -> None:
    kernel, (autotune, listed) = edit.kernel, _autotuner(edit.kernel)
    if (values := _values(config)) is not None and kernel.is_only_launched():
        _at_launches(edit, autotune, {name: kernel.text.of(value) for name, value in values.items()})
    else:
        edit.replace(listed, f"[{kernel.text.of(config)}]")


def pinned(kernel: Kernel, number: int, keywords: Mapping[str, object] | None) -> str:
    """Pinned to a config that was read from the imported file. Without `keywords` it stays in the autotuner."""
    autotune, listed = _autotuner(kernel)
    if keywords is not None and kernel.is_only_launched():
        _at_launches(edit := Rewrite(kernel), autotune, {name: repr(value) for name, value in keywords.items()})
        return with_long_lines_broken(edit.result(), kernel.text.source)
    chosen = kernel.text.of(listed.elts[number]) if _is_display(listed) else f"list({kernel.text.of(listed)})[{number}]"
    return kernel.text.apply([kernel.text.replace(listed, f"[{chosen}]")])


def chooses_by_call(source: str) -> bool:
    """Whether an autotuner may rule a config out for some calls: by a prune, or by a `tl.static_assert` that fails."""
    try:
        tuned = [kernel for kernel in launched(source) if kernel.program.wrapper(kernel.node, "autotune")]
    except NotApplicable:
        return False
    return any(map(_chooses_by_call, tuned))


def _chooses_by_call(kernel: Kernel) -> bool:
    autotune = kernel.program.wrapper(kernel.node, "autotune")
    if autotune and any(keyword.arg is None for keyword in autotune.keywords):
        return True
    match rules := prune_rules(kernel):
        case ast.Dict(keys) if all(getattr(key, "value", "") in ("perf_model", "top_k") for key in keys):
            rules = None
    return bool(rules) or bool(kernel.values("static_assert"))


def prune_rules(kernel: Kernel) -> ast.expr | None:
    """The autotuner's `prune_configs_by`."""
    autotune = kernel.program.wrapper(kernel.node, "autotune")
    rules = argument(autotune, "prune_configs_by", 2) if autotune else None
    return None if isinstance(rules, ast.Constant) else rules


def _is_display(node: ast.expr) -> TypeGuard[ast.List]:
    return isinstance(node, ast.List) and not any(isinstance(item, ast.Starred) for item in node.elts)


def _autotuner(kernel: Kernel) -> tuple[ast.Call, ast.expr]:
    autotune = kernel.program.wrapper(kernel.node, "autotune")
    if not (autotune and (listed := argument(autotune, "configs", 0))):
        raise NotApplicable("the kernel has no autotuner")
    return autotune, listed


def _at_launches(edit: Rewrite, autotune: ast.Call, values: Mapping[str, str]) -> None:
    kernel, source = edit.kernel, edit.kernel.text.source
    start, end = kernel.text.span(autotune)
    note = f"{edit.indent(kernel.node)}{_NOTE}\n" * _chooses_by_call(kernel)
    edit.splice(kernel.program.tree, Edit(source.rfind("\n", 0, start) + 1, source.index("\n", end) + 1, note))
    for launch in kernel.launches:
        for name, value in values.items():
            edit.set_keyword(launch.call, name, value)


def _is_written_out(kernel: Kernel, config: ast.Call) -> bool:
    bindings = filter(None, map(kernel.program.binding.get, ast.walk(config)))
    return all(binding.scope is kernel.program.module for binding in bindings)


def _values(config: ast.Call) -> dict[str, ast.expr] | None:
    """The config as keywords for a launch; None if it is more than that."""
    table = argument(config, "kwargs", 0)
    if not isinstance(table, ast.Dict) or any(keyword.arg not in ("kwargs", *_OPTIONS) for keyword in config.keywords):
        return None
    if len(config.args) > 1 + len(_OPTIONS):
        return None
    names = [key.value for key in table.keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
    options = {name: value for at, name in enumerate(_OPTIONS, 1) if (value := argument(config, name, at))}
    return dict(zip(names, table.values, strict=True)) | options if len(names) == len(table.values) else None


# It changes no kernel, so it stays on when the structural moves are off.
_SUMMARY, _ALONE = "replace an autotuner by one of its configs", "the autotuner has one config, which must stay in it"
PIN_CONFIG = replace(
    structural("pin_config", _SUMMARY, targets=_configs, otherwise=_ALONE, weight=6)(_pin), structural=False
)
