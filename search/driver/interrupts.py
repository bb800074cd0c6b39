"""Keeps a run ready to stop at Ctrl-C."""

import asyncio
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_background(function: Callable[[str], T], argument: str) -> T:
    """Unlike with `asyncio.to_thread`, Ctrl-C need not wait for it."""
    result: Future[T] = Future()

    def work() -> None:
        result.set_running_or_notify_cancel()
        try:
            result.set_result(function(argument))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(result)


def on_stop_signals(handler: Callable[[], object]) -> None:
    """Until the event loop closes."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, handler)
