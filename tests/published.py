"""Small problems in the benchmarks' own formats."""

import json

REFERENCE = (
    "import torch\n\n@torch.no_grad()\ndef run(x, weight, gain):\n    return (x.float() * weight * gain).to(x.dtype)\n"
)
DEFINITION = {
    "name": "scale_h48",
    "op_type": "elementwise",
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 24},
        "width": {"type": "expr", "expression": "2 * half"},
    },
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "weight": {"shape": ["width"], "dtype": "float32"},
        "gain": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "width"], "dtype": "float32"}},
    "reference": REFERENCE,
}
KERNEL = """import torch
import triton
import triton.language as tl


@triton.jit
def _scale(x_ptr, w_ptr, y_ptr, n, width, gain, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.load(x_ptr + at, at < n) * tl.load(w_ptr + at % width) * gain, at < n)

"""
RETURNING = f"""{KERNEL}
def run(x, weight, gain):
    y = torch.empty_like(x)
    _scale[(triton.cdiv(x.numel(), 128),)](x, weight, y, x.numel(), x.shape[1], gain, BLOCK=128)
    return y
"""
HANDED = RETURNING.replace("gain):\n    y = torch.empty_like(x)\n", "gain, y):\n").replace("    return y\n", "")


def workload(rows, **more):
    inputs = {"x": {"type": "random"}, "weight": {"type": "random"}, "gain": {"type": "scalar", "value": 1.5}}
    return {"uuid": f"w{rows}", "axes": {"rows": rows}, "inputs": inputs | more.pop("inputs", {})} | more


def definition_folder(folder, workloads=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "definition.json").write_text(json.dumps(DEFINITION | changes))
    rows = workloads or [workload(rows) for rows in (7, 1, 40, 64, 1001, 4096)]
    (folder / "workload.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def solution(source, entry="run", others=(), **spec):
    spec = {"languages": ["triton"], "target_hardware": ["LOCAL"], "entry_point": f"main.py::{entry}"} | spec
    sources = [{"path": path, "content": text} for path, text in {"main.py": source, **dict(others)}.items()]
    return json.dumps({"name": "mine", "definition": "scale_h48", "author": "test", "spec": spec, "sources": sources})


TASK_YML = """files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "task.py", "source": "task.py"}
  - {"name": "utils.py", "source": "../utils.py"}
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "eval.py", "source": "../eval.py"}
lang: "py"
description: |
  Add up a vector, times a factor.
tests:
  - {"size": 130, "kind": "plain", "seed": 1}
  - {"size": 700, "kind": "plain", "seed": 2}
  - {"size": 700, "kind": "shifted", "seed": 3}
benchmarks:
  - {"size": 4096, "kind": "plain", "seed": 4}
  - {"size": 65536, "kind": "plain", "seed": 5}
"""
PROBLEM = """import torch
from task import input_t
from utils import matching


def generate_input(size, kind, seed) -> input_t:
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x = torch.rand(size, device="cuda", generator=generator) + (kind == "shifted")
    return x, {"factor": torch.full((1,), 2.0).cuda()}, torch.empty(1, device="cuda")


def ref_kernel(data):
    x, weights, out = data
    out[...] = x.sum() * weights["factor"]
    return out


check_implementation = matching(ref_kernel)
"""
UTILS = """def matching(reference):
    def check(data, output):
        is_near = bool(((output - reference(data)).abs() <= 0.01 * reference(data).abs()).all())
        return is_near, "" if is_near else "too far off"

    return check
"""
SUBMISSION = """#!POPCORN leaderboard total

import triton
import triton.language as tl
from task import input_t


@triton.jit
def _total(x_ptr, factor_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + at, at < n, 0.0)) * tl.load(factor_ptr))


def custom_kernel(data: input_t):
    x, weights, out = data
    out.zero_()
    _total[(triton.cdiv(len(x), 64),)](x, weights["factor"], out, len(x), BLOCK=64)
    return out
"""


def gpumode_folder(root):
    (folder := root / "total_py").mkdir()
    files = {"task.yml": TASK_YML, "task.py": "input_t = tuple\n", "reference.py": PROBLEM, "../utils.py": UTILS}
    for name, text in (files | {"submission.py": SUBMISSION}).items():
        (folder / name).write_text(text)
    return folder
