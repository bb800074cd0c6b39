"""When a run stops searching, and when it stops trying its winners at other sizes. Times are `time.monotonic`'s."""

import math

from harness import Harness
from search.domains.keeper import PARTITION_S
from search.driver.options import Options

GRACE_S = 2.0
"""For the trials that are in flight when the search stops."""
# For a run that was given no limit. Matrix kernels take several times as long to compile and have more to tune.
_DEFAULT_LIMIT_S = {"GB/s": 50.0, "TFLOP/s": 110.0}
_UNTIMED_LIMIT_S = 90.0


def for_command(options: Options) -> float:
    return options.began + (options.time or math.inf)


def for_search(options: Options, harness: Harness, ending_s: float, began: float) -> float:
    """`ending_s` is how long the rest of the run should take, and `began` is when the search did."""
    if options.time:
        end = for_command(options)
        # The search keeps at least half of what is left.
        return end - min(GRACE_S + ending_s, max(end - began, 0) / 2)
    # An agent may take minutes over one reply, so its cap on calls ends the run instead.
    if options.trials or options.agent:
        return math.inf
    limit_s = _DEFAULT_LIMIT_S[harness.task.metric] if harness.survey.timed else _UNTIMED_LIMIT_S
    return options.began + limit_s - PARTITION_S * any(span.axes for span in harness.task.ranges)


def for_domains(options: Options, last_checks_s: float) -> float:
    return for_command(options) + GRACE_S - last_checks_s
