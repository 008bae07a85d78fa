"""Keeps a searcher in step with the catalog, reading only what has changed."""

import threading

import numpy as np

from ..search.packed import PackedWindows
from ..search.searcher import Searcher, rows_of
from ..storage.files import ArrayFolder
from ..storage.state import State
from ..storage.tables import Tables
from .stored import Keyed, MappedFiles, as_batch, from_pending


class Snapshots:
    def __init__(self, folder: ArrayFolder) -> None:
        self._files = MappedFiles(folder)
        self._lock = threading.Lock()
        self._last: tuple[State, Searcher, list[Keyed]] | None = None

    def searcher(self, tables: Tables) -> Searcher:
        with self._lock:
            self._files.require_whole(tables.state)
            if not self._last or self._last[0] is not tables.state:
                self._last = self._refreshed(tables)
            return self._last[1]

    def _refreshed(self, tables: Tables) -> tuple[State, Searcher, list[Keyed]]:
        state, dim = tables.state, tables.state.settings.dim or 1
        last = self._last if self._last and self._last[0].epoch == state.epoch else None
        codebook, segments = self._files.load(state)
        if last and list(last[0].files()) == list(state.files()):
            packed, live, seen = last[1].packed, last[1].live.copy(), last[0].generation
        else:
            packed = PackedWindows(codebook, segments, state.settings.bits) if codebook and segments else None
            live, seen = np.ones(len(packed.keys) if packed else 0, bool), -1
        if packed:
            live[rows_of(packed.keys, np.array(tables.dead_since(seen), np.int64))] = False

        waiting = set(tables.pending_keys())
        pending = [document for document in last[2] if document[0] in waiting] if last else []
        pending += [from_pending(row, dim) for row in tables.pending_after(pending[-1][0] if pending else 0)]
        return state, Searcher(packed, as_batch(pending, dim), live), pending
