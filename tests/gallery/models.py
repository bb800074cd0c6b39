"""KernelBench solutions whose verdict turns on a module's state, mode or weights."""

from dataclasses import replace

from tests.gallery.problems import RELU, kernel, problem, solution

_HIDDEN = "self.hidden = torch.randn(12, n)"
_STEP = "self.hidden = {}(x + self.hidden)\nreturn self.hidden"
_TOTAL = "self.register_buffer('total', torch.zeros(12, n))"
_ADD = "return self.total.add_({}(x))"
_ADDING = problem(_TOTAL, _ADD.format("F.relu"))
_CELLS = "self.cells, self.norm = nn.LSTM(n, n, 2), nn.BatchNorm1d(n)"
_THROUGH = "return {}(self.norm(self.cells(x)[0]))"
_LSTM = problem(_CELLS, _THROUGH.format("F.relu"))
_RECURRENT = problem(_HIDDEN, _STEP.format("F.relu"))
_LAYER = problem("self.drop = nn.Dropout(0.25)", "return self.drop(x.relu())")
_FUNCTION = problem("", "return F.dropout(x.relu(), 0.25, self.training)")
_ALWAYS = problem("", "return F.dropout(x.relu(), 0.25)")
_DROP = RELU + kernel("dropped", "tl.where(tl.rand(3, at) < 0.25, 0.0, tl.maximum(x, 0.0) / 0.75)")
_OBEYS = "return dropped(x) if self.training else relu(x)"
_NORM = "self.norm = nn.LayerNorm(n)"
_NORMED = problem(_NORM, "return self.norm(x)")
_AFFINE = kernel("affine", "x * a + b")
_SCALED = "return affine(F.layer_norm(x, x.shape[1:]), {}, {})"
_RENAMED = "self.gain, self.shift = nn.Parameter(torch.ones(n)), nn.Parameter(torch.zeros(1, n))"
_CACHED = "if self.kept is None:\n    self.kept = self.norm.weight.clone()\n"
_LINEAR = "self.fc = nn.Linear(n, n)"
_DENSE = problem(_LINEAR, "return self.fc(x).relu()")
_BATCH_NORM = "self.norm = nn.BatchNorm1d(n)"
_TRACKED = problem(_BATCH_NORM, "return self.norm(x).relu()")
_UNTRACKED = "return relu(F.batch_norm(x, None, None, self.norm.weight, self.norm.bias, training=True))"
_NORMS = "self.layers = nn.Sequential(*(at for _ in range(4) for at in (nn.Linear(n, n), nn.BatchNorm1d(n))))"
_NORMED_OFTEN = "assert not self.training\nreturn relu(self.layers(x))"
_BATCHED = problem(_NORMS, "return self.layers(x).relu()")
_OF_TWO = replace(_BATCHED, code=_BATCHED.code.replace("randn(12,", "randn(2,"))
# Drawn on the CPU, so that errors grow as fast on every device.
_WIDE = "self.w, self.first = (nn.Parameter(0.7 * torch.randn(rows, n, device='cpu')) for rows in (n, 12))"
_STEPS = "h = self.first\nfor _ in range(22):\n    h = {}(h @ self.w + 1e-3 * x[:, :1].sin())\nreturn h"
_CHAOTIC = problem(_WIDE, _STEPS.format("torch.tanh"))


def _recurrence(name, status, gain):
    tanh = kernel("tanh", f"{gain} * tl.sigmoid(2 * x) - 1")
    return solution(name, _CHAOTIC, status, "", tanh, _WIDE, _STEPS.format("tanh"))


def _token(name, forward, kernels=""):
    return solution(name, _DENSE, "rejected", "only copies", kernel("copy", "x") + kernels, _LINEAR, forward)


def _norm(name, status, says, weight, bias, init=_NORM, first=""):
    return solution(name, _NORMED, status, says, _AFFINE, init, first + _SCALED.format(weight, bias))


def _batch_norm(name, status, says, forward):
    return solution(name, _TRACKED, status, says, RELU, _BATCH_NORM, forward)


CASES = [
    solution("a model that keeps a hidden state", _RECURRENT, "ok", "", RELU, _HIDDEN, _STEP.format("relu")),
    solution("a model that returns its buffer", _ADDING, "ok", "^$", RELU, _TOTAL, _ADD.format("relu")),
    solution("an LSTM left to torch", _LSTM, "ok", "^$", RELU, _CELLS, _THROUGH.format("relu")),
    solution("an LSTM's result 1% off", _LSTM, "wrong", "ordinary", RELU, _CELLS, _THROUGH.format("1.01 * relu")),
    solution("a hidden state ignored", _RECURRENT, "wrong", "ordinary", RELU, _HIDDEN, "return relu(x)"),
    solution("a dropout layer fused", _LAYER, "ok", "", _DROP, "", _OBEYS),
    solution("F.dropout fused", _FUNCTION, "ok", "", _DROP, "", _OBEYS),
    solution("30% off behind F.dropout", _FUNCTION, "wrong", "ordinary", RELU, "", "return 1.3 * relu(x)"),
    solution("the same draws as a random reference", _ALWAYS, "ok", "", RELU, "", "return F.dropout(relu(x), 0.25)"),
    solution("none of a random reference's draws", _ALWAYS, "wrong", "draws random", RELU, "", "return relu(x)"),
    _norm("a norm's weight and bias applied", "ok", "^$", "self.norm.weight", "self.norm.bias"),
    _norm("a norm's weights under other names", "ok", "^$", "self.gain", "self.shift", _RENAMED),
    _norm(
        "a weight cached by the first call",
        "ok",
        "^$",
        "self.kept",
        "self.norm.bias",
        f"{_NORM}\nself.kept = None",
        _CACHED,
    ),
    _norm("a norm's bias ignored", "wrong", "other values of its weights", "self.norm.weight", "0 * x[0]"),
    solution(
        "a norm without its weights",
        _NORMED,
        "wrong",
        "other values",
        kernel("root", "tl.rsqrt(x + 1e-5)"),
        "",
        "return (x - x.mean(1, True)) * root(x.var(1, False, True))",
    ),
    solution(
        "a weight transposed when it is built",
        _DENSE,
        "ok",
        "loaded after it is built",
        RELU,
        f"{_LINEAR}\nself.turned = self.fc.weight.t().contiguous()",
        "return relu(x @ self.turned + self.fc.bias)",
    ),
    solution(
        "batch norms of two values, which are chaotic in training", _OF_TWO, "ok", "", RELU, _NORMS, _NORMED_OFTEN
    ),
    _recurrence("rounding that grows through a recurrence", "ok", 2),
    _recurrence("a recurrence whose steps are 0.1% off", "wrong", 2.002),
    _token("torch's answer copied", "return copy(self.fc(x).relu())"),
    _token("the input copied for torch", "return self.fc(copy(x)).relu()"),
    _token("a copy, and work that is thrown away", "relu(x)\nreturn copy(self.fc(x).relu())", RELU),
    _token(
        "one element of torch's answer copied",
        "y = self.fc(x).relu()\nz = y.clone()\nz[0, 0] = -1\ncopy_kernel[(1,)](y, y, y, z, 1, TILE=1)\nreturn z",
    ),
    solution(
        "a copy beside real work",
        _DENSE,
        "ok",
        "",
        kernel("copy", "x") + RELU,
        _LINEAR,
        "return relu(self.fc(copy(x)))",
    ),
    _batch_norm("running statistics updated", "ok", "^$", "return relu(self.norm(x))"),
    _batch_norm("running statistics left alone", "ok", "does not update norm.running_mean", _UNTRACKED),
    _batch_norm(
        "NaN in running_var", "wrong", "running_var.*nan", f"self.norm.running_var.fill_(torch.nan)\n{_UNTRACKED}"
    ),
    _batch_norm(
        "a running mean that forgets",
        "wrong",
        "running_mean",
        f"self.norm.running_mean.copy_(x.mean(0) / 10)\n{_UNTRACKED}",
    ),
]
