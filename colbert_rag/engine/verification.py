"""Reads a whole index, and names every damaged file."""

import contextlib
from collections.abc import Iterator

import numpy as np

from ..errors import CorruptError
from ..storage.catalog import Catalog
from ..storage.tables import Tables
from .stored import MappedFiles


def verify(catalog: Catalog) -> None:
    problems: list[str] = []

    @contextlib.contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except CorruptError as error:
            problems.append(str(error))

    catalog.reconnect()  # an open connection would answer from its cache, not from the disk
    with contextlib.ExitStack() as opened:
        streams, agree = [], True
        with catalog.read() as tables:
            for file in tables.state.files():
                with noted():
                    streams.append((file, opened.enter_context(catalog.arrays.open(file))))
            with noted():
                catalog.check(tables)
                agree = bool(problems) or _vectors_match_documents(catalog, tables)
        for file, stream in streams:  # outside the transaction, so that writers need not wait
            with noted():
                catalog.arrays.check(file, stream)
    if problems:
        raise CorruptError("\n".join(problems))
    if not agree:
        raise catalog.damaged("its documents are not those whose vectors are stored")


def _vectors_match_documents(catalog: Catalog, tables: Tables) -> bool:
    _, segments = MappedFiles(catalog.arrays).load(tables.state)
    stored = np.concatenate([*(segment.keys for segment in segments), np.array(tables.pending_keys(), np.int64)])
    keys = tables.keys()
    return len(keys) == tables.state.documents and np.setdiff1d(stored, tables.dead_since(-1)).tolist() == keys
