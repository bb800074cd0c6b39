"""What a draft assumes of its operands' sizes, as tests in Python."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from harness.draft.errors import NoDraft


class Sizes:
    def __init__(self, fakes: Mapping[str, Any], calls: Sequence[Mapping[str, Any]]) -> None:
        """Once Inductor has had the `fakes`. They and the operands of the `calls` that it must serve go by name."""
        self._fakes, self._calls = fakes, calls
        self._places: dict[Any, str] = {}
        for name, fake in fakes.items():
            sizes = [] if torch.is_tensor(fake) else [(name, fake)]
            for method in ("shape[{}]", "stride({})") if torch.is_tensor(fake) else ():
                numbers = fake.shape if "[" in method else fake.stride()
                sizes += [(f"{name}.{method.format(axis)}", size) for axis, size in enumerate(numbers)]
            for place, size in sizes:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self._places.setdefault(size.node.expr, place)
                    self._environment: Any = size.node.shape_env

    def tests(self) -> list[str]:
        """Each may rely on the operands' ranks, and can be joined to others by `and`."""
        found = [test for name, fake in self._fakes.items() for test in self._layout(name, fake)]
        # Inductor's code holds for 0 and 1 only where it does not ask which, and the gate tries those that come up.
        for place in self._places.values():
            found += [test for test in (f"{place} > 1", f"{place} > 0") if self._holds(test)][:1]
        guards = [self._environment.simplify(at.expr) for at in self._environment.guards] if self._places else []
        for guard in _strongest([at for at in dict.fromkeys(guards) if at.free_symbols]):
            if self._holds(test := self._spelt(guard)) or not re.search(r"(!= [01]|>= 2|> 1)$", test):
                found.append(f"({test})" if " or " in test or " if " in test else test)
        return list(dict.fromkeys(found))

    def unmet(self, tests: Sequence[str]) -> list[str]:
        """For each call, the first test that it fails, or nothing."""
        return [next((test for test in tests if not _is_true(test, call)), "") for call in self._calls]

    def _layout(self, name: str, fake: Any) -> list[str]:
        if not torch.is_tensor(fake):
            return [f"{name} == {self._spelt(fake)}"] * (self._spelt(fake) != name)
        is_contiguous = all(call[name].is_contiguous() for call in self._calls)
        layout = f"{name}.is_contiguous()" if is_contiguous else f"{name}.stride() == {self._listed(fake.stride())}"
        is_free = [self._spelt(size) == f"{name}.shape[{axis}]" for axis, size in enumerate(fake.shape)]
        free = is_free.index(False) if False in is_free else len(is_free)
        shape = f"{name}.shape{f'[{free}:]' * bool(free)} == {self._listed(fake.shape[free:])}"
        return [*[shape] * (free < len(is_free)), layout]

    def _listed(self, sizes: Sequence[Any]) -> str:
        return f"({', '.join(map(self._spelt, sizes))}{',' * (len(sizes) == 1)})"

    def _spelt(self, size: Any) -> str:
        from torch.utils._sympy.printers import PythonPrinter

        if isinstance(size, int):
            return str(size)
        expression, places = size.node.expr if isinstance(size, torch.SymInt) else size, self._places
        if not expression.free_symbols <= places.keys():
            raise NoDraft("a size in it depends on the data")

        class Printer(PythonPrinter):
            def _print_Symbol(self, symbol: Any) -> str:
                return places[symbol]

        return str(Printer().doprint(expression))

    def _holds(self, test: str) -> bool:
        return all(_is_true(test, call) for call in self._calls)


def _is_true(test: str, call: Mapping[str, Any]) -> bool:
    return bool(eval(test, {"math": math}, dict(call)))


def _strongest(guards: list[Any]) -> list[Any]:
    """Of the many bounds such as `64 * n <= 2147483647`, the tightest for each product of sizes."""
    bounds: dict[Any, tuple[float, Any]] = {}
    others = []
    for guard in guards:
        if getattr(guard, "rel_op", "") == "<=" and guard.rhs.is_Integer and guard.lhs.as_coeff_Mul()[0] > 0:
            factor, product = guard.lhs.as_coeff_Mul()
            bounds[product] = min(bounds.get(product, (float("inf"), None)), (guard.rhs / factor, guard), key=_first)
        else:
            others.append(guard)
    return [*others, *(guard for _, guard in bounds.values())]


def _first(pair: tuple[float, Any]) -> float:
    return pair[0]
