"""Integer values as sums of products, so that two ways to compute an address or a size compare equal."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from search.ir.value import Table, Value

Product = tuple[Value, ...]
MOST_TERMS = 200


class Polynomial:
    """An atom is a value that is not a sum or a product."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Product, int]] = ()) -> None:
        total: dict[Product, int] = {}
        for product, factor in terms:
            key = tuple(sorted(product, key=_order)) if len(product) > 1 else product
            total[key] = total.get(key, 0) + factor
        self.terms: Mapping[Product, int] = {product: factor for product, factor in total.items() if factor}

    @staticmethod
    def of(value: Value | int) -> "Polynomial":
        if isinstance(value, Value) and not (value.op == "constant" and value.integer is not None):
            return Polynomial([((value,), 1)])
        return Polynomial([((), value.literal if isinstance(value, Value) else value)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return f"Polynomial({self.terms})"

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial([*self.terms.items(), *((product, -factor) for product, factor in other.terms.items())])

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial((a + b, m * n) for a, m in self.terms.items() for b, n in other.terms.items())

    def __bool__(self) -> bool:
        return bool(self.terms)

    @property
    def atoms(self) -> list[Value]:
        return sorted({atom for product in self.terms for atom in product}, key=_order)

    @property
    def atom(self) -> Value | None:
        """What it is, if it is one atom and no more."""
        return next((at[0] for at, factor in self.terms.items() if len(at) == factor == len(self.terms) == 1), None)

    @property
    def sides(self) -> tuple["Polynomial", "Polynomial"]:
        """The terms that it adds, and those that it subtracts."""
        added = self.where(lambda product: self.terms[product] > 0)
        return added, added - self

    def where(self, keep: Callable[[Product], object]) -> "Polynomial":
        return Polynomial(term for term in self.terms.items() if keep(term[0]))

    def coefficient(self, atom: Value) -> "Polynomial":
        """Of the terms that have this atom."""
        return self.where(lambda product: atom in product).divided(Polynomial.of(atom)) or Polynomial()

    def substituted(self, change: Callable[[Value], "Polynomial"]) -> "Polynomial":
        products = (reduce(Polynomial.__mul__, map(change, at), Polynomial.of(n)) for at, n in self.terms.items())
        return Polynomial(term for product in products for term in product.terms.items())

    def divided(self, divisor: "Polynomial") -> "Polynomial | None":
        """The exact quotient by a single product, or by itself."""
        if len(divisor.terms) != 1:
            return ONE if divisor and divisor == self else None
        ((product, by),) = divisor.terms.items()
        needed = Counter(product)
        if any(factor % by or needed - Counter(product) for product, factor in self.terms.items()):
            return None
        return Polynomial((tuple((Counter(at) - needed).elements()), n // by) for at, n in self.terms.items())

    def value(self, table: Table) -> Value:
        """Equal polynomials give the same one."""
        total = None
        for product, factor in sorted(self.terms.items(), key=_place):
            factors = [*[table.constant(abs(factor))] * (abs(factor) != 1 or not product), *product]
            term = reduce(Value.__mul__, factors)
            if total is None:
                total = term if factor > 0 else term.then("neg")
            else:
                total = total + term if factor > 0 else total - term
        return total or table.constant(0)


def _order(atom: Value) -> tuple[bool, int]:
    """Counts come before the sizes and strides that they are multiplied by."""
    return atom.op in ("parameter", "named"), atom.id


def _place(term: tuple[Product, int]) -> tuple[object, ...]:
    product, factor = term
    return factor < 0, any(at.shape for at in product), len(product) or 99, [at.id for at in product]


ONE = Polynomial.of(1)


def arithmetic(value: Value, parts: list[Polynomial]) -> Polynomial | None:
    """For a sum, difference or product of these parts, unless it would be too long."""
    if value.op == "neg":
        return Polynomial() - parts[0]
    left, right = parts
    if value.op == "mul":
        is_short = len(left.terms) * len(right.terms) <= MOST_TERMS
        return left * right if is_short and all(len(at) < 16 for part in parts for at in part.terms) else None
    if len(left.terms) + len(right.terms) > MOST_TERMS:
        return None
    return left + right if value.op == "add" else left - right
