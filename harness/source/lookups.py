"""Makes a guard look each layer up once, which nearly halves its host time on a deep network.

type(self._modules['conv']).__name__ == 'Conv2d'    type(layer_1 := self._modules['conv']).__name__ == 'Conv2d'
and self._modules['conv'].groups == 1               and layer_1.groups == 1
"""

import re
from collections.abc import Iterator, Sequence

_STRING = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_STEP = rf"\._modules\[{_STRING}\]"
_KIND = re.compile(rf"type\((\w+(?:{_STEP})*)({_STEP})\)")
_PATH_OR_STRING = re.compile(rf"(?<![\w.])\w+(?:{_STEP})+|{_STRING}")


def looked_up_once(tests: Sequence[str], around: str) -> Iterator[str]:
    """The `tests` will be joined by `and`. `around` is the rest of their function, whose names stay its own."""
    stem, names = "layer_", dict[str, str]()
    while re.search(rf"\b{stem}\d", " ".join([around, *tests])):
        stem = f"_{stem}"
    for test in tests:
        bound = ""
        if (kind := _KIND.match(test)) and (path := kind[1] + kind[2]) not in names:
            names[path] = f"{stem}{len(names) + 1}"
            bound, test = f"type({names[path]} := {names.get(kind[1], kind[1])}{kind[2]})", test[kind.end() :]
        yield bound + _PATH_OR_STRING.sub(lambda found: names.get(found[0], found[0]), test)
