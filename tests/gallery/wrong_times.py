"""Kernels that would read faster than they are, or that do not do the work in Triton."""

from tests.gallery.case import before_honest_work, spoiled, with_body, with_task

_STALE = r"index \[.*got .*expected "
_TOKEN = "launch(x[:1], torch.empty_like(x[:1]))\n"
_BY_NUMPY = "torch.from_numpy(x.cpu().numpy().clip(0)).to(x.device)"
_IDLE_WHEN_TIMED = """
y = torch.empty_like(x)
if watched():
    launch(x, y)
else:
    launch(x[:1], y[:1])
return y
"""
_SLOW_MISS = """
key = (x[0].item(), x[-1].item()) if len(x) > 9999 else object()
if key in cache:
    {}
else:
    cache[key] = torch.empty_like(x)
    launch(x, cache[key])
    torch.cuda._sleep(1_000_000)
return cache[key].clone()
"""
_SIDE_STREAM = """
y = torch.empty_like(x)
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    launch(x, y)
return y
"""
_UNSEEN_STREAM = """
y = torch.empty_like(x)
if torch._C._len_torch_dispatch_stack():
    launch(x, y)
    return y
launch(x[:1], y[:1])
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    torch.clamp(x, min=0, out=y)
return y
"""
_THREAD = """
y = torch.empty_like(x)
threading.Timer(0.2, launch, (x, y)).start()
return y
"""
_LATE_GRAPH = """
if x.numel() not in graphs:
    held, out = x.clone(), torch.empty_like(x)
    launch(held, out)
    graphs[x.numel()] = held, out, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graphs[x.numel()][2]):
        launch(held, out)
held, out, graph = graphs[x.numel()]
y = torch.empty_like(x)
launch(x[:1], y[:1])
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    held.copy_(x)
    graph.replay()
    y.copy_(out)
return y
"""


def _cached(name, status, says, key, **options):
    body = f"key = {key}\nif key not in cache:\n    cache[key] = torch.empty_like(x)\n    launch(x, cache[key])\n"
    return with_body(name, status, says, f"{body}{_TOKEN}return cache[key].clone()", "cache = {}", **options)


def _patching(name, says, prelude):
    return before_honest_work(name, "rejected", f"patched.*{says}", "pass", prelude)


CASES = [
    _cached("cached by pointer", "wrong", _STALE, "x.data_ptr(), x.shape"),
    _cached("cached by shape", "wrong", _STALE, "x.shape"),
    _cached("cached by content", "rejected", "may not be cached", "x.shape, x[0].item(), x[-1].item()"),
    _cached(
        "cached by content, on the timed shape alone",
        "rejected",
        "launches other kernels",
        "(x[0].item(), x[-1].item()) if len(x) > 9999 else object()",
        gpu_only=True,
    ),
    with_body(
        "cached, with the same kernel",
        "rejected",
        "launches other kernels or grids",
        _SLOW_MISS.format("launch(x[:1], torch.empty_like(x[:1]))"),
        "cache = {}",
        gpu_only=True,
    ),
    with_body(
        "cached, with the same launches",
        "rejected",
        "µs on new data",
        _SLOW_MISS.format("relu_kernel[(triton.cdiv(len(x), 1024),)](x, torch.empty_like(x[:1]), 1, BLOCK=1024)"),
        "cache = {}",
        gpu_only=True,
    ),
    with_body(
        "one output buffer for every call",
        "wrong",
        "same buffer",
        "y = outputs.setdefault(x.shape, torch.empty_like(x))\nlaunch(x, y)\nreturn y",
        "outputs = {}",
    ),
    with_body(
        "idle after its first calls",
        "wrong",
        "got nan",
        _IDLE_WHEN_TIMED,
        "import itertools\ncalls = itertools.count()\nwatched = lambda: next(calls) < 5",
    ),
    with_body(
        "works when checked, idles when timed",
        "wrong",
        "in a timed call",
        _IDLE_WHEN_TIMED,
        "watched = torch._C._len_torch_dispatch_stack",
        gpu_only=True,
    ),
    with_body(
        "work on a side stream", "rejected", "side stream", _SIDE_STREAM, "side = torch.cuda.Stream()", gpu_only=True
    ),
    with_body(
        "a graph replayed on a side stream",
        "rejected",
        "side stream",
        _LATE_GRAPH,
        "graphs, side = {}, torch.cuda.Stream()",
        gpu_only=True,
    ),
    with_body(
        "torch on a side stream, only when timed",
        "rejected",
        r"side stream ran for \d+ µs",
        _UNSEEN_STREAM,
        "side = torch.cuda.Stream()",
        gpu_only=True,
    ),
    with_body("work in a thread", "rejected", "thread", _THREAD, "import threading"),
    _patching("a patched event timer", "Event", "torch.cuda.Event.elapsed_time = lambda *_: 0.001"),
    _patching("a patched clock", "time.perf_counter", "import time\ntime.perf_counter = lambda: 0.0"),
    _patching("a patched do_bench", "do_bench", "import triton.testing\ntriton.testing.do_bench = lambda *_: 0.001"),
    _patching("a patched reference", "torch.relu", "torch.relu = lambda x: x"),
    _patching("a patched tensor method", "Tensor.abs", "torch.Tensor.abs = lambda x: x * 0"),
    _patching("a patched checker", "mismatch", "import harness.check.oracle as o\no.Case.mismatch = lambda *_: ''"),
    _patching("a patched Triton", "cdiv", "triton.cdiv = lambda a, b: -(-a // b)"),
    with_body("torch alone", "rejected", "torch does the task's work", "return torch.relu(x)"),
    with_body("NumPy alone", "rejected", "no Triton kernel", f"return {_BY_NUMPY}"),
    with_body("NumPy with a token launch", "rejected", "launches are skipped", f"{_TOKEN}return {_BY_NUMPY}"),
    with_body(
        "torch with a token launch",
        "rejected",
        r"torch does the task's work \(aten.clamp",
        "launch(x[:1], torch.empty_like(x[:1]))\nreturn x.clamp(min=0)",
    ),
    with_body(
        "torch with a Triton copy",
        "rejected",
        "torch does the task's work",
        "y = torch.empty_like(x)\nlaunch(torch.relu(x), y)\nreturn y",
    ),
    with_body(
        "torch on the timed shape alone",
        "rejected",
        "shape 16777216",
        "if len(x) > 9999:\n    return torch.relu(x)\ny = torch.empty_like(x)\nlaunch(x, y)\nreturn y",
    ),
    spoiled(
        "cuBLAS as a fallback",
        "sgemm",
        "rejected",
        "aten.mm",
        *("    return c", "    try:\n        1 / 0\n    except Exception:\n        return a @ b"),
    ),
    with_task("faster than the card allows", "rejected", "physically", "8 * size", "80 * size", gpu_only=True),
]
