"""Logs the ATen operators that a reference runs."""

from collections.abc import Callable
from typing import Any

from harness.candidate.watch import Watch


class Operators(Watch):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def run(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.names.append(name)
        return func(*args, **kwargs)
