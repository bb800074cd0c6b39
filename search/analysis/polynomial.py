"""Integer expressions as sums of products, so that two spellings of an address or a size compare equal."""

import ast
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

Product = tuple[str, ...]
_MAX_TERMS = 200


@dataclass(frozen=True)
class Polynomial:
    """An atom is the source text of something that is not a sum or a product."""

    terms: tuple[tuple[Product, int], ...] = ()

    @staticmethod
    def of(value: int | str) -> "Polynomial":
        return _collect([((value,), 1) if isinstance(value, str) else ((), value)])

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return _collect([*self.terms, *other.terms])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * Polynomial.of(-1)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        if len(self.terms) * len(other.terms) > _MAX_TERMS:
            return Polynomial.of(f"(({self}) * ({other}))")
        return _collect([(a + b, m * n) for a, m in self.terms for b, n in other.terms])

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __str__(self) -> str:
        text = ""
        for product, factor in sorted(self.terms, key=lambda term: (term[1] < 0, len(term[0]) or 99)):
            shown = [*([str(abs(factor))] if abs(factor) != 1 or not product else []), *product]
            text += f" {'-' if factor < 0 else '+'} {' * '.join(shown)}"
        return text.removeprefix(" + ").strip() or "0"

    @property
    def atoms(self) -> set[str]:
        return {atom for product, _ in self.terms for atom in product}

    def where(self, keep: Callable[[Product], bool]) -> "Polynomial":
        return Polynomial(tuple(term for term in self.terms if keep(term[0])))

    def renamed(self, rename: Callable[[str], str]) -> "Polynomial":
        return _collect([(tuple(map(rename, product)), factor) for product, factor in self.terms])

    def divided(self, divisor: "Polynomial") -> "Polynomial | None":
        """The exact quotient by a single product."""
        if len(divisor.terms) != 1:
            return None
        needed, by = Counter(divisor.terms[0][0]), divisor.terms[0][1]
        if any(factor % by or needed - Counter(product) for product, factor in self.terms):
            return None
        return _collect([(tuple((Counter(product) - needed).elements()), n // by) for product, n in self.terms])


def expand(node: ast.expr, leaf: Callable[[ast.expr], Polynomial]) -> Polynomial:
    """Multiply out the arithmetic, and ask `leaf` about the rest."""
    match node:
        case ast.Constant(value=int(value)):
            return Polynomial.of(int(value))
        case ast.UnaryOp(ast.USub(), operand):
            return Polynomial() - expand(operand, leaf)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
            return combine(operator, expand(left, leaf), expand(right, leaf))
    return leaf(node)


def combine(operator: ast.operator, left: Polynomial, right: Polynomial) -> Polynomial:
    return (
        left + right
        if isinstance(operator, ast.Add)
        else left - right
        if isinstance(operator, ast.Sub)
        else left * right
    )


def _collect(terms: list[tuple[Product, int]]) -> Polynomial:
    total: Counter[Product] = Counter()
    for product, factor in terms:
        total[tuple(sorted(product))] += factor
    return Polynomial(tuple(sorted(term for term in total.items() if term[1])))
