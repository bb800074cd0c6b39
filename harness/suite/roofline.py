"""The time that a perfect kernel would take. A GB is 10⁹ bytes."""

from dataclasses import dataclass

from harness.errors import UsageError
from harness.task import UNITS, Task
from harness.values.card import TYPICAL

LEAST_US = 250
"""Below this, the launch's own microseconds would count in a score."""


@dataclass(frozen=True)
class Peak:
    name: str = "default"
    tflops: float = 700
    gbps: float = 4800
    link_gbps: float = 50

    def roofline_us(self, task: Task, work: float) -> float:
        """The bytes of a task for several GPUs cross the link between them."""
        gbps = self.link_gbps if task.gpus > 1 else self.gbps
        rate = self.tflops * task.product_gain if task.metric == "TFLOP/s" else gbps
        return 1e6 * work / (rate * UNITS[task.metric])


PEAKS = {"default": Peak()} | {
    card.name.lower(): Peak(card.name, round(card.flops_per_s / 1e12), card.bytes_per_s / 1e9) for card in TYPICAL
}


def named_peak(name: str) -> Peak:
    """A card's name, or its rates as `TFLOP/s,GB/s[,link GB/s]`."""
    if name.lower() in PEAKS:
        return PEAKS[name.lower()]
    try:
        rates = [float(part) for part in name.split(",")]
    except ValueError:
        rates = []
    if len(rates) not in (2, 3) or not all(0 < rate < 1e9 for rate in rates):
        names = ", ".join(peak.name for peak in PEAKS.values())
        raise UsageError(f"unknown card {name!r}; give one of {names}, measured, or TFLOP/s and GB/s as in 990,3350")
    return Peak(name, *rates)
