"""Reads stored files and rows as the search's own types."""

import mmap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..errors import CorruptError
from ..search.codebook import Codebook
from ..search.segment import Batch, Segment
from ..storage.files import ArrayFolder
from ..storage.state import ArrayFile, State
from ..storage.tables import PendingRow
from .entries import Tokens

T = TypeVar("T")
Keyed = tuple[int, Tokens]


class MappedFiles:
    """Keeps the files of the last state that it was asked about."""

    def __init__(self, folder: ArrayFolder) -> None:
        self._folder = folder
        self._open: dict[str, tuple[Any, mmap.mmap]] = {}

    def load(self, state: State) -> tuple[Codebook | None, list[Segment]]:
        dim, bits = state.settings.dim or 0, state.settings.bits
        codebook = state.codebook and self._get(state.codebook, lambda arrays: Codebook.from_arrays(arrays, dim))
        segments = [self._get(s.file, lambda arrays: Segment.from_arrays(arrays, dim, bits)) for s in state.segments]
        self._open = {file.name: self._open[file.name] for file in state.files()}
        return codebook, segments

    def require_whole(self, state: State) -> None:
        """Touching a mapped page that has been cut off would kill the process."""
        for file in state.files():
            if file.name in self._open and self._open[file.name][1].size() < file.size:
                raise self._folder.damaged(file, "it has been cut short")

    def _get(self, file: ArrayFile, read: Callable[[Mapping[str, np.ndarray]], T]) -> T:
        if file.name not in self._open:
            try:
                arrays, mapping = self._folder.map(file)
                self._open[file.name] = read(arrays), mapping
            except (ValueError, TypeError, KeyError) as error:
                raise self._folder.damaged(file, "its arrays do not fit together") from error
        return self._open[file.name][0]


def to_pending(key: int, tokens: Tokens) -> PendingRow:
    return PendingRow(key, tokens.lengths.tobytes(), tokens.ids.tobytes(), tokens.vectors.astype("<f4").tobytes())


def from_pending(row: PendingRow, dim: int) -> Keyed:
    lengths, ids = np.frombuffer(row.lengths, "<i4"), np.frombuffer(row.token_ids, "<i4")
    if not (len(lengths) and lengths.min() > 0 and lengths.sum() == len(ids) == len(row.vectors) / (4 * dim)):
        raise CorruptError("A stored document's vectors do not fit its windows.")
    return row.key, Tokens(np.frombuffer(row.vectors, "<f4").reshape(-1, dim), ids, lengths)


def as_batch(documents: Sequence[Keyed], dim: int) -> Batch:
    parts = [tokens for _, tokens in documents]
    vectors = np.empty((sum(len(tokens.ids) for tokens in parts), dim), np.float32)
    np.concatenate([vectors[:0], *(tokens.vectors for tokens in parts)], out=vectors)
    none = np.zeros(0, np.int32)
    return Batch(
        keys=np.repeat(np.array([key for key, _ in documents], np.int64), [len(tokens.lengths) for tokens in parts]),
        lengths=np.concatenate([none, *(tokens.lengths for tokens in parts)]),
        vectors=vectors,
        token_ids=np.concatenate([none, *(tokens.ids for tokens in parts)]),
    )
