"""The spatial state of a launch, as far as its geometry shows it."""

import math

# Past this many waves, a part-filled last one costs under a tenth of the time.
_MANY_WAVES = 10
_FULL, _HALF = 0.9, 0.5


def spatial_state(programs: int, sms: int, resident: int) -> str | None:
    """`resident` programs fit on an SM at once. `load_imbalanced` and `hotspot` depend on data, and never show here."""
    if min(programs, sms, resident) < 1:
        return None
    # In one wave every SM that has a program is busy, however few it has.
    waves = programs / sms if programs <= sms * resident else programs / (sms * resident)
    last = waves - math.ceil(waves) + 1
    if waves >= _MANY_WAVES or last >= _FULL:
        return "uniform"
    return "tail_effect" if last < _HALF else "wavefront_transition"
