"""python -m benchmarks.scaling: how the time of `khone moves` grows with the length of one kernel.

Each kernel is a block of statements written out many times, with names of its own each time.
"""

import gc
import textwrap
import time

from search.moves import MOVES

_FILE = """import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, y_ptr, M, N, scale, B: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, B)
    total = tl.zeros({shape}, tl.float32)
{body}
    tl.store(y_ptr + row, tl.sum(total))


def run(x, y):
    kernel[(len(x),)](x, y, *x.shape, 0.5, B=64)
"""
_BLOCKS = {
    "a chain of loads": (
        "[B]",
        "at{n} = row * N + {n} * B + cols\nx{n} = tl.load(x_ptr + at{n}, cols < N, 0.0)\n"
        "y{n} = tl.exp(x{n} * scale - tl.max(total))\ntotal = total + y{n} / tl.sum(y{n})",
    ),
    "the same load again": ("[B]", "x{n} = tl.load(x_ptr + row * N + cols, cols < N, 0.0)\ntotal = total * x{n} + {n}"),
    "loops over a row": (
        "[B]",
        "for k{n} in range(0, N, B):\n    at{n} = k{n} + cols\n"
        "    x{n} = tl.load(x_ptr + row * N + at{n}, at{n} < N, 0.0)\n    total += x{n} * tl.load(y_ptr + {n})",
    ),
    "loops around products": (
        "[B, B]",
        "for k{n} in range(0, N, B):\n    at{n} = k{n} + cols\n"
        "    a{n} = tl.load(x_ptr + cols[:, None] * N + at{n}[None, :], at{n}[None, :] < N, 0.0)\n"
        "    s{n} = tl.dot(a{n}, tl.trans(a{n})) * scale\n    total += tl.exp(s{n} - tl.max(s{n}, 1)[:, None])",
    ),
}
_LINES = (100, 400, 1600)


def seconds(shape: str, block: str, lines: int) -> float:
    body = "\n".join(block.format(n=n) for n in range(lines // (block.count("\n") + 1)))
    source, began = _FILE.format(shape=shape, body=textwrap.indent(body, "    ")), time.process_time()
    for move in MOVES:
        move.why_not(source)
    return time.process_time() - began


if __name__ == "__main__":
    gc.set_threshold(20_000)  # As the command does.
    print(f"| kernel | {' | '.join(f'{lines} lines' for lines in _LINES)} |\n{'| --- ' * (1 + len(_LINES))}|")
    for name, (shape, block) in _BLOCKS.items():
        print(f"| {name} | {' | '.join(f'{seconds(shape, block, lines):.2f} s' for lines in _LINES)} |", flush=True)
