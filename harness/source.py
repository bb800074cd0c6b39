"""Reading source files, and the limits on what the harness will take."""

import ast
import io
import os
import tokenize
import warnings

from harness.errors import UsageError
from harness.reply import unfenced
from harness.verdict import Status, Verdict

MAX_BYTES = 1 << 20
MAX_DEPTH = 200


def read_source(path: str | os.PathLike[str]) -> str:
    """A file's text, decoded as Python would, or the code in it if it is a chat reply."""
    try:
        with tokenize.open(os.fspath(path)) as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror}") from error
    except (SyntaxError, UnicodeError) as error:
        raise UsageError(f"cannot read {os.fspath(path)} as Python source; save it as UTF-8 ({error})") from error
    return code_in(text)


def code_in(text: str) -> str:
    """Without a chat reply's prose. Text past the size limit is left for `inspect_source` to refuse."""
    return text if len(text) > MAX_BYTES else unfenced(text)


def encoding_of(data: bytes) -> str:
    return tokenize.detect_encoding(io.BytesIO(data).readline)[0]


def inspect_source(source: str) -> Verdict | None:
    """The verdict on source that is past a limit or is not Python; None for any other."""
    too_deep = Verdict(Status.REJECTED, f"the source nests more than {MAX_DEPTH} levels deep; split the expression")
    if len(source) > MAX_BYTES or len(source.encode(errors="replace")) > MAX_BYTES:
        return Verdict(Status.REJECTED, f"the source is over the size limit of {MAX_BYTES:,} bytes")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            level: list[ast.AST] = [ast.parse(source.removeprefix("\ufeff"))]
    except (RecursionError, MemoryError):
        return too_deep
    except SyntaxError as error:
        if error.msg.startswith("too many"):
            return too_deep
        return Verdict(Status.COMPILE_ERROR, f"line {error.lineno or 1}: {type(error).__name__}: {error.msg}")
    except ValueError as error:
        return Verdict(Status.COMPILE_ERROR, f"the source is not valid text: {error!a}"[:200])
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return None
    return too_deep
