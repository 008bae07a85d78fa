"""All of an index's segments as one numbered run of windows, and the kernels' view of them."""

from collections.abc import Sequence

import numpy as np

from ..simd.memory import Buffers
from ..simd.tile import ROWS
from . import score_kernels
from .codebook import Codebook
from .layout import LENGTH, Query, code_width
from .segment import Segment

buffers = Buffers()


class PackedWindows:
    def __init__(self, codebook: Codebook, segments: Sequence[Segment], bits: int) -> None:
        self.codebook, self.segments, self.bits = codebook, list(segments), bits
        self.dim = len(codebook.basis.mean)
        self.keys = np.concatenate([segment.keys for segment in segments])
        self.segment_table = np.empty((len(segments), 8), np.int64)
        self.window_table = np.empty((len(self.keys), 3), np.int32)
        first = 0
        for number, segment in enumerate(segments):
            counts = len(segment.posting_starts) - 1, len(segment.postings), first
            self.segment_table[number] = [*(array.ctypes.data for array in segment[2:]), *counts]
            lengths = segment.lengths
            columns = np.full(len(lengths), number), lengths.cumsum() - lengths, lengths
            self.window_table[first : first + len(lengths)] = np.stack(columns, 1)
            first += len(lengths)
        self.lengths = self.window_table[:, LENGTH]
        self.mean_length = float(self.lengths.mean())
        width = code_width(self.dim, bits)
        self._stored = codebook.centroids.rows, width, bits, self.segment_table, self.window_table

    def score(self, query: Query, rows: np.ndarray) -> np.ndarray:
        scores = np.empty(len(rows))
        best = buffers.get("best", query.terms.shape[1:], np.float32)
        score_kernels.score_packed(query, *self._stored, rows, self.tile_rows(), best, scores)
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
        parts = np.empty((self.lengths[rows].sum(), self.dim + 1), np.float32)
        score_kernels.unpack(*self._stored, rows, self.tile_rows(), parts)
        return parts[:, :-1], parts[:, -1]
