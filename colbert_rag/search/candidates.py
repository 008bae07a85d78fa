"""From all allowed windows to the few worth scoring in full, in stages that each cost more a window.

1. Probe: find each query vector's best centroids, through the cells that hold them.
2. Gather: credit the windows in those centroids' posting lists.
3. Estimate: MaxSim over centroids alone.
4. Refine: MaxSim over just the vectors whose centroids won a maximum, from their codes.
"""

import math
from typing import NamedTuple

import numpy as np

from ..simd.lanes import LANES
from . import candidate_kernels as kernels
from .layout import Query
from .packed import PackedWindows, buffers
from .segment import MOST_WINDOWS

MOST_PICKS = 1_024
HEADROOM = 1.5  # of the 16-bit table, over the scores that nearly all centroids stay under


class Plan(NamedTuple):
    cells: int  # for each query vector
    centroids: int  # for each query vector
    estimated: int  # windows
    refined: int
    finalists: int

    @classmethod
    def choose(cls, k: int, effort: float, windows: int, allowed: int) -> "Plan":
        size = max(1.0, allowed / 8_000) ** 0.2
        # More hits, or a filter that hides the closest windows, reach down to weaker matches.
        depth = effort**0.5 * (max(k, 10) / 10 * windows / allowed) ** 0.35
        finalists = k + math.ceil((effort * size) ** 0.5 * (12 + k))
        refined = finalists + math.ceil(effort * size * (50 + 3 * k))
        return cls(
            cells=min(math.ceil(16 * depth * (max(1.0, windows / 8_000) ** 0.2)), MOST_PICKS),
            centroids=min(math.ceil(24 * depth), MOST_PICKS),
            estimated=math.ceil(3 * size**0.5 * refined),
            refined=refined,
            finalists=finalists,
        )


def shortlist(
    packed: PackedWindows, query: Query, allowed: np.ndarray | None, plan: Plan, k: int
) -> tuple[np.ndarray, bool]:
    """Rows in order, of at least `k` documents if that many are allowed, and whether the list looks long enough."""
    probe, segments = _probe(packed, query, plan), packed.segment_table
    # Only where a few documents could take every place must the places be shared out.
    documents = k if packed.longest_document * k > plan.finalists else 0

    credits = buffers.get("credits", (len(packed.keys) + MOST_WINDOWS,), np.int32)[: len(packed.keys)]
    credits.fill(0)
    # Credits have 23 bits, and a gain up to 15.
    kernels.gather(probe, max(0, len(query.offsets).bit_length() - 8), segments, credits)
    if allowed is not None:
        credits += 1
        credits *= allowed
    rows = _leading(credits, packed.keys, plan.estimated, documents, least=int(allowed is not None))
    rows.sort()

    estimates, peaks = np.empty(len(rows), np.int32), np.empty((len(rows), query.terms.shape[1]), np.int16)
    kernels.estimate(probe, segments, packed.firsts[rows], packed.lengths[rows], peaks, estimates)
    by_estimate = _leading(estimates, packed.keys[rows], plan.refined, documents)
    kept = np.sort(by_estimate)

    rows = rows[kept]
    lengths, ends = packed.lengths[rows], np.empty(len(rows), np.int64)
    places = buffers.get("places", (int(lengths.sum()),), np.int64)
    kernels.list_contenders(probe, segments, packed.firsts[rows], lengths, peaks[kept], places, ends)
    best = _leading(packed.score_places(query, places[: ends[-1]], ends), packed.keys[rows], plan.finalists, documents)
    # If many of the best came from far down the estimates, more probably lie beyond them.
    from_far_down = np.count_nonzero(estimates[kept[best[:k]]] < estimates[by_estimate[len(kept) // 2]])
    return np.sort(rows[best]), bool(from_far_down <= k // 10)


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
    units = kernels.TABLE_LIMIT / max(HEADROOM * largest, 1e-30)
    kernels.probe_centroids(
        query, units, book.probed_cells, book.guides, book.cell_lists, plan.cells, plan.centroids, probe
    )
    return probe


def _leading(scores: np.ndarray, keys: np.ndarray, count: int, documents: int, least: int | None = None) -> np.ndarray:
    """Positions of the `count` highest scores, best first, then any that make it up to that many `documents`."""
    rows = _highest(scores, count, least)
    if documents and len(rows) == count and len(set(keys[rows].tolist())) < documents:
        leaders = best_of_each(scores, keys)
        more = leaders[_highest(scores[leaders], documents, least)]
        rows = np.concatenate([rows, np.setdiff1d(more, rows)])
    return rows


def _highest(scores: np.ndarray, count: int, least: int | None) -> np.ndarray:
    """Ties go to the earlier position, so that every CPU picks the same rows."""
    if least is None:
        return (-scores).argsort(kind="stable")[:count]
    # A sample gives a bar that spares sorting nearly everything.
    sample = scores[:: max(1, count // 64)]
    rank = min(len(sample), 5 * count * len(sample) // (4 * len(scores)) + 8)
    bar = max(np.partition(sample, -rank)[-rank], least)
    rows = np.flatnonzero(scores > bar)
    if len(rows) < count:
        rows = np.concatenate([rows, np.flatnonzero(scores == bar)[:count]])
    if len(rows) < count:
        rows = np.flatnonzero(scores >= least)
    return rows[(rows - (scores[rows].astype(np.int64) << 32)).argsort()[:count]]


def best_of_each(scores: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The position of the first highest score in each run of equal keys."""
    is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
    if is_first.all():
        return np.arange(len(keys))
    run = is_first.cumsum() - 1
    leaders = np.flatnonzero(~(scores < np.maximum.reduceat(scores, np.flatnonzero(is_first))[run]))
    return leaders[np.concatenate([[True], run[leaders[1:]] != run[leaders[:-1]]])]
