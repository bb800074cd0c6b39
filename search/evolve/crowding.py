"""How well a tile suits its threads, in a kernel without a product."""

import math
from collections.abc import Mapping, Sequence

from harness.values.verdict import Launch
from search.moves.knob import elements_per_thread
from search.sites.sites import TRITON_DEFAULTS, Site, Value

# Elements for each thread. With fewer its loads are narrow and few, and with more its registers run out.
_FEW, _MANY = 8, 64
_PER_FACTOR = 0.5


class Crowding:
    def __init__(self, launch: Launch, sites: Sequence[Site]) -> None:
        """`sites` are those of the file that this launch may get, whether or not they can change."""
        own = [at for at in sites if at.kernel == launch.kernel and at.kind in ("tile", "num_warps")]
        self.name = launch.kernel
        self._sites = [(at, launch.constants.get(at.name) or TRITON_DEFAULTS.get(at.kind)) for at in own]

    def strain(self, setting: Mapping[str, Value]) -> float:
        """As `Products.strain`. It is 0 where a tile's size is unknown."""
        values = [(at, setting.get(at.key) or unset) for at, unset in self._sites]
        sizes = {at.name: value for at, value in values if at.kind == "tile"}
        if not (sizes and all(sizes.values())):
            return 0.0
        each = elements_per_thread(values)
        return _PER_FACTOR * math.log(max(_FEW / each, each / _MANY, 1))
