"""Failures that are not a verdict on a candidate."""


class UsageError(ValueError):
    """Bad usage or input. The message names the cause and the way out."""


class DiskFull(OSError):
    """No room to write. Nothing was recorded for the work in hand."""


class WorkerError(RuntimeError):
    """A worker could not start, or khone's own code failed in it."""
