"""Optuna's journal file, written in batches.

Optuna's own backend takes a lock file and syncs for each of a trial's dozen entries, and a lock left by a killed run
stalls the next. The run folder's lock already admits one writer, so this backend needs neither.
"""

import json
import os
from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from search.record.files import writing


class Journal(BaseJournalBackend):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unread: list[dict[str, Any]] = []
        self._first_unread = 0
        self._unwritten: list[str] = []
        with writing(path), open(path, "a+b") as file:
            file.seek(0)
            sound = 0
            for line in file:
                if not (line.endswith(b"\n") and self._parse(line)):
                    break
                sound += len(line)
            # Anything appended after a torn line would be unreadable. The trace has what is cut here.
            file.truncate(sound)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        del self._unread[: log_number_from - self._first_unread]
        self._first_unread = log_number_from
        return list(self._unread)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._unread += logs
        self._unwritten += [json.dumps(log, separators=(",", ":")) + "\n" for log in logs]

    def flush(self) -> None:
        if not self._unwritten:
            return
        with writing(self._path), open(self._path, "ab", buffering=0) as file:
            size, data = file.tell(), memoryview("".join(self._unwritten).encode())
            try:
                while data:
                    data = data[os.write(file.fileno(), data) :]
            except OSError:
                file.truncate(size)
                raise
        self._unwritten.clear()

    def _parse(self, line: bytes) -> bool:
        try:
            self._unread.append(json.loads(line))
        except ValueError:
            return False
        return True
