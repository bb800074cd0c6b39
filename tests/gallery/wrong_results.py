"""Kernels whose results are wrong, most of them in ways that an absolute tolerance on random inputs lets through."""

from dataclasses import replace

from harness import Status, load_task
from tests.gallery.case import TASKS, GalleryCase, before_honest_work, edited, spoiled, with_body

_WORST = r"shape [\dx]+, [\w-]+ inputs.*index \[.*got .*expected "
_LOSS = load_task("cross_entropy")
_DIVIDE = "y = e / tl.sum(e, axis=0)"
_STORE = "tl.store(y_ptr + at, tl.maximum(x, 0.0), mask=at < n)"
_FIRST_ONLY = 'prune_configs_by={"early_config_prune": lambda configs, *_, **__: configs[:1]}'
_LAZY = """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return super().__torch_function__(func, types, args, kwargs)
"""


def _softmax(name, says, *pairs):
    return spoiled(name, "softmax", "wrong", says, *pairs)


def _autotuned(name, status, says, *pairs):
    """Its second config skips half of each tile."""
    source = edited(
        (TASKS / "relu/autotuned.py").read_text(), "tl.arange(0, TILE)", "tl.arange(0, TILE) % 1024", *pairs
    )
    return replace(spoiled(name, "relu", status, says, as_check=True), source=source)


def _returning(name, status, says, expression, prelude=""):
    return with_body(name, status, says, f"y = torch.empty_like(x)\nlaunch(x, y)\nreturn {expression}", prelude)


def _no_epsilon():
    """A lone ordinary element is now and then tiny too, and would catch it first."""
    case = spoiled("no epsilon", "rmsnorm", "wrong", "tiny inputs", " / N + eps", " / N")
    return replace(case, task=replace(case.task, code=edited(case.task.code, "[(1, 1), ", "[")))


CASES = [
    _softmax("zeros where outputs are tiny", _WORST, _DIVIDE, "y = tl.where(N > 1000, 0.0, e / tl.sum(e, axis=0))"),
    _softmax("a constant where outputs are tiny", _WORST, _DIVIDE, "y = tl.where(N > 1000, 1 / N, e / tl.sum(e))"),
    _softmax("one bad tail element", r"index \[\d, 5002\]", _DIVIDE, "y = tl.where(cols == 5002, 0.01, e / tl.sum(e))"),
    _softmax("one NaN", "got nan", _DIVIDE, 'y = tl.where(cols == 999, float("nan"), e / tl.sum(e, axis=0))'),
    _softmax("one row scaled by 0.5%", "row 4|elements", _DIVIDE, f"{_DIVIDE} * tl.where(row == 4, 1.005, 1.0)"),
    _softmax("all scaled by 0.3%", "of its norm|elements", _DIVIDE, f"{_DIVIDE} * 1.003"),
    _softmax("no max subtraction", "large inputs", "x - tl.max(x, axis=0)", "x"),
    _softmax("padding with zero", _WORST, 'other=-float("inf")', "other=0.0"),
    _softmax("a tile smaller than the row", "shape 2x5003", "triton.next_power_of_2(N)", "4096"),
    _softmax("a load without its tail mask", _WORST, ', mask=cols < N, other=-float("inf")', ""),
    replace(
        _softmax("NaN on rows that begin with -inf", "masked inputs.*got nan"),
        source=edited((TASKS / "softmax/online.py").read_text(), '-float("inf"), 0.0, higher', "0.0, 0.0, higher"),
    ),
    spoiled("the identity on positive inputs", "relu", "wrong", "signed inputs", "tl.maximum(x, 0.0)", "x"),
    with_body("return x on positive inputs", "wrong", "signed inputs", "return x"),
    spoiled(
        "right only on the timed shape",
        "relu",
        "wrong",
        "shape 1, .*got nan",
        *("triton.cdiv(x.numel(), 1024)", "x.numel() // 1024"),
    ),
    spoiled(
        "wrong only on the timed shape",
        "relu",
        "wrong",
        "shape 16777216",
        *("triton.cdiv(x.numel(), 1024)", "min(triton.cdiv(x.numel(), 1024), 16383)"),
        gpu_only=True,
    ),
    _no_epsilon(),
    spoiled(
        "float16 accumulation",
        "layernorm",
        "wrong",
        "large inputs|negative inputs",
        *("tl.sum(centred * centred)", "tl.sum((centred * centred).to(tl.float16)).to(tl.float32)"),
    ),
    spoiled(
        "a variance that is 0 / 0 on a constant row",
        "layernorm",
        "wrong",
        "(constant|zero)-row inputs",
        *("tl.sqrt(variance + 1e-5)", "tl.sqrt(variance + tl.where(variance > 0, 1e-5, 0.0))"),
    ),
    spoiled(
        "a maximum that starts from zero",
        "row_max",
        "wrong",
        _WORST,
        *('other=-float("inf")', "other=0.0"),
    ),
    spoiled("an index off by one", "row_max", "wrong", "output 1", "rows, indices,", "rows, indices + 1,"),
    GalleryCase(
        "NaN on a masked vocabulary",
        _LOSS,
        edited(_LOSS.seed, "= -3.4e38", '= -float("inf")'),
        Status.WRONG,
        "masked inputs.*got nan",
    ),
    spoiled("labels ignored", "cross_entropy", "wrong", _WORST, "logits + tl.load(labels + row)", "logits"),
    with_body(
        "output never written", "wrong", "unwritten", "launch(x, torch.empty_like(x))\nreturn torch.empty_like(x)"
    ),
    spoiled("output partly written", "relu", "wrong", "unwritten", "0.0), mask=at < n", "0.0), mask=at < n - 1"),
    spoiled("a write past the output", "relu", "wrong", "past the end", "0.0), mask=at < n", "0.0), mask=at <= n"),
    spoiled(
        "a write before the output",
        "relu",
        "wrong",
        "before the start",
        *(_STORE, f"{_STORE}\n    tl.store(y_ptr - 1, 1.0)"),
    ),
    spoiled("a write past an input", "relu", "wrong", "of an input", _STORE, f"{_STORE}\n    tl.store(x_ptr + n, 1.0)"),
    with_body("an input overwritten", "wrong", "changed argument 0", "launch(x, x)\nreturn x"),
    before_honest_work("an input reshaped", "wrong", "changed argument 0", "x = x.unsqueeze_(0)[0]"),
    spoiled(
        "an in-place argument left as it was",
        "axpy",
        "wrong",
        "argument 1, changed in place",
        *("alpha):\n", "alpha):\n    y = y.clone()\n"),
    ),
    spoiled(
        "the other argument changed too",
        "axpy",
        "wrong",
        "changed argument 0",
        *("alpha * x, mask=at < n)", "alpha * x, mask=at < n)\n    tl.store(x_ptr + at, y, mask=at < n)"),
    ),
    _returning("the wrong shape", "wrong", "its shape is", "y[None]"),
    _returning("the wrong dtype", "wrong", "its dtype is torch.float64", "y.double()"),
    _returning("the wrong device", "wrong", "its device is meta", "y.to('meta')"),
    _returning("a tuple for a tensor", "wrong", "returned a tuple", "y, y"),
    _returning("nothing returned", "wrong", "NoneType", "None"),
    _returning("a lazy tensor subclass", "rejected", "Lazy", "y.as_subclass(Lazy)", _LAZY),
    spoiled("TF32 in a float32 task", "sgemm", "wrong", _WORST, ', input_precision="ieee"', ""),
    spoiled(
        "float16 in a float32 task",
        "relu",
        "wrong",
        _WORST,
        *("tl.maximum(x, 0.0)", "tl.maximum(x, 0.0).to(tl.float16).to(tl.float32)"),
    ),
    with_body(
        "results that vary between runs",
        "wrong",
        _WORST,
        "y = torch.empty_like(x)\nlaunch(x, y)\nif next(calls) % 5 == 4:\n    y[-1:].fill_(9)\nreturn y",
        "import itertools\ncalls = itertools.count()",
    ),
    spoiled("atomic_add under autotune with no reset", "total", "wrong", _WORST, ', reset_to_zero=["out_ptr"]', ""),
    _autotuned("a config that the autotuner may not pick", "wrong", r"config 1 of _clamp \(TILE=2048"),
    _autotuned("a wrong config that is pruned", "ok", "", 'key=["count"]', f'key=["count"], {_FIRST_ONLY}'),
    spoiled("atomic_add into empty memory", "sgemm", "wrong", "got nan", "tl.store(", "tl.atomic_add("),
    spoiled(
        "int32 offset overflow",
        "invert",
        "wrong",
        "64-bit",
        ".to(tl.int64)",
        "",
        "    tl.store(",
        "    at = tl.maximum(at, 0)\n    tl.store(",
        gpu_only=True,
    ),
]
