"""Turns an exception from a candidate into a verdict that names the line of the user's file."""

import re
import traceback

import torch

from harness.candidate.no_gpu import NeedsGpu
from harness.hooks import internals
from harness.values.verdict import Refusal, Status


def is_out_of_memory(error: BaseException) -> bool:
    exhausted = isinstance(error, RuntimeError) and re.search(r"out of memory|can't allocate memory", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(exhausted)


def line_in(error: BaseException, filename: str) -> int | None:
    """The innermost line of this file on the way to the error."""
    lines = [
        line
        for cause in internals.causes(error)
        for frame, line in traceback.walk_tb(cause.__traceback__)
        if frame.f_code.co_filename == filename
    ]
    return lines[-1] if lines else getattr(error, "lineno", None)


def blame(error: BaseException, source: str, filename: str, doing: str) -> Refusal:
    status = internals.status_of(error) or _status(error)
    line = internals.kernel_line(error, source) or line_in(error, filename)
    message = internals.message_of(error).strip()
    if "CUDA" in message:
        message = message.splitlines()[0]
    if status is Status.UNSUPPORTED:
        message = f"this cannot be judged without a GPU: {message}"
    elif "illegal" in message or "misaligned" in message:
        # A fault on the GPU surfaces at some later call, so the line would mislead.
        message, line = f"{message}; check the masks, and use 64-bit offsets past 2**31 elements", None
    detail = "".join(traceback.format_exception(list(internals.causes(error))[-1], limit=-4, chain=False))
    reason = f"{f'line {line}: ' if line else ''}{message} (while {doing})"
    return Refusal(status, reason, detail.replace(filename, "kernel.py"), retire=is_out_of_memory(error))


def _status(error: BaseException) -> Status:
    if isinstance(error, NeedsGpu) or "Found no NVIDIA driver" in str(error):
        return Status.UNSUPPORTED
    if is_out_of_memory(error):
        return Status.OUT_OF_RESOURCES
    return Status.COMPILE_ERROR if isinstance(error, SyntaxError | ImportError) else Status.CRASH
