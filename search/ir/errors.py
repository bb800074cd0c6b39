"""Why a move does not apply."""


class NotApplicable(Exception):
    """Raised by a move, with the reason in the user's terms."""
