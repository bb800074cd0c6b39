"""Leave an autotuner one of its configs.

    @triton.autotune(configs=[Config(a), Config(b)], key=["n"])   ->   @triton.autotune(configs=[Config(b)], key=["n"])

Valid for any config that is written out in full. The search then tunes that config's values like any other knobs,
and no trial pays for the autotuner's own benchmark.
"""

import ast
from functools import lru_cache

from search.analysis.errors import NotApplicable
from search.moves.move import Move
from search.source.edits import Text
from search.source.program import Program, argument
from search.source.scopes import parse


@lru_cache(maxsize=256)
def _pinned(source: str) -> tuple[str, ...]:
    program, text = Program(parse(source)), Text(source)
    variants = []
    for kernel in program.kernels:
        autotune, configs = program.wrapper(kernel, "autotune"), program.configs(kernel)
        listed = autotune and argument(autotune, "configs", 0)
        for config in configs if listed and len(configs) > 1 else []:
            bindings = filter(None, map(program.binding.get, ast.walk(config)))
            if listed and all(binding.scope is program.module for binding in bindings):
                variants.append(text.apply([text.replace(listed, f"[{text.of(config)}]")]))
    return tuple(variants)


def _apply(source: str) -> tuple[str, ...]:
    if not (variants := _pinned(source)):
        raise NotApplicable("no kernel has an autotuner with several configs written out")
    return variants


PIN_CONFIG = Move("pin_config", "leave an autotuner one of its configs", _apply, weight=3)
