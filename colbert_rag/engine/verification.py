"""Reads a whole index, and names every damaged file."""

import numpy as np

from ..errors import CorruptError
from ..storage.catalog import Catalog
from ..storage.tables import Tables
from .stored import MappedFiles


def verify(catalog: Catalog) -> None:
    problems = []
    catalog.reconnect()  # an open connection would answer from its cache, not from the disk
    with catalog.read() as tables:
        for file in tables.state.files():
            try:
                catalog.arrays.check(file)
            except CorruptError as error:
                problems.append(str(error))
        try:
            catalog.check(tables)
            if not problems and not _vectors_match_documents(catalog, tables):
                raise catalog.damaged("its documents are not those whose vectors are stored")
        except CorruptError as error:
            problems.append(str(error))
    if problems:
        raise CorruptError("\n".join(problems))


def _vectors_match_documents(catalog: Catalog, tables: Tables) -> bool:
    _, segments = MappedFiles(catalog.arrays).load(tables.state)
    stored = np.concatenate([*(segment.keys for segment in segments), np.array(tables.pending_keys(), np.int64)])
    keys = tables.keys()
    return len(keys) == tables.state.documents and np.setdiff1d(stored, tables.dead_since(-1)).tolist() == keys
