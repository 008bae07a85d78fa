"""Where an index's data lives: a live folder, a saved one that must not change, or a temporary one."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..storage.catalog import Catalog
from ..storage.columns import Columns
from .snapshots import Snapshots


class Home(NamedTuple):
    """A catalog, and what is cached about it."""

    catalog: Catalog
    snapshots: Snapshots
    columns: Columns

    @classmethod
    def of(cls, catalog: Catalog) -> "Home":
        return cls(catalog, Snapshots(catalog.arrays), Columns())


class Store:
    def __init__(self, catalog: Catalog, borrowed: bool = False) -> None:
        """A borrowed folder is read in place, and copied before the first write."""
        self.home, self._borrowed = Home.of(catalog), borrowed
        self._copying = threading.Lock()

    def writable(self) -> Home:
        with self._copying:
            if self._borrowed:
                private = TemporaryCatalog(self.home.catalog.timeout)
                private.replace_with(self.home.catalog)
                self.home, self._borrowed = Home.of(private), False
            return self.home

    def call(self, method: Callable[..., Any], *arguments: Any, writes: bool = False) -> Any:
        """A method of Tables, in a transaction of its own."""
        with self.writable().catalog.write() if writes else self.home.catalog.read() as tables:
            return method(tables, *arguments)

    def close(self) -> None:
        self.home.catalog.close()
        self.home = Home.of(self.home.catalog)  # lets go of the mapped files


class TemporaryCatalog(Catalog):
    def __init__(self, timeout: float) -> None:
        super().__init__(Path(tempfile.mkdtemp(prefix="colbert-rag-")).resolve(), timeout, durable=False)
        self._remove = weakref.finalize(self, _remove_folder, self.folder, os.getpid())

    def close(self) -> None:
        super().close()
        self._remove()


def _remove_folder(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # not when a forked child exits
        shutil.rmtree(folder, ignore_errors=True)
