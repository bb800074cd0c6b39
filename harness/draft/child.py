"""Drafting patches torch, so a compile worker does it in a child process."""

import gc
import multiprocessing
import traceback
from collections.abc import Callable

from harness.draft.errors import NoDraft
from harness.values.draft import Draft
from harness.values.verdict import Refusal, Status, Verdict


def in_a_child(work: Callable[[], Draft]) -> Draft:
    def answer() -> None:
        gc.disable()  # It would take a tenth of the time, and free a tenth of the memory.
        try:
            writing.send(work())
        except Refusal as refusal:
            writing.send(refusal.verdict)
        except Exception as error:
            cause = str(error) if isinstance(error, NoDraft) else f"{type(error).__name__}: {error}".partition("\n")[0]
            writing.send(Refusal(Status.UNSUPPORTED, cause, traceback.format_exc()).verdict)

    reading, writing = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=answer)
    with reading:
        with writing:
            child.start()
        try:
            found: Draft | Verdict = reading.recv()
        except EOFError:
            found = Verdict(Status.UNSUPPORTED, "Inductor's process died")
    child.join()
    if isinstance(found, Verdict):
        raise Refusal(found.status, found.reason, found.error)
    return found
