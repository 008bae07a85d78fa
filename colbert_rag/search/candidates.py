"""From all allowed windows to the few worth scoring in full: probe, gather, then rank by centroids."""

import math
from typing import NamedTuple

import numpy as np

from ..simd.lanes import LANES
from . import candidate_kernels as kernels
from .layout import Query
from .packed import PackedWindows, buffers
from .segment import MOST_WINDOWS

MOST_PICKS = 1_024
SAMPLE = 8_192


class Plan(NamedTuple):
    cells: int  # for each query vector
    centroids: int  # for each query vector
    gathered: int  # windows ranked by their centroids
    finalists: int  # windows scored in full

    @classmethod
    def choose(cls, k: int, effort: float, windows: int, allowed: int) -> "Plan":
        size = max(1.0, allowed / 8_000) ** 0.2
        # More hits, or a filter that hides the closest windows, reach down to weaker matches.
        depth = effort**0.5 * (max(k, 10) / 10 * windows / allowed) ** 0.35
        finalists = k + math.ceil(effort * (30 + 2 * k) * size)
        return cls(
            cells=min(math.ceil(8 * depth), MOST_PICKS),
            centroids=min(math.ceil(32 * depth), MOST_PICKS),
            gathered=8 * finalists,
            finalists=finalists,
        )


def shortlist(
    packed: PackedWindows, query: Query, allowed: np.ndarray | None, plan: Plan, k: int
) -> np.ndarray:
    """Rows in order, of at least `k` documents if that many are allowed."""
    probe = _probe(packed, query, plan)
    count = len(packed.keys)
    credits = buffers.get("credits", (count + MOST_WINDOWS,), np.int32)[:count]
    credits[:] = 0
    # Credits have 23 bits, and a gain up to 15.
    kernels.gather(probe, max(0, len(query.offsets).bit_length() - 8), packed.segment_table, credits)
    if allowed is not None:
        credits += 1
        credits *= allowed
    rows = _best_rows(credits, packed.keys, plan.gathered, 2 * k, least=int(allowed is not None))
    estimates = np.empty(len(rows), np.int32)
    kernels.estimate(probe, packed.segment_table, packed.window_table, rows, estimates)
    return rows[_best_rows(estimates, packed.keys[rows], plan.finalists, 2 * k, least=-(2**31))]


def _probe(packed: PackedWindows, query: Query, plan: Plan) -> kernels.Probe:
    book, vectors = packed.codebook, len(query.offsets)
    slots = len(book.cells.rows) + len(book)
    probe = kernels.Probe(
        table=buffers.get("table", (len(query.panels), slots, LANES), np.int16),
        slots=buffers.get("slots", (len(book),), np.int32),
        scored=buffers.get("scored", (slots,), np.int32),
        peaks=buffers.get("peaks", (MOST_PICKS * kernels.GROUPS_PER_PICK, LANES), np.int16),
        rows=packed.tile_rows(),
        picks=buffers.get("picks", (vectors, 2 * plan.centroids), np.int64),
        pick_counts=buffers.get("pick_counts", (vectors,), np.int64),
    )
    largest = book.reach[0] * query.reach[0] + book.reach[1] * query.reach[1]
    units = kernels.TABLE_LIMIT / max(1.5 * largest, 1e-30)
    kernels.probe_centroids(
        query, units, book.cells, book.centroids, book.cell_lists, plan.cells, plan.centroids, probe
    )
    return probe


def _best_rows(scores: np.ndarray, keys: np.ndarray, count: int, documents: int, least: int) -> np.ndarray:
    """Positions, in order, of the `count` highest scores from `least` up, and of the best `documents`."""
    rows = _highest(scores, count, least)
    chosen = keys[rows]
    if len(rows) == count and np.count_nonzero(chosen[1:] != chosen[:-1]) + 1 < documents:
        # A few long documents took every place.
        leaders = best_of_each(scores, keys)
        rows = np.union1d(rows, leaders[_highest(scores[leaders], documents, least)])
    return rows


def _highest(scores: np.ndarray, count: int, least: int) -> np.ndarray:
    """Ties go to the earlier position, so that every CPU picks the same rows."""
    rows = np.zeros(0, np.int64)
    stride = min(len(scores) // SAMPLE, count // 32)
    if stride > 1 and len(scores) > 4 * count:  # a sample gives a bar that spares sorting nearly everything
        sample, rank = scores[::stride], 3 * count // (2 * stride)
        rows = np.flatnonzero(scores >= max(least, np.partition(sample, -rank)[-rank]))
    if len(rows) < count:
        rows = np.flatnonzero(scores >= least)
    if len(rows) <= count:
        return rows
    values = scores[rows]
    bar = np.partition(values, -count)[-count]
    chosen = values > bar
    chosen[np.flatnonzero(values == bar)[: count - np.count_nonzero(chosen)]] = True
    return rows[chosen]


def best_of_each(scores: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The position of the first highest score in each run of equal keys."""
    is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
    if is_first.all():
        return np.arange(len(keys))
    run = is_first.cumsum() - 1
    leaders = np.flatnonzero(~(scores < np.maximum.reduceat(scores, np.flatnonzero(is_first))[run]))
    return leaders[np.concatenate([[True], run[leaders[1:]] != run[leaders[:-1]]])]
