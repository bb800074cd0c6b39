"""An access as indices into an array: `ptr + row * stride + columns` has two dimensions."""

from dataclasses import dataclass

from search.ir.errors import NotApplicable
from search.ir.index import is_lane, is_scalar
from search.ir.kernel import Kernel
from search.ir.launch import Launch
from search.ir.layouts import host_size
from search.ir.polynomial import Polynomial
from search.ir.value import Value


@dataclass(frozen=True)
class Dimension:
    atom: Value
    """A lane, or a scalar that differs between programs or iterations."""
    index: Polynomial
    """For a lane: it and its tile's offset, which the mask holds below `limit`."""
    limit: Polynomial | None
    step: Polynomial
    """The stride. This and the others above are in the kernel's terms, and those below in the host's."""
    stride: Polynomial
    extent: Polynomial

    @property
    def axis(self) -> int | None:
        """Of the tile, from the right."""
        return self.atom.data[0] if is_lane(self.atom) else None

    @property
    def offset(self) -> Polynomial:
        return self.index - Polynomial.of(self.atom)


def offset_of(kernel: Kernel, access: Value, tensor: Value) -> Polynomial:
    return kernel.index.of(access["pointer"]) - Polynomial.of(tensor)


def dimensions(kernel: Kernel, launch: Launch, access: Value, tensor: Value) -> list[Dimension]:
    """The lanes come first, the last axis's before the others."""
    index, rest, found = kernel.index, offset_of(kernel, access, tensor), list[Dimension]()
    refusal = NotApplicable(f"line {kernel.function.line(access)} does not address its tensor as a strided array")
    if (conditions := index.conditions(access["mask"]) if "mask" in access.names else []) is None:
        raise refusal
    bounds = {bound.lane: bound for bound in map(index.bound, conditions) if bound}
    # Any other test picks elements in a way that an index and an extent cannot tell.
    if len(bounds) != sum(not is_scalar(at) for at in set(conditions)) or not bounds.keys() <= set(rest.atoms):
        raise refusal
    while atoms := [at for at in rest.atoms if is_lane(at) or not kernel.is_fixed(at)]:
        atom = min(atoms, key=lambda at: at.data[0] if is_lane(at) else 99)
        step, bound = rest.coefficient(atom), bounds.get(atom)
        own = Polynomial.of(atom) + bound.offset if bound else Polynomial.of(atom)
        size = host_size(launch, bound.limit if bound else index.size(atom)) if is_lane(atom) else None
        count = size or (None if atom.op == "laid" else launch.count(atom))
        if not (count and is_scalar(step) and all(map(kernel.is_fixed, step.atoms))) or atom in [
            at.atom for at in found
        ]:
            raise refusal
        found.append(
            Dimension(
                atom, own, bound.limit if bound else None, step, host_size(launch, step), host_size(launch, count)
            )
        )
        rest -= own * step
    if rest or not found or any(at.atom in other.offset.atoms for at in found for other in found):
        raise refusal
    return found
