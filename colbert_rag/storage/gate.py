"""Stops a process's overlapping readers from keeping another process's writer out for ever.

SQLite holds one read lock for a whole process, and a new reader joins it without looking for a waiting
writer. So while a writer is at work, new readers now and then let the present ones finish first.
"""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

PATIENCE = 0.05  # seconds of unbroken reading


class Gate:
    def __init__(self, catalog: Path) -> None:
        self._journal = catalog.with_name(f"{catalog.name}-journal")  # exists while someone is writing
        self._emptied = threading.Condition()
        self._readers, self._since = 0, 0.0

    @contextlib.contextmanager
    def reading(self, timeout: float) -> Iterator[None]:
        with self._emptied:
            if self._readers and time.monotonic() - self._since > PATIENCE and self._journal.exists():
                self._emptied.wait(timeout)
            if not self._readers:
                self._since = time.monotonic()
            self._readers += 1
        try:
            yield
        finally:
            with self._emptied:
                self._readers -= 1
                if not self._readers:
                    self._emptied.notify_all()


_gates: weakref.WeakValueDictionary[tuple[int, Path], Gate] = weakref.WeakValueDictionary()


def gate_for(catalog: Path) -> Gate:
    """The same for all of this process's handles on a catalog."""
    return _gates.setdefault((os.getpid(), catalog), Gate(catalog))
