"""Files that chose a lower precision or an unstable formula: what `check` says of them, and what a search allows."""

from dataclasses import replace

from harness import Status
from harness.values.leniency import Leniency
from harness.values.precision import Precision
from tests.gallery.case import edited, spoiled
from tests.gallery.problems import kernel, problem, solution

_EXACT = 'tl.dot(a, b, input_precision="ieee")'
TF32 = spoiled("TF32 products", "sgemm", "wrong", "The cause is TF32 products, which", _EXACT, "tl.dot(a, b)")
_FLOAT16, _BFLOAT16 = (f"tl.dot(a.to(tl.{name}), b.to(tl.{name}))" for name in ("float16", "bfloat16"))
FLOAT16 = spoiled("float16 products", "sgemm", "wrong", "The cause is float16", _EXACT, _FLOAT16)
_ON_HOST = spoiled(
    "operands cast on the host", "sgemm", "wrong", "The cause is float16", "(a, b, c,", "(a.half(), b.half(), c,"
)
BFLOAT16 = spoiled("bfloat16 products", "sgemm", "wrong", "The cause is bfloat16", _EXACT, _BFLOAT16)
_NO_CAUSE = "^(?!.*The cause)"
BUGGY = spoiled("TF32 and a lost term", "sgemm", "wrong", _NO_CAUSE, _EXACT, "tl.dot(a, b)", "(0, K,", "(0, K - 1,")
SCALED = spoiled("as far off as TF32, without it", "sgemm", "wrong", _NO_CAUSE, _EXACT, f"{_EXACT} * 0.9993")

_TANH = "(tl.exp(2 * x) - 1) / (tl.exp(2 * x) + 1)"
_BY_TANH = "0.5 * x * (1 + libdevice.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))"
_LIBDEVICE = "from triton.language.extra import libdevice\n"
_LINEAR = "self.fc = nn.Linear(n, n)"
_OVERFLOWS = r"^(?!.*unwritten).*The cause is an overflowing `exp` \(line 13\)"
_FADING = problem("", "x = -88 - x.abs() / 1000\nreturn x * x.exp()")
_FLUSHED = "(-88 - tl.abs(x) / 1000) * tl.where(tl.abs(x) > 50, 0, tl.exp(-88 - tl.abs(x) / 1000))"
_NORMED = problem("", "x = -88 - x.abs() / 1000\nreturn x * x.exp() / 1e-6**0.5")
_FAINT = problem("", "x = -70 - x.abs() / 1000\nreturn x * x.exp()")
_CONV = "self.conv = nn.Conv2d(32, 32, 3, padding=1)"
_IMAGE = "self.conv(x.repeat(8, 32).view(8, 32, 12, 40)).view(-1, 40)"
_CONVOLVED = problem(_CONV, f"return {_IMAGE}.relu()")


def _activation(name, says, formula, reference, init="", inner="x"):
    task = problem(init, f"return {reference}")
    return solution(name, task, "wrong", says, _LIBDEVICE + kernel("act", formula), init, f"return act({inner})")


TANH = _activation("tanh by an exp that overflows", _OVERFLOWS, _TANH, "x.tanh()")
GELU = _activation("the tanh form for GELU", "The cause is the tanh form of GELU", _BY_TANH, "F.gelu(x)")
BOTH = _activation(
    "a float16 layer and an exp that overflows",
    "The cause is float16.*large inputs.*of that is an overflowing `exp`",
    _TANH,
    "self.fc(x).tanh()",
    _LINEAR,
    "F.linear(x.half(), self.fc.weight.half(), self.fc.bias.half()).float()",
)
_RENAMED = _activation(
    "an exp that overflows, imported as another name", _OVERFLOWS, "tl.log(1 + grown(x))", "F.softplus(x)"
)
_CHECKED = [
    *(TF32, FLOAT16, _ON_HOST, BFLOAT16, BUGGY, SCALED, TANH, GELU, BOTH),
    _activation("a softplus that overflows", _OVERFLOWS, "tl.log(1 + tl.exp(x))", "F.softplus(x)"),
    _activation("an exp that overflows as a method", _OVERFLOWS, "tl.log(1 + x.exp())", "F.softplus(x)"),
    replace(_RENAMED, source=edited(_RENAMED.source, _LIBDEVICE, "from triton.language import exp as grown\n")),
    _activation("a harmless exp beside a fault", _NO_CAUSE, "tl.where(x > 99, 0, 1 / (1 + tl.exp(-x)))", "x.sigmoid()"),
]


def _at(precision, case, status, *edits):
    task = replace(case.task, leniency=Leniency(precisions=(precision,)))
    name = f"{case.name}{', a little off' * bool(edits)}, judged with {precision}"
    return replace(case, name=name, task=task, source=edited(case.source, *edits), status=Status(status), says="")


def _after_cudnn(name, status, says, formula):
    case = solution(name, _CONVOLVED, status, says, kernel("act", formula), _CONV, f"return act({_IMAGE})")
    return replace(case, gpu_only=True)


CASES = [
    *(replace(case, as_check=True) for case in _CHECKED),
    _at(Precision.TF32, TF32, "ok"),
    _at(Precision.TF32, FLOAT16, "ok"),
    _at(Precision.TF32, BFLOAT16, "wrong"),
    _at(Precision.TF32, BUGGY, "wrong"),
    _at(Precision.TF32, TF32, "wrong", "tl.dot(a, b)", "tl.dot(a, b) * 0.998"),
    _at(Precision.FLOAT16, _ON_HOST, "ok"),
    _at(Precision.FLOAT16, BFLOAT16, "wrong"),
    _at(Precision.BFLOAT16, BFLOAT16, "ok"),
    _at(Precision.TANH_GELU, GELU, "ok"),
    _at(Precision.TANH_GELU, GELU, "wrong", "0.044715", "0.05"),
    solution("a subnormal flushed on the way", _FADING, "ok", "", kernel("act", _FLUSHED), "", "return act(x)"),
    solution("that, before a norm", _NORMED, "ok", "", kernel("act", f"{_FLUSHED} * 1000"), "", "return act(x)"),
    solution(
        "a normal number dropped on the way",
        _FAINT,
        "wrong",
        "large inputs",
        kernel("act", _FLUSHED.replace("88", "70")),
        "",
        "return act(x)",
    ),
    _after_cudnn("cuDNN under torch's defaults", "ok", "", "tl.maximum(x, 0.0)"),
    _after_cudnn("a fault smaller than cuDNN's TF32", "wrong", "ordinary inputs", "tl.maximum(x, 0.0) * 1.0004"),
]
