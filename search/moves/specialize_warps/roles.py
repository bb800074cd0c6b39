"""Gluon makes every tile's layout explicit. A role says how a value is held, and a value is computed once for each."""

from dataclasses import dataclass, replace

from search.ir.value import Value

PRODUCTS, SPREAD, FLAT = "MMA", "SPREAD", "FLAT"
"""The layouts of a product's result, of an operand on its way to shared memory, and of a vector by itself."""


@dataclass(frozen=True)
class Share:
    """One of the equal parts into which the groups cut an axis."""

    axis: int
    part: str
    """Its number, as source."""


@dataclass(frozen=True)
class Role:
    layout: str
    axes: tuple[int, ...]
    """Which axis of the layout each of the value's lies along. With `(1, 0)` it is the transpose that is held."""
    share: Share | None = None

    def along(self, axes: tuple[int, ...]) -> "Role | None":
        """For a value with just these axes. A scalar has no role."""
        return Role(self.layout, axes, self.share if self.share and self.share.axis in axes else None) if axes else None

    def of_operand(self, operand: Value) -> "Role | None":
        """Broadcasting aligns the last axes."""
        return self.along(self.axes[len(self.axes) - operand.rank :])

    @property
    def turned(self) -> "Role":
        return replace(self, axes=self.axes[::-1])

    @property
    def cut(self) -> int | None:
        """The value's own axis that is shared out."""
        return self.axes.index(self.share.axis) if self.share else None


ALONE = Role(FLAT, (0,))
