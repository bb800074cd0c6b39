"""JSON lines of rollouts in, and JSON lines of verdicts out, as they become known."""

import hashlib
import json
import queue
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from harness import UsageError, Verdict
from harness.disk.files import is_stream, lock, writing
from harness.errors import WorkerError
from search.grading.grader import AHEAD, Grader

MAX_LINE_BYTES = 16 << 20
BAD_LINE = "bad_line"
_START = b'{"id": '
_FIELDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("task", "problem", "source", "entry"), (str,)),
    "tolerance": (float, int),
    "waive": (list,),
}

Line = dict[str, Any]


def verdicts(grader: Grader, file: BinaryIO, defaults: Mapping[str, Any], done: Counter[str]) -> Iterator[Line]:
    """One for each line that is not `done`, in the order in which they finish. The file may be a pipe that waits."""
    finished: queue.SimpleQueue[tuple[Line, Future[Verdict]] | BaseException | int] = queue.SimpleQueue()
    room = threading.Semaphore(AHEAD)

    def read() -> None:
        count = 0
        try:
            for number, text in enumerate(_lines(file), 1):
                if text is not None and not text.strip(b"\xef\xbb\xbf \t\r\n"):
                    continue
                head, rollout = _parsed(number, text, defaults)
                if done[head["digest"]] > 0:
                    done[head["digest"]] -= 1
                    continue
                room.acquire()
                _submitted(grader, rollout).add_done_callback(lambda future, head=head: finished.put((head, future)))  # type: ignore[misc]
                count += 1
            finished.put(count)
        except BaseException as error:
            finished.put(error)

    threading.Thread(target=read, daemon=True).start()
    given, total = 0, None
    while given != total:
        if isinstance(item := finished.get(), BaseException):
            raise item
        if isinstance(item, int):
            total = item
            continue
        yield _line(*item)
        given += 1
        room.release()


@contextmanager
def resumed(path: Path) -> Iterator[tuple[BinaryIO, Counter[str]]]:
    """The file, ready to append to, and the digests of the lines that it answers."""
    with writing(path), open(path, "ab" if is_stream(path) else "a+b") as file:
        done: Counter[str] = Counter()
        if not is_stream(path):
            lock(file, f"another khone is writing to {path}; stop it, or choose another --out")
            done = _answered(file, path)
        yield file, done


def _answered(file: BinaryIO, path: Path) -> Counter[str]:
    done, end = Counter[str](), file.seek(0)
    for number, text in enumerate(file, 1):
        try:
            done.update([json.loads(text)["digest"]] if text.strip() else ())
        except (ValueError, KeyError, TypeError):
            # A kill leaves at most the start of one of khone's own lines.
            if text.endswith(b"\n") or not _START.startswith(text[: len(_START)]) or b'"source":' in text:
                raise UsageError(f"{path}, line {number} is no verdict of khone's; choose another --out") from None
            file.truncate(end)
            break
        end += len(text)
        if not text.endswith(b"\n"):
            file.write(b"\n")
            break
    return done


def _lines(file: BinaryIO) -> Iterator[bytes | None]:
    """None for one that is too long."""
    while text := file.readline(MAX_LINE_BYTES + 1):
        is_long = len(text) > MAX_LINE_BYTES
        yield None if is_long else text
        while is_long and text and not text.endswith(b"\n"):
            text = file.readline(MAX_LINE_BYTES)


def _parsed(number: int, text: bytes | None, defaults: Mapping[str, Any]) -> tuple[Line, Line | str]:
    """How its answer begins, and the arguments for `submit` or what is wrong with it."""
    head: Line = {"id": None, "line": number, "digest": hashlib.sha256((text or b"").strip()).hexdigest()[:16]}
    if text is None:
        return head, f"the line is over the limit of {MAX_LINE_BYTES:,} bytes"
    try:
        row = json.loads(text.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        return head, f"it is not JSON in UTF-8: {error}"
    if not isinstance(row, dict):
        return head, "it must be a JSON object"
    given = {name: row[name] for name in _FIELDS if row.get(name) is not None}
    rollout = {**defaults, **given, "id": row.get("id")}
    # The same rollout is the same however its line is spaced or ordered, and another under other options.
    head |= {"id": rollout["id"], "digest": hashlib.sha256(ascii(sorted(rollout.items())).encode()).hexdigest()[:16]}
    if wrong := [name for name, value in given.items() if type(value) not in _FIELDS[name]]:
        return head, f"{wrong[0]} must be a {_FIELDS[wrong[0]][0].__name__}"
    return head, rollout if "source" in given else "it has no source"


def _submitted(grader: Grader, rollout: Line | str) -> Future[Verdict]:
    failed: Future[Verdict] = Future()
    try:
        if isinstance(rollout, str):
            raise UsageError(rollout)
        return grader.submit(**rollout)
    except (ValueError, TypeError, OSError) as error:
        failed.set_exception(_BadLine(str(error)))
    return failed


class _BadLine(Exception):
    pass


def _line(head: Line, future: Future[Verdict]) -> Line:
    if isinstance(error := future.exception(), _BadLine):
        return head | {"status": BAD_LINE, "reason": str(error), "reward": None}
    # One rollout that breaks khone's own code must not end thousands.
    if isinstance(error, WorkerError) and str(error).startswith("khone failed"):
        return head | {"status": BAD_LINE, "reason": "khone could not judge it", "error": str(error), "reward": None}
    return head | future.result().to_dict()
