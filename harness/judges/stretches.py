"""Work that outlasts a request, and goes on in the next."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class Stretches(Generic[T]):
    """Like a generator, but `pause` may be called at any depth, such as from inside torch's compiler."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._may_go, self._has_stopped = threading.Semaphore(0), threading.Semaphore(0)
        self._outcome: Future[T] = Future()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def advance(self) -> T | None:
        """Let the work run. None if it has paused again."""
        self._may_go.release()
        self._has_stopped.acquire()
        return self._outcome.result() if self._outcome.done() else None

    def pause(self) -> None:
        self._has_stopped.release()
        self._may_go.acquire()

    def _run(self, work: Callable[[], T]) -> None:
        self._may_go.acquire()
        try:
            self._outcome.set_result(work())
        except BaseException as error:
            self._outcome.set_exception(error)
        self._has_stopped.release()
