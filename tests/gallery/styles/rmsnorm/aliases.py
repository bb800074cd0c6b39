from torch import empty_like
from triton import jit, next_power_of_2
from triton import language as T


@jit
def rms(y, x, g, n, B: T.constexpr):
    r = T.program_id(0)
    j = T.arange(0, B)
    mean_square = T.sum(T.load(x + r * n + j, n > j, 0).to(T.float32) * T.load(x + r * n + j, n > j, 0)) / n
    value = T.load(x + r * n + j, n > j, 1.0)
    T.store(y + r * n + j, value * T.rsqrt(mean_square + 1e-6) * T.load(g + j, n > j), n > j)


def run(x, g):
    y = empty_like(x)
    rms[[len(x)]](y, x, g, len(g), next_power_of_2(len(g)))
    return y
