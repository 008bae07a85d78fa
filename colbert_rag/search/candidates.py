"""From all allowed windows to the few worth scoring in full, in stages that each cost more a window.

1. Probe: find each query vector's best centroids, through the cells that hold them.
2. Gather: credit the windows in those centroids' posting lists.
3. Estimate: MaxSim over centroids alone.
4. Refine: MaxSim over just the vectors whose centroids won a maximum, from their codes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..simd.lanes import LANES
from ..simd.memory import at
from ..simd.target import kernel
from .candidate_kernels import GROUPS_PER_PICK, TABLE_LIMIT, Probe, estimate, gather, list_contenders, probe_centroids
from .layout import Query, Windows
from .packed import PackedWindows, buffers
from .score_kernels import score_places
from .segment import MOST_WINDOWS
from .selection_kernels import Choice, as_ordered, highest, leading, nth_highest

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
        crowding, rivals = _crowding(windows), _crowding(allowed)
        # More hits, or a filter that hides the closest windows, reach down to weaker matches.
        depth = effort**0.5 * (max(k, 10) / 10 * windows / allowed) ** 0.35
        finalists = k + math.ceil(min(effort**0.5 * rivals**0.9 * (12 + k), allowed))
        refined = finalists + math.ceil(min(effort * rivals**1.3 * (50 + 3 * k), allowed))
        return cls(
            cells=min(math.ceil(16 * depth * crowding**0.4), MOST_PICKS),
            centroids=min(math.ceil(24 * depth * crowding), MOST_PICKS),
            estimated=math.ceil(3 * rivals**0.2 * refined),
            refined=refined,
            finalists=finalists,
        )


def _crowding(windows: int) -> float:
    """More data brings more close rivals to a hit, though ever more slowly: 2.6 at 80,000 and 3.5 at 800,000."""
    return 1 + 1.6 * math.log2(1 + math.log10(max(1.0, windows / 8_000)))


class Work(NamedTuple):
    """The windows still in the running, and room for each stage."""

    rows: np.ndarray
    keys: np.ndarray
    estimates: np.ndarray
    peaks: np.ndarray  # int16 (windows, lanes): the maxima behind the estimates
    scores: np.ndarray  # int32: credits, and later refined scores in their order
    places: np.ndarray
    ends: np.ndarray
    refined: np.ndarray
    best: np.ndarray


def shortlist(
    packed: PackedWindows, query: Query, allowed: np.ndarray | None, plan: Plan, k: int
) -> tuple[np.ndarray, bool]:
    """Rows in order, of at least `k` documents if that many are allowed, and whether the list looks long enough."""
    windows, lanes = len(packed.keys), query.terms.shape[1]
    # Only where a few documents could take every place must the places be shared out.
    documents = k if packed.longest_document * k > plan.finalists else 0
    most, room = plan.estimated + documents, 2 * (plan.estimated + documents + LANES)
    work = Work(
        buffers.get("shortlist", (most,), np.int64),
        buffers.get("shortlist keys", (most,), np.int64),
        buffers.get("estimates", (room,), np.int32),
        buffers.get("window peaks", (most, lanes), np.int16),
        buffers.get("credits", (windows + MOST_WINDOWS,), np.int32),
        packed.room_for_places(plan.refined + documents),
        buffers.get("ends", (most,), np.int64),
        buffers.get("refined", (most,), np.float64),
        buffers.get("best", (lanes,), np.float32),
    )
    values, positions = buffers.get("choice", (2, room), np.int32)
    choice = Choice(values, positions, buffers.get("leaders", (windows,), np.uint8))
    mask = choice.leaders[:0] if allowed is None else allowed.view(np.uint8)
    count, from_far_down = _narrow(
        probing(packed, query, plan), packed.stored, packed.windows, mask, plan, k, documents, work, choice
    )
    # If many of the best came from far down the estimates, more probably lie beyond them.
    return work.rows[:count].copy(), from_far_down <= k // 10


def probing(packed: PackedWindows, query: Query, plan: Plan) -> tuple[Any, ...]:
    """The arguments of `probe_centroids`."""
    book, vectors = packed.codebook, len(query.offsets)
    slots = len(book.cells.rows) + len(book)
    probe = Probe(
        table=buffers.get("table", (len(query.panels), slots, LANES), np.int16),
        slots=buffers.get("slots", (len(book),), np.int32),
        scored=buffers.get("scored", (slots,), np.int32),
        peaks=buffers.get("peaks", (MOST_PICKS * GROUPS_PER_PICK, LANES), np.int16),
        rows=packed.tile_rows(),
        picks=buffers.get("picks", (vectors, 2 * plan.centroids), np.int64),
        pick_counts=buffers.get("pick_counts", (vectors,), np.int64),
    )
    largest = book.reach[0] * query.reach[0] + book.reach[1] * query.reach[1]
    units = TABLE_LIMIT / max(HEADROOM * largest, 1e-30)
    return query, units, book.probed_cells, book.guides, book.cell_lists, plan.cells, plan.centroids, probe


@kernel
def _narrow(
    to_probe: Any,
    stored: Any,
    windows: Windows,
    allowed: Any,
    plan: Plan,
    k: int,
    documents: int,
    work: Work,
    choice: Choice,
) -> tuple[int, int]:
    """All four stages in one call, so that threads seldom wait for the interpreter."""
    query, probe, segments, chosen = to_probe[0], to_probe[-1], stored[-1], at(choice.positions, 0)
    rows, keys, estimates, scores = at(work.rows, 0), at(work.keys, 0), at(work.estimates, 0), at(work.scores, 0)
    all_keys, mask, unmasked = at(windows.keys, 0), at(allowed, 0), np.int64(0)
    probe_centroids(*to_probe)

    gather(probe, segments, len(windows.keys), scores)
    count = leading(scores, all_keys, len(windows.keys), mask, len(allowed), plan.estimated, documents, choice)
    for i in range(count):
        rows[i], keys[i] = chosen[i], all_keys[chosen[i]]

    estimate(probe, segments, windows, rows, count, work.peaks, estimates)
    count, listed = leading(estimates, keys, count, mask, unmasked, plan.refined, documents, choice), 0
    for i in range(count):
        rows[i], keys[i], estimates[i] = rows[chosen[i]], keys[chosen[i]], estimates[chosen[i]]
        first, length = at(windows.firsts, rows[i])[0], at(windows.lengths, rows[i])[0]
        peaks = at(work.peaks, chosen[i] * work.peaks.shape[1])
        listed = at(work.ends, i)[0] = listed + list_contenders(
            probe, segments, first, length, peaks, at(work.places, listed)
        )

    score_places(query, stored, work.places, work.ends, probe.rows, work.best, work.refined[:count])
    for i in range(count):
        scores[i] = as_ordered(at(work.refined, i)[0])
    middle, from_far_down = nth_highest(estimates, count, count // 2 + 1), 0
    for i in range(highest(scores, count, mask, unmasked, k, choice)):
        from_far_down += estimates[chosen[i]] < middle
    count = leading(scores, keys, count, mask, unmasked, plan.finalists, documents, choice)
    for i in range(count):
        rows[i] = rows[chosen[i]]
    return count, from_far_down
