"""Which of a kernel's parameters each `*` of a launch fills, as in `kernel[grid](a, b, *a.stride(), *b.stride())`.

The source does not say how many axes a tensor has. But the kernel uses a tensor's strides in its addresses, and that
tells where one `*` ends and the next begins. A winner's domain keeps the ranks that the gate has tested.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from search.ir.calls import Argument, item
from search.ir.function import Function
from search.ir.value import Value

Lengths = tuple[int, ...]


def lengths(
    kernel: Callable[[], Function], names: Sequence[str], given: Sequence[Argument], others: Mapping[str, Argument]
) -> Lengths | None:
    """How many of these parameters each argument fills. None if that is open. `others` holds the tensors."""
    stars = [at.value for at in given if at.keyword]
    total = len(names) - len(given) + len(stars)
    if not all(map(_is_indexable, stars)):
        return None
    even = tuple(total // len(stars) if at.keyword else 1 for at in given)
    if len(stars) == 1:
        return even if total >= 0 else None
    if sum(star.op != "strides" for star in stars) > 1:
        return None
    takers = {star: _takers(kernel(), star.inputs[0], others) for star in stars if star.op == "strides"}

    def fits(place: int, first: int, length: int) -> bool:
        own = takers.get(given[place].value) if given[place].keyword else None
        return own is None or own.issuperset(names[first : first + length])

    @cache
    def readings(place: int, first: int) -> list[Lengths]:
        """Up to two, for the arguments from this place on."""
        if place == len(given):
            return [()] * (first == len(names))
        choices = range(1, len(names) - first + 1) if given[place].keyword else [1]
        fitting = (length for length in choices if fits(place, first, length))
        return [(length, *rest) for length in fitting for rest in readings(place + 1, first + length)][:2]

    # A stride that the kernel never uses could be either neighbour's. Such tensors, as q, k and v, have one rank.
    # Where they do not, a move that writes the strides out asks for an axis too many, and its trial crashes.
    if sum(even) == len(names) and all(fits(at, sum(even[:at]), even[at]) for at in range(len(given))):
        return even
    return found[0] if len(found := readings(0, 0)) == 1 else None


def parts(argument: Argument, length: int) -> list[Argument]:
    whole = argument.value
    each = [Argument(item(whole, whole.table.constant(at)), None, "*") for at in range(length)]
    return each if argument.keyword else [argument]


def _is_indexable(star: Value) -> bool:
    return star.op in ("strides", "parameter") or (star.op == "attribute" and star.data == "shape")


def _takers(kernel: Function, tensor: Value, given: Mapping[str, Argument]) -> set[str]:
    """The parameters that could be its strides: those in its addresses, and those that nothing uses."""
    pointers = {at for name, at in kernel.parameters.items() if name in given and given[name].value is tensor}
    addresses = kernel.upstream(at for at in kernel.live if not pointers.isdisjoint(at.bases))
    return {name for name, at in kernel.parameters.items() if pointers and (at in addresses or at not in kernel.live)}
