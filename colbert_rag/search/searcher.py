"""Ranks the documents of one unchanging state of an index."""

from typing import NamedTuple

import numpy as np

from ..simd.memory import read_only
from ..simd.tile import pack_columns
from ..threads import parallel_map, slices
from .candidates import Plan, best_of_each, shortlist
from .codebook import runs
from .layout import Query
from .packed import PackedWindows
from .score_kernels import score_floats
from .segment import Batch

DIRECT_VECTORS = 24_000  # scoring this many costs no more than choosing among them, in a small index
VECTORS_PER_TASK = 24_000  # fewer are scored before another thread has woken
ESCALATION = 3  # times the effort, for a query whose first shortlist looks too short
SHORT_DOCUMENT = 16  # windows; a hit of no more has all of them scored


class Ranked(NamedTuple):
    """Documents, best first, each with the number of its best window."""

    keys: list[int]
    windows: list[int]
    scores: list[float]


def maxsim(query: np.ndarray, vectors: np.ndarray, firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The exact score of each run of float vectors."""
    scores = np.empty(len(firsts))
    score_floats(pack_columns(query), read_only(vectors), firsts.astype(np.int64), lengths.astype(np.int64), scores)
    return scores


def rows_of(row_keys: np.ndarray, keys: np.ndarray, most: int | None = None) -> np.ndarray:
    """The rows of those documents, leaving out any of more than `most` windows."""
    firsts = row_keys.searchsorted(keys)
    counts = row_keys.searchsorted(keys, "right") - firsts
    return runs(firsts, counts if most is None else counts * (counts <= most))


class Searcher:
    """Rows number the packed windows and then the pending ones, so their documents' keys never fall."""

    def __init__(self, packed: PackedWindows | None, pending: Batch, live: np.ndarray) -> None:
        self.packed, self.pending, self.live = packed, pending, live
        self._packed_rows = len(packed.keys) if packed else 0
        self._keys = np.concatenate([packed.keys, pending.keys]) if packed else pending.keys
        self._pending_firsts = pending.lengths.cumsum() - pending.lengths
        self._live_count = int(np.count_nonzero(live))
        self._has_long_documents = bool((self._keys[1:] == self._keys[:-1]).any())

    def scope(self, keys: np.ndarray | None) -> np.ndarray | None:
        """Which rows belong to live documents among `keys`, which are in order."""
        if keys is None:
            return None
        if len(keys) < len(self._keys) // 32:
            mask = np.zeros(len(self._keys), bool)
            mask[rows_of(self._keys, keys)] = True
        else:
            mask = np.isin(self._keys, keys)
        mask[: self._packed_rows] &= self.live
        return mask

    def search(self, vectors: np.ndarray, k: int, scope: np.ndarray | None, exact: bool, effort: float) -> Ranked:
        boundary = self._packed_rows
        rows = np.arange(len(self.pending.keys)) if scope is None else np.flatnonzero(scope[boundary:])
        scores = np.zeros(0)
        if len(rows):
            scores = maxsim(vectors, self.pending.vectors, self._pending_firsts[rows], self.pending.lengths[rows])
        if self.packed:
            allowed = self.live if scope is None else scope[:boundary]
            count = self._live_count if scope is None else int(np.count_nonzero(allowed))
            packed_rows, packed_scores = self._search_packed(self.packed, vectors, k, allowed, count, exact, effort)
            rows, scores = (
                np.concatenate([packed_rows, rows + boundary]),
                np.concatenate([packed_scores, scores]),
            )
        best = self._best_documents(rows, scores, k)
        keys = self._keys[rows[best]]
        return Ranked(keys.tolist(), (rows[best] - self._keys.searchsorted(keys)).tolist(), scores[best].tolist())

    def windows(self, key: int) -> list[np.ndarray]:
        """A document's vectors as they are stored, window by window."""
        rows = rows_of(self._keys, np.array([key]))
        if self.packed and rows[0] < self._packed_rows:
            return np.split(self.packed.vectors(rows), self.packed.lengths[rows].cumsum()[:-1])
        rows -= self._packed_rows
        spans = zip(self._pending_firsts[rows], self.pending.lengths[rows], strict=True)
        return [self.pending.vectors[first : first + length].copy() for first, length in spans]

    def similarities(self, vectors: np.ndarray, key: int, window: int) -> np.ndarray:
        row = int(self._keys.searchsorted(key)) + window
        if self.packed and row < self._packed_rows:
            return self.packed.similarities(Query.quantise(vectors, self.packed.codebook.basis), row)
        return vectors @ self.windows(key)[window].T

    def _search_packed(
        self,
        packed: PackedWindows,
        vectors: np.ndarray,
        k: int,
        allowed: np.ndarray,
        count: int,
        exact: bool,
        effort: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        if not count:
            return np.zeros(0, np.int64), np.zeros(0)
        query = Query.quantise(vectors, packed.codebook.basis)
        may_escalate = effort >= 1  # less asks for speed
        effort *= packed.codebook.roughness
        plan = Plan.choose(k, effort, len(allowed), count)
        affordable = DIRECT_VECTORS * max(1.0, len(allowed) / 8_000) ** 0.5 / packed.mean_length
        if exact or count <= 2 * plan.finalists + affordable:
            rows = np.flatnonzero(allowed)
            share = VECTORS_PER_TASK / packed.mean_length
            parts = parallel_map(lambda span: packed.score(query, rows[span]), slices(len(rows), int(share) + 1))
            return rows, np.concatenate(parts)
        mask = None if count == len(allowed) else allowed
        rows, is_settled = shortlist(packed, query, mask, plan, k)
        if may_escalate and not is_settled:
            rows, _ = shortlist(packed, query, mask, Plan.choose(k, ESCALATION * effort, len(allowed), count), k)
        scores = packed.score(query, rows)
        if self._has_long_documents:
            hits = self._keys[rows[self._best_documents(rows, scores, k)]]
            others = rows_of(self._keys, hits, SHORT_DOCUMENT)
            others = others[rows.take(rows.searchsorted(others), mode="clip") != others]
            rows, scores = (
                np.concatenate([rows, others]),
                np.concatenate([scores, packed.score(query, others)]),
            )
            order = rows.argsort()
            rows, scores = rows[order], scores[order]
        return rows, scores

    def _best_documents(self, rows: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
        if not (self._has_long_documents and len(rows)):
            return (-scores).argsort(kind="stable")[:k]
        leaders = best_of_each(scores, self._keys[rows])
        return leaders[(-scores[leaders]).argsort(kind="stable")[:k]]
