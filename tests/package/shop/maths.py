import triton
import triton.language as tl

GAIN = tl.constexpr(1.5)


@triton.jit
def squashed(x):
    return tl.sigmoid(x) * GAIN


class CountingTuner(triton.runtime.Autotuner):
    """It counts its benchmarks, in which the interpreter needs no clock."""

    benchmarks = 0

    def _bench(self, *args, config, **meta):
        CountingTuner.benchmarks += 1
        return [config.num_warps] * 3


def autotune(configs, key):
    return lambda fn: CountingTuner(fn, fn.arg_names, configs, key, None, None)
