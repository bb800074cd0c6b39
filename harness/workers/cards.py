"""Which cards there are, asked of the CUDA driver itself. That needs no torch and makes no context."""

import ctypes
import os
from collections.abc import Sequence

from harness.errors import UsageError
from harness.workers.environment import has_cuda_driver


def card_ids() -> list[str]:
    """The UUID of each visible card."""
    if not has_cuda_driver():
        return []
    cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    buffers = [ctypes.create_string_buffer(16) for _ in range(count.value)]
    return [buffer.raw.hex() for number, buffer in enumerate(buffers) if not cuda.cuDeviceGetUuid_v2(buffer, number)]


def chosen_cards(spec: str) -> tuple[int, ...]:
    """From `0,1` or `all`."""
    words = [word.strip() for word in spec.lower().split(",")]
    if words != ["all"] and not all(word.isascii() and word.isdigit() and len(word) < 5 for word in words):
        raise UsageError(f"--gpus takes card numbers such as 0,1, or all, not {spec!r}")
    if not (count := len(card_ids())):
        raise UsageError("--gpus needs a CUDA GPU, and none is visible; leave it out to use Triton's interpreter")
    chosen = tuple(range(count) if words == ["all"] else dict.fromkeys(map(int, words)))
    if max(chosen) >= count:
        raise UsageError(f"there is no GPU {max(chosen)}; the visible ones are 0 to {count - 1}")
    return chosen


def pin_cards(numbers: Sequence[int]) -> None:
    """Hide the other cards from this process, which has not touched CUDA yet."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [str(number) if visible is None else "".join(visible.split(",")[number:][:1]) for number in numbers]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)
