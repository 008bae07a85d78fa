"""All of an index's segments as one numbered run of windows, and the kernels' view of them."""

from collections.abc import Sequence

import numpy as np

from ..simd.memory import Buffers
from ..simd.tile import ROWS
from . import score_kernels
from .codebook import Codebook, runs
from .layout import PLACE_BITS, Query, code_width
from .segment import Segment

buffers = Buffers()


class PackedWindows:
    def __init__(self, codebook: Codebook, segments: Sequence[Segment], bits: int) -> None:
        self.codebook, self.segments, self.bits = codebook, list(segments), bits
        self.dim = len(codebook.basis.mean)
        self.keys = np.concatenate([segment.keys for segment in segments])
        self.lengths = np.concatenate([segment.lengths for segment in segments])
        self.mean_length = float(self.lengths.mean())
        self.longest_document = int(np.diff(np.flatnonzero(np.diff(self.keys, prepend=-1, append=-1))).max())
        self.firsts = self.lengths.cumsum() - self.lengths  # the place of each window's first vector
        self.segment_table = np.empty((len(segments), 8), np.int64)
        start = 0
        for number, segment in enumerate(segments):
            counts = len(segment.posting_starts) - 1, len(segment.postings), start
            self.segment_table[number] = [*(array.ctypes.data for array in segment[2:]), *counts]
            self.firsts[start : start + len(segment.keys)] += (number << PLACE_BITS) - self.firsts[start]
            start += len(segment.keys)
        self._stored = codebook.centroids.rows, code_width(self.dim, bits), bits, self.segment_table

    def score(self, query: Query, rows: np.ndarray) -> np.ndarray:
        lengths = self.lengths[rows]
        return self.score_places(query, runs(self.firsts[rows], lengths), lengths.cumsum())

    def score_places(self, query: Query, places: np.ndarray, ends: np.ndarray) -> np.ndarray:
        scores = np.empty(len(ends))
        best = buffers.get("best", query.terms.shape[1:], np.float32)
        score_kernels.score_packed(query, *self._stored, places, ends, self.tile_rows(), best, scores)
        return scores + query.offsets.sum()

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """The windows' vectors as floats, one after another."""
        mean, axis = self.codebook.basis
        across, heights = self._unpack(rows)
        return across + (heights - across @ axis)[:, None] * axis + mean

    def similarities(self, query: Query, row: int) -> np.ndarray:
        """(query vectors, window's vectors): the very products that `score` takes its maxima from."""
        across, heights = self._unpack(np.array([row]))
        matrix, tilts = query.restore(self.dim)
        return matrix @ across.T + np.outer(tilts, heights) + query.offsets[:, None]

    def tile_rows(self) -> np.ndarray:
        return buffers.get("rows", (ROWS + 1, self.codebook.centroids.rows.shape[1]), np.uint8)

    def _unpack(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = runs(self.firsts[rows], self.lengths[rows])
        parts = np.empty((len(places), self.dim + 1), np.float32)
        score_kernels.unpack(*self._stored, places, self.tile_rows(), parts)
        return parts[:, :-1], parts[:, -1]
