"""Ranks the documents of one unchanging state of an index."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..devices import default_device
from ..simd.memory import read_only
from ..simd.tile import pack_columns
from ..threads import parallel_map, slices
from .candidates import Plan, shortlist
from .codebook import runs
from .layout import Query
from .packed import PackedWindows
from .score_kernels import score_floats
from .segment import Batch

DIRECT_VECTORS = 24_000  # scoring this many costs no more than choosing among them, in a small index
DEVICE_VECTORS = 64_000  # a job with fewer to score is done before a GPU has received it
ESCALATION = 3  # times the effort, for a query whose first shortlist looks too short
SHORT_DOCUMENT = 16  # windows; a hit of no more has all of them scored


class Ranked(NamedTuple):
    """Documents, best first, each with the number of its best window."""

    keys: list[int]
    windows: list[int]
    scores: list[float]


class Scorer(Protocol):
    """The step that a GPU can take over."""

    batch: int

    def score(self, queries: Sequence[Query], rows: Sequence[np.ndarray]) -> list[np.ndarray]: ...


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
        self._on_devices: dict[str, Scorer] = {}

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

    def search(
        self,
        queries: Sequence[np.ndarray],
        k: int,
        scope: np.ndarray | None,
        exact: bool,
        effort: float = 1,
        device: str | None = "cpu",
    ) -> list[Ranked]:
        packed, boundary = self.packed, self._packed_rows
        pending = np.arange(len(self.pending.keys)) if scope is None else np.flatnonzero(scope[boundary:])
        allowed = self.live if scope is None else scope[:boundary]
        count = self._live_count if scope is None else int(np.count_nonzero(allowed))
        if not (packed and count):
            return parallel_map(lambda vectors: self._ranked(vectors, pending[:0], np.zeros(0), pending, k), queries)

        plan = Plan.choose(k, effort * packed.codebook.roughness, len(allowed), count)
        affordable = DIRECT_VECTORS * max(1.0, len(allowed) / 8_000) ** 0.5 / packed.mean_length
        everything = np.flatnonzero(allowed) if exact or count <= 2 * plan.finalists + affordable else None
        scorer = self._scorer(packed, len(queries) * (plan.finalists if everything is None else count), device)
        mask = None if count == len(allowed) else allowed

        def finalists(query: Query) -> np.ndarray:
            rows, is_settled = shortlist(packed, query, mask, plan, k)
            if is_settled or effort < 1:  # less asks for speed
                return rows
            wider = Plan.choose(k, ESCALATION * effort * packed.codebook.roughness, len(allowed), count)
            return shortlist(packed, query, mask, wider, k)[0]

        def rank(span: slice) -> list[Ranked]:
            group = [Query.quantise(vectors, packed.codebook.basis) for vectors in queries[span]]
            rows = parallel_map(finalists, group) if everything is None else [everything] * len(group)
            scores = scorer.score(group, rows)
            if everything is None and self._has_long_documents:
                rows, scores = self._with_other_windows(scorer, group, rows, scores, k)
            return [self._ranked(*found, pending, k) for found in zip(queries[span], rows, scores, strict=True)]

        return [ranked for group in parallel_map(rank, slices(len(queries), scorer.batch)) for ranked in group]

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

    def _scorer(self, packed: PackedWindows, windows: int, device: str | None) -> Scorer:
        device = "cpu" if windows * packed.mean_length < DEVICE_VECTORS else device or default_device()
        if device == "cpu":
            return packed
        if device not in self._on_devices:
            from .device import DeviceScorer  # late, since it imports torch

            self._on_devices[device] = DeviceScorer(packed, device)
        return self._on_devices[device]

    def _with_other_windows(
        self, scorer: Scorer, queries: list[Query], rows: list[np.ndarray], scores: list[np.ndarray], k: int
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """A hit's best window may not have been a finalist."""
        others = []
        for own, own_scores in zip(rows, scores, strict=True):
            keys = list(self._best_documents(own, own_scores, k))
            bounds = self._keys.searchsorted([keys, [key + 1 for key in keys]]).T.tolist()
            siblings = {row for first, end in bounds if end - first <= SHORT_DOCUMENT for row in range(first, end)}
            others.append(np.array(sorted(siblings.difference(own.tolist())), np.int64))
        more = scorer.score(queries, others)
        return [*map(np.append, rows, others)], [*map(np.append, scores, more)]

    def _ranked(self, vectors: np.ndarray, rows: np.ndarray, scores: np.ndarray, pending: np.ndarray, k: int) -> Ranked:
        """The best documents among scored rows and pending ones."""
        if len(pending):
            exact = maxsim(vectors, self.pending.vectors, self._pending_firsts[pending], self.pending.lengths[pending])
            rows, scores = np.concatenate([rows, pending + self._packed_rows]), np.concatenate([scores, exact])
        leaders = self._best_documents(rows, scores, k)
        keys, best = list(leaders), list(leaders.values())
        return Ranked(keys, (rows[best] - self._keys.searchsorted(keys)).tolist(), scores[best].tolist())

    def _best_documents(self, rows: np.ndarray, scores: np.ndarray, k: int) -> dict[int, int]:
        """Their keys, best first, and the position of each one's best row."""
        order, leaders = np.lexsort((rows, -scores)), dict[int, int]()
        for span in slices(len(order), 4 * k + 256):
            for key, position in zip(self._keys[rows[order[span]]].tolist(), order[span].tolist(), strict=True):
                leaders.setdefault(key, position)
                if len(leaders) == k:
                    return leaders
        return leaders
