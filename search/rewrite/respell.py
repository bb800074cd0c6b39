"""How a rewrite asks for the same program in a form that it can edit."""

from collections.abc import Callable

from search.ir.kernel import Kernel


class Respell(Exception):
    """The move is tried again on what `prepare` makes of the kernel, such as one with its helpers written out."""

    def __init__(self, prepare: Callable[[Kernel], Kernel], otherwise: str) -> None:
        super().__init__(otherwise)
        self.prepare = prepare
