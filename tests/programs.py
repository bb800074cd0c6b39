"""Small KernelBench problems whose solutions lose their time between launches, each in another author's style."""

from dataclasses import dataclass, replace

from harness import Task

HEAD = "import torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"
HEAD += "import triton\nimport triton.language as tl\n"
_MODEL = """

class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        {layers}

    def forward(self, x):
        {body}
"""


@dataclass(frozen=True)
class Program:
    reference: str
    kernels: str
    body: str
    shape: tuple[int, ...] = (21, 40)
    layers: str = "self.fc = nn.Linear(40, 48)"

    @property
    def problem(self):
        inputs = f"\n\ndef get_inputs():\n    return [torch.randn{self.shape}]\n"
        return HEAD + _MODEL.format(name="Model", layers=self.layers, body=f"return {self.reference}") + inputs

    @property
    def task(self):
        return Task("program", "GB/s", "float32", self.problem, is_model=True)

    @property
    def source(self):
        body = self.body.replace("\n", "\n        ")
        return HEAD + self.kernels + _MODEL.format(name="ModelNew", layers=self.layers, body=body)


LINEAR = """

@triton.jit
def linear_kernel(x_ptr, w_ptr, b_ptr, y_ptr, M, N, K, sxm, sxk, swk, swn, sym, syn,
                  BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    ks = tl.arange(0, BK)
    x_ptrs = x_ptr + rows[:, None] * sxm + ks[None, :] * sxk
    w_ptrs = w_ptr + ks[:, None] * swk + cols[None, :] * swn
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        a = tl.load(x_ptrs, (rows[:, None] < M) & (ks[None, :] < K - k), 0.0)
        b = tl.load(w_ptrs, (ks[:, None] < K - k) & (cols[None, :] < N), 0.0)
        acc += tl.dot(a, b, input_precision="ieee")
        x_ptrs += BK * sxk
        w_ptrs += BK * swk
    # The bias is added once.
    acc += tl.load(b_ptr + cols, cols < N)[None, :]
    tl.store(y_ptr + rows[:, None] * sym + cols[None, :] * syn, acc, (rows[:, None] < M) & (cols[None, :] < N))


def linear(x, layer):
    w = layer.weight.t().contiguous()
    (M, K), N = x.shape, w.shape[1]
    y = torch.empty((M, N), device=x.device, dtype=x.dtype)
    BLOCK = 16
    grid = lambda meta: (triton.cdiv(M, meta["BM"]), triton.cdiv(N, meta["BN"]))
    linear_kernel[grid](x, w, layer.bias, y, M, N, K, x.stride(0), x.stride(1), w.stride(0), w.stride(1),
                        y.stride(0), y.stride(1), BM=BLOCK, BN=32, BK=16)
    return y
"""
WIDE_LINEAR = LINEAR.replace("BN=32", "BN=64")
SWISH = """

@triton.jit
def swish_kernel(src, dst, shift, n, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    v = tl.load(src + at, mask=inside) + tl.load(shift + at % width, mask=inside)
    tl.store(dst + at, v * tl.sigmoid(v), mask=inside)


def swish(x, shift):
    x = x.contiguous()
    y = torch.empty_like(x)
    BLOCK = 128
    grid = (triton.cdiv(x.numel(), BLOCK),)
    swish_kernel[grid](x, y, shift, x.numel(), x.shape[-1], BLOCK=BLOCK)
    return y
"""
SOFTMAX = """

@triton.jit
def softmax_kernel(x_ptr, y_ptr, n, stride, TILE: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, TILE)
    x = tl.load(x_ptr + row * stride + cols, mask=cols < n, other=-float("inf"))
    e = tl.exp(x - tl.max(x, 0))
    tl.store(y_ptr + row * stride + cols, e / tl.sum(e, 0), mask=cols < n)


def softmax(x):
    out = torch.empty_like(x)
    softmax_kernel[(x.shape[0],)](x, out, x.shape[1], x.stride(0), TILE=triton.next_power_of_2(x.shape[1]))
    return out
"""
POOL = """

@triton.jit
def pool_kernel(x_ptr, y_ptr, n, windows, WINDOW: tl.constexpr, TILE: tl.constexpr):
    row = tl.program_id(0)
    at = tl.program_id(1) * TILE + tl.arange(0, TILE)
    best = tl.full((TILE,), -float("inf"), tl.float32)
    for i in range(WINDOW):
        best = tl.maximum(best, tl.load(x_ptr + row * n + at * WINDOW + i, at < windows, -float("inf")))
    tl.store(y_ptr + row * windows + at, best, at < windows)


def pool(x):
    rows, n = x.shape
    out = x.new_empty(rows, n // 6)
    pool_kernel[(rows, triton.cdiv(n // 6, 4))](x, out, n, n // 6, WINDOW=6, TILE=4)
    return out
"""
NORM = """

@triton.jit
def norm_kernel(x_ptr, y_ptr, n, TILE: tl.constexpr):
    start = tl.program_id(0) * n
    total = tl.zeros((TILE,), tl.float32)
    for first in range(0, n, TILE):
        cols = first + tl.arange(0, TILE)
        total += tl.load(x_ptr + start + cols, cols < n, 0.0)
    mean = tl.sum(total) / n
    squares = tl.zeros((TILE,), tl.float32)
    for first in range(0, n, TILE):
        cols = first + tl.arange(0, TILE)
        x = tl.where(cols < n, tl.load(x_ptr + start + cols, cols < n, 0.0) - mean, 0.0)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) / n + 1e-5)
    for first in range(0, n, TILE):
        cols = first + tl.arange(0, TILE)
        tl.store(y_ptr + start + cols, (tl.load(x_ptr + start + cols, cols < n) - mean) * scale, cols < n)


def norm(x):
    out = torch.empty_like(x)
    norm_kernel[(x.shape[0],)](x, out, x.shape[1], TILE=32)
    return out
"""
LOGSUMEXP = """

@triton.jit
def logsumexp_kernel(x_ptr, y_ptr, m, n, ROWS: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    top = tl.full((ROWS,), -float("inf"), tl.float32)
    for j in range(0, n, TILE):
        cols = j + tl.arange(0, TILE)
        x = tl.load(x_ptr + rows[:, None] * n + cols[None, :], (rows[:, None] < m) & (cols[None, :] < n), -float("inf"))
        top = tl.maximum(top, tl.max(x, 1))
    total = tl.zeros((ROWS, TILE), tl.float32)
    for k in range(0, n, TILE):
        cols = k + tl.arange(0, TILE)
        x = tl.load(x_ptr + rows[:, None] * n + cols[None, :], (rows[:, None] < m) & (cols[None, :] < n), -float("inf"))
        total += tl.exp(x - top[:, None])
    tl.store(y_ptr + rows, top + tl.log(tl.sum(total, 1)), rows < m)


def logsumexp(x):
    out = x.new_empty(x.shape[0])
    logsumexp_kernel[(triton.cdiv(x.shape[0], 8),)](x, out, *x.shape, ROWS=8, TILE=16)
    return out
"""
OUTER = """

@triton.jit
def outer_kernel(x_ptr, w_ptr, y_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    w_ptrs = w_ptr + cols * K
    for k in range(K):
        a = tl.load(x_ptr + rows * K + k, rows < M, 0.0)
        acc += (a + 1.0)[:, None] * tl.load(w_ptrs, cols < N, 0.0)[None, :]
        w_ptrs += 1
    tl.store(y_ptr + rows[:, None] * N + cols[None, :], acc, (rows[:, None] < M) & (cols[None, :] < N))
"""
CAUSAL = """

@triton.jit
def attend(x_ptr, y_ptr, T, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    rows, dims = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    q = tl.load(x_ptr + rows[:, None] * D + dims[None, :], rows[:, None] < T, 0.0)
    top, total = tl.full((BM,), -float("inf"), tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for first in range(0, tl.minimum((tl.program_id(0) + 1) * BM, T), BN):
        cols = first + tl.arange(0, BN)
        k = tl.load(x_ptr + cols[:, None] * D + dims[None, :], cols[:, None] < T, 0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * 0.25
        scores = tl.where(cols[None, :] > rows[:, None], -float("inf"), scores)
        new = tl.maximum(top, tl.max(scores, 1))
        p, shrink = tl.exp(scores - new[:, None]), tl.exp(top - new)
        total = total * shrink + tl.sum(p, 1)
        acc = tl.dot(p, k, acc * shrink[:, None], input_precision="ieee")
        top = new
    tl.store(y_ptr + rows[:, None] * D + dims[None, :], acc / total[:, None], rows[:, None] < T)
"""
CHANNELS = """

@triton.jit
def lowest(y_ptr, out_ptr, C, H, W, sn, sc, sh, sw, TILE: tl.constexpr):
    at, channels = tl.program_id(0), tl.arange(0, TILE)
    pixel = at // (H * W) * sn + at // W % H * sh + at % W * sw
    tl.store(out_ptr + at, tl.min(tl.load(y_ptr + pixel + channels * sc, channels < C, float("inf"))))
"""
_HALVED = LINEAR.replace('a, b, input_precision="ieee"', "a.to(tl.float16), b.to(tl.float16)")
_BROADCAST = LINEAR.replace('tl.dot(a, b, input_precision="ieee")', "tl.sum(b[None, :, :] * a[:, :, None], 1)")
_ROW_MAJOR = LINEAR.replace("ks[:, None] * swk + cols[None, :] * swn", "ks[:, None] * N + cols[None, :]").replace(
    "BK * swk", "BK * N"
)
_SHIFT = "self.fc, self.shift = nn.Linear(40, 48), nn.Parameter(torch.randn({}))"

PROGRAMS = {
    "linear": Program("self.fc(x)", LINEAR, "return linear(x, self.fc)"),
    "linear in float16": Program("self.fc(x)", _HALVED, "return linear(x, self.fc)"),
    "linear by broadcasting": Program("self.fc(x)", _BROADCAST, "return linear(x, self.fc)"),
    "linear without strides": Program("self.fc(x)", _ROW_MAJOR, "return linear(x, self.fc)"),
    "linear, swish": Program(
        "F.silu(self.fc(x) + self.shift)",
        LINEAR + SWISH,
        "return swish(linear(x, self.fc), self.shift)",
        layers=_SHIFT.format(48),
    ),
    "swish, linear": Program(
        "self.fc(F.silu(x + self.shift))",
        LINEAR + SWISH,
        "x = swish(x, self.shift)\nreturn linear(x, self.fc)",
        layers=_SHIFT.format(40),
    ),
    "linear, softmax": Program("self.fc(x).softmax(1)", WIDE_LINEAR + SOFTMAX, "return softmax(linear(x, self.fc))"),
    "narrow linear, softmax": Program("self.fc(x).softmax(1)", LINEAR + SOFTMAX, "return softmax(linear(x, self.fc))"),
    "linear, pool": Program("F.max_pool1d(self.fc(x), 6)", LINEAR + POOL, "return pool(linear(x, self.fc))"),
    "linear, norm": Program("F.layer_norm(self.fc(x), (48,))", LINEAR + NORM, "return norm(linear(x, self.fc))"),
    "linear, torch": Program(
        "torch.tanh(2 - F.leaky_relu(self.fc(x) + self.shift, 0.1))",
        LINEAR,
        "y = linear(x, self.fc)\ny = F.leaky_relu(y + self.shift, 0.1)\nreturn torch.tanh(2 - y)",
        layers=_SHIFT.format(48),
    ),
    "torch, softmax": Program(
        "(x.clamp(min=-1.0) * self.shift).softmax(1)",
        SOFTMAX,
        "return softmax(x.clamp(min=-1.0) * self.shift)",
        layers=_SHIFT.format("21, 1"),
    ),
    "logsumexp": Program("x.logsumexp(1)", LOGSUMEXP, "return logsumexp(x)", layers="pass"),
    "outer products": Program(
        "(x + 1) @ self.fc.weight.T",
        OUTER,
        "y = x.new_empty(len(x), 48)\n"
        "outer_kernel[(triton.cdiv(len(x), 16), 3)](x, self.fc.weight, y, len(x), 48, 40, BM=16, BN=16)\nreturn y",
        layers="self.fc = nn.Linear(40, 48, bias=False)",
    ),
    "causal attention": Program(
        "F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True)[0]",
        CAUSAL,
        "y = torch.empty_like(x)\nattend[(triton.cdiv(len(x), 32),)](x, y, len(x), D=16, BM=32, BN=16)\nreturn y",
        (75, 16),
        "pass",
    ),
    "convolution, minimum": Program(
        "self.conv(x).amin(1)",
        CHANNELS,
        "y = self.conv(x).contiguous()\nN, C, H, W = y.shape\nout = y.new_empty(N, H, W)\n"
        "lowest[(N * H * W,)](y, out, C, H, W, y.stride(0), y.stride(1), y.stride(2), y.stride(3), TILE=8)\nreturn out",
        (2, 3, 5, 6),
        "self.conv = nn.Conv2d(3, 5, 3)",
    ),
}
_NESTED = OUTER.replace("    w_ptrs = w_ptr + cols * K\n", "").replace("        w_ptrs += 1\n", "")
_NESTED = _NESTED.replace(
    "    for k in range(K):\n", "    for pair in range(K // 2):\n      for i in range(2):\n        k = 2 * pair + i\n"
)
PROGRAMS["nested outer products"] = replace(
    PROGRAMS["outer products"], kernels=_NESTED.replace("w_ptrs", "w_ptr + cols * K + k")
)
