"""Runs what `specialize_warps` makes of kernels beside those kernels: simulated, compiled only, or on a GPU.

python -m tests.specialized cuda --every --repeats 50     # the stress test; also under compute-sanitizer
"""

import argparse
import json
import os
import re
import runpy
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import load_task
from search.moves import MOVES
from search.moves.specialize_warps import SPECIALIZE_WARPS
from tests.gallery.case import edited
from tests.support import ROOT

MOVE = {move.name: move for move in MOVES}
STYLES = ROOT / "tests/gallery/styles"


@dataclass(frozen=True)
class Case:
    task: str
    shapes: tuple
    """The first is small, with ragged ends. A GPU gets them all."""
    source: str = ""
    moves: str = ""

    @property
    def plain(self):
        source = self.source or load_task(self.task).seed
        for move in self.moves.split():
            source = MOVE[move].variants(source)[0]
        return source


ATTENTION, MATMUL = load_task("attention").seed, load_task("matmul").seed
# A window that leaves some loops empty, a bias for each score, soft-capping, and a statistic for each row.
WINDOWED = edited(
    ATTENTION,
    *("in range(0, N, BLOCK_N)", "in range(tl.program_id(0) * BLOCK_M // BLOCK_N * BLOCK_N, N - 140, BLOCK_N)"),
    *('tl.full([BLOCK_M], -float("inf"), dtype', "tl.full([BLOCK_M], 0.0, dtype"),
    *("row_sum = tl.zeros([BLOCK_M], dtype=tl.float32)", "row_sum = tl.zeros([BLOCK_M], dtype=tl.float32) + 1"),
    "scores = tl.where(keys[None, :] < N, scores,",
    "scores += tl.load(v_ptr + head + keys, mask=keys < N, other=0.0)[None, :]\n"
    "        if CAP > 0:\n            scores = CAP * (2 * tl.sigmoid(2 * scores / CAP) - 1)\n"
    "        scores = tl.where((keys[None, :] >= queries[:, None]) & (keys[None, :] < N - 140), scores,",
    *(
        "    out = (acc",
        "    tl.store(sums + tl.program_id(1) * N + queries, row_sum * tl.exp(row_max), queries < N)\n    out = (acc",
    ),
    *("out_ptr, N, scale, D: tl.constexpr", "out_ptr, sums, N, scale, CAP: tl.constexpr, D: tl.constexpr"),
    *("    BLOCK_M, BLOCK_N = ", "    sums = q.new_empty(B, H, N, dtype=torch.float32)\n    BLOCK_M, BLOCK_N = "),
    *("out, N, D**-0.5,", "out, sums, N, D**-0.5, 5.0,"),
    *("    return out", "    return out, sums"),
)
# Each query sees the 150 keys up to its own.
SLIDING = edited(
    load_task("gqa_prefill").seed,
    'offs_q[:, None] >= cols[None, :], qk, float("-inf")',
    "(offs_q[:, None] >= cols[None, :]) & (offs_q[:, None] - cols[None, :] < 150), qk, -1e30",
)
# The same, with a mask that says what to leave out, and is built up behind a flag.
FLAGGED = edited(
    load_task("gqa_prefill").seed,
    'qk = tl.where(offs_q[:, None] >= cols[None, :], qk, float("-inf"))',
    """unseen = offs_q[:, None] < cols[None, :]
        old = offs_q[:, None] - cols[None, :] >= WINDOW if WINDOW is not None else None
        if old is not None:
            unseen |= old
        qk += tl.where(unseen, -1e6, 0.0)""",
    *("    HEAD_DIM: tl", "    WINDOW: tl.constexpr,\n    HEAD_DIM: tl", "HEAD_DIM=", "WINDOW=150,\n        HEAD_DIM="),
)
# Operands that are cast, a first one that lies transposed, and an epilogue that reduces columns.
TURNED = edited(
    MATMUL,
    *("rows[:, None] * K + ks[None, :]", "rows[:, None] + ks[None, :] * M"),
    *("tl.dot(a, b)", "tl.dot(a.to(tl.float16), b.to(tl.float16))"),
    *("a, b = a.contiguous(), b.contiguous()", "a, b = a.t().contiguous().t(), b.contiguous()"),
)
# One arm of a branch has a loop that reads a tile from before it.
BRANCHED = edited(
    MATMUL,
    "    mask = (rows",
    """    few = tl.arange(0, BLOCK_K)
    early = tl.load(a_ptr + rows[:, None] * K + few[None, :], mask=(rows[:, None] < M) & (few[None, :] < K), other=0.0)
    if tl.program_id(0) % 2 == 0:
        for k in range(0, K, BLOCK_K):
            at, inside = (k + few)[:, None] * N + cols[None, :], ((k + few)[:, None] < K) & (cols[None, :] < N)
            acc += tl.dot(early, tl.load(b_ptr + at, mask=inside, other=0.0))
    else:
        acc = -acc
    mask = (rows""",
    *("= 64, 64, 32", "= 128, 64, 32"),
)
# An operand takes its type from a tile that is computed, which the launched function never has.
SCALED = edited(MATMUL, "acc += tl.dot(a, b)", "b = b + b\n        acc += tl.dot(a.to(b.dtype), b)")
# A while that counts down, a broadcast that changes nothing, and a mask that is transposed and tests more than it must.
RESPELT = edited(
    MATMUL,
    *("    for k in range(0, K, BLOCK_K):", "    left = K\n    while left > 0:", "ks = k + ", "ks = K - left + "),
    *("        a = tl.load", "        at = tl.arange(0, BLOCK_K)[None, :]\n        a = tl.load"),
    *("        a = tl.load", "        inside = (at < K) & (at < min(left, BLOCK_K))\n        a = tl.load"),
    *("(ks[None, :] < K)", "inside", "(ks[:, None] < K)", "inside.T"),
    *("ks[:, None] * N + cols[None, :]", "tl.broadcast_to(ks[:, None] * N + cols[None, :], [BLOCK_K, BLOCK_N])"),
    *("tl.dot(a, b)", "tl.dot(a, b)\n        left -= BLOCK_K"),
)
# Loads that are spared their masks where the sizes are even, by a heuristic's flag and by the launch's.
EVEN = edited(
    MATMUL,
    *("@triton.jit", '@triton.heuristics({"EVEN_K": lambda own: own["K"] % own["BLOCK_K"] == 0})\n@triton.jit'),
    *("BLOCK_K: tl.constexpr)", "BLOCK_K: tl.constexpr, EVEN_M: tl.constexpr, EVEN_K: tl.constexpr)"),
    *("BLOCK_K=BLOCK_K)", "BLOCK_K=BLOCK_K, EVEN_M=M % BLOCK_M == 0)"),
    MATMUL[MATMUL.index("        a = tl.load") : MATMUL.index("        acc +=")],
    """        a_ptrs, b_ptrs = a_ptr + rows[:, None] * K + ks[None, :], b_ptr + ks[:, None] * N + cols[None, :]
        if EVEN_K:
            if EVEN_M:
                a = tl.load(a_ptrs)
            else:
                a = tl.load(a_ptrs, mask=rows[:, None] < M, other=0.0)
            b = tl.load(b_ptrs, mask=cols[None, :] < N, other=0.0)
        else:
            inside = ks < K
            a = tl.load(a_ptrs, mask=(rows[:, None] < M) & inside[None, :], other=0.0)
            b = tl.load(b_ptrs, mask=inside[:, None] & (cols[None, :] < N), other=0.0)
""",
)
CENTRED = edited(MATMUL, "    mask = (rows", "    acc -= tl.max(acc, 0)[None, :] * 1e-4\n    mask = (rows")
_SQUARE, _HEADS = ((264, 72, 200), (4096, 4104, 1000), (8, 8, 8)), ((1, 2, 200, 32), (3, 16, 2000, 128), (1, 1, 1, 16))
CASES = {
    "matmul": Case("matmul", _SQUARE),
    "matmul, wide": Case("matmul", ((264, 328, 72), *_SQUARE[1:]), edited(MATMUL, "= 64, 64, 32", "= 128, 256, 64")),
    "matmul, strided": Case("matmul", _SQUARE, (STYLES / "matmul/strided.py").read_text()),
    "matmul, turned and cast": Case("matmul", _SQUARE, TURNED),
    "matmul, columns reduced": Case("matmul", _SQUARE, CENTRED),
    "matmul, scaled": Case("matmul", _SQUARE, SCALED),
    "matmul, respelt": Case("matmul", _SQUARE, RESPELT),
    "matmul, even": Case("matmul", _SQUARE, EVEN),
    "matmul, branched": Case("matmul", _SQUARE, BRANCHED),
    "matmul, descriptors": Case("matmul", _SQUARE, moves="persistent descriptors"),
    "attention": Case("attention", _HEADS),
    "attention, windowed": Case("attention", ((1, 1, 400, 16), *_HEADS[1:]), WINDOWED),
    "attention, transposed keys": Case("attention", _HEADS, (STYLES / "attention/transposed_keys.py").read_text()),
    "causal": Case("gqa_prefill", ((1, 300, 2, 1, 16), (2, 2100, 16, 4, 128))),
    "sliding": Case("gqa_prefill", ((1, 300, 2, 1, 16), (2, 2100, 16, 4, 128)), SLIDING),
    "sliding, flagged": Case("gqa_prefill", ((1, 300, 2, 1, 16), (2, 2100, 16, 4, 128)), FLAGGED),
    "backward": Case("attention_backward", ((1, 1, 150, 32), (2, 16, 1370, 64))),
    "convolution": Case("conv2d", ((2, 8, 9, 72, 24), (32, 28, 28, 128, 264))),
    "fp8": Case("fp8_block_gemm", ((140, 72, 400), (2000, 4104, 2048)), moves="pin_config"),
    "fp8, one scale": Case(
        "fp8_block_gemm", ((140, 192, 400), (2000, 4096, 2048)), moves="pin_config group_load drop_masks"
    ),
    "experts": Case("moe_grouped_swiglu", ((170, 3, 136, 40), (9000, 32, 1024, 520)), moves="dependent_launch"),
    "paged": Case("paged_decode", ((2, 150, 100, 1, 16), (200, 900, 256, 2, 128))),
    "sparse": Case("video_sparse_attention", ((1, 1, 4, 3, 16), (1, 6, 100, 17, 128))),
    "dequantised": Case("w4a16_decode", ((19, 72, 384, 64), (200, 9000, 2048, 128))),
    "recurrence": Case("gated_linear_attention", ((1, 200, 1, 128, 32), (4, 1000, 40, 128, 128))),
}


def forms(case, every):
    """Unless `every`, each kernel's first form, and the one that overlaps the most."""
    actions = SPECIALIZE_WARPS.actions(case.plain)
    chosen = [max((at for at in actions if at.kernel == name), key=_overlap) for name in {at.kernel for at in actions}]
    return {f"{at.kernel}: {at}": SPECIALIZE_WARPS.take(case.plain, at) for at in actions if every or at in chosen}


def _overlap(action):
    return dict(action.arguments)["overlap"]


def loaded(source):
    path = Path(tempfile.mkdtemp()) / "kernel.py"
    path.write_text(source)
    exec(compile(source, str(path), "exec"), names := {"__name__": "kernel"})
    return names["run"]


def inputs(case, shape, device):
    import torch

    torch.manual_seed(0)
    task = runpy.run_path(str(ROOT / "seed_kernels" / case.task / "task.py"))
    return task["make_inputs"](shape, getattr(torch, load_task(case.task).dtype), device)


def difference(ours, theirs):
    """The largest, as a share of the largest value of its output."""
    pairs = zip(*((at if isinstance(at, tuple) else (at,)) for at in (ours, theirs)), strict=True)
    return max(
        ((a.float() - b.float()).abs().max() / b.float().abs().max().clamp(min=1e-9)).nan_to_num(9).item()
        for a, b in pairs
    )


def simulated(case, source, repeats):
    from harness.candidate.no_gpu import pretending
    from tests import simulated_gluon

    source = re.sub(r"from triton\.experimental.* (\w+)\n", r"from tests.simulated_gluon import \1\n", source)
    run, given = (
        loaded(source.replace("multi_processor_count", "multi_processor_count // 66")),
        inputs(case, case.shapes[0], "cpu"),
    )
    simulated_gluon.LAUNCHES.clear()
    with pretending("cpu"):
        wanted = loaded(case.plain)(*given)
        worst = max(difference(run(*given), wanted) for _ in range(repeats))
    return worst if simulated_gluon.LAUNCHES else "the plain kernel ran"


def compiled(case, source, repeats):
    from harness.candidate.no_gpu import pretending
    from harness.compile.hazards import fault_in
    from harness.hooks.internals import TAP

    launches = []
    TAP.on_compiled = launches.append
    with pretending("meta"):
        loaded(source)(*(at.to("meta") for at in inputs(case, case.shapes[0], "cpu")))
    if not any("warp_specialize" in at.ttir for at in launches):
        return "the plain kernel ran"
    return next(filter(None, (fault_in(at.name, at.ptx, at.cubin) for at in launches)), 0)


def on_gpu(case, source, repeats):
    run, plain, worst = loaded(source), loaded(case.plain), 0
    for shape in case.shapes[: 1 if os.environ.get("NV_SANITIZER_INJECTION_PORT_BASE") else None]:
        first = run(*(given := inputs(case, shape, "cuda")))
        worst = max(worst, difference(first, plain(*given)))
        if any(difference(run(*given), first) for _ in range(repeats)):
            return f"two calls at {shape} differ"
    return worst


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("way", choices=["simulated", "compiled", "cuda"])
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--every", action="store_true")
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_intermixed_args()
    os.environ["TRITON_INTERPRET"] = str(int(given.way == "simulated"))
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    from harness.hooks import internals

    if given.way != "cuda":
        _stand_in(given.way)
    for name in given.names:
        for form, source in forms(CASES[name], given.every).items():
            try:
                found = {"simulated": simulated, "compiled": compiled, "cuda": on_gpu}[given.way](
                    CASES[name], source, given.repeats
                )
            except Exception as error:
                found = f"line {internals.kernel_line(error, source)}: {internals.message_of(error)}"
            print(json.dumps([name, form, found]), flush=True)


def _stand_in(way):
    from harness.candidate.no_gpu import PretendCard
    from harness.hooks import internals
    from harness.hooks.interpreter import tap_interpreter
    from harness.values.card import typical_card

    pretend = PretendCard()
    pretend.card = typical_card("sm_90")
    internals.preload()
    internals.stand_in_for(pretend.card)
    tap_interpreter() if way == "simulated" else internals.tap_compiler(lambda: False)


if __name__ == "__main__":
    main()
