"""The moves. A new one is a new file here, and one line in `MOVES`."""

from search.moves.knob import KNOB_MOVES
from search.moves.move import Move, NotApplicable
from search.moves.pin_config import PIN_CONFIG

MOVES: list[Move] = [
    *KNOB_MOVES,
    PIN_CONFIG,
]

__all__ = ["MOVES", "Move", "NotApplicable"]
