"""MaxSim of chosen windows, from packed codes or from float vectors."""

from typing import Any

import numpy as np
from numpy import float32, int32, uint8, uint32

from ..simd.lanes import LANES, fill, load, maximum, store, total
from ..simd.memory import CACHE_LINE, at, pointer_to, prefetch, scratch
from ..simd.target import kernel, routine
from ..simd.tile import ROWS, TILE, WORD, multiply_tile
from .layout import (
    CODES,
    FACTORS,
    FIRST_VECTOR,
    LENGTH,
    LINKS,
    SEGMENT,
    ZERO,
    Query,
    centroid_row,
    prefetch_span,
    similarities,
    unpack_factors,
    unpack_row,
)


@routine
def locate(segments: Any, windows: Any, chosen: Any, position: int, width: int) -> tuple[Any, Any, Any, int]:
    """The codes, links, factors and length of window `chosen[position]`, or of the last if that is past it."""
    window = at(windows, at(chosen, 0)[min(position, len(chosen) - 1)] * windows.shape[1])
    segment, first = at(segments, window[SEGMENT] * segments.shape[1]), window[FIRST_VECTOR]
    return (
        at(pointer_to(segment[CODES], uint8), first * width),
        at(pointer_to(segment[LINKS], uint32), first),
        at(pointer_to(segment[FACTORS], uint32), first),
        window[LENGTH],
    )


@kernel
def score_packed(
    query: Query,
    centroids: Any,
    width: int,
    bits: int,
    segments: Any,
    windows: Any,
    chosen: Any,
    rows: Any,
    best: Any,
    out: Any,
) -> None:
    """MaxSim less the mean's part. `rows` has room for 9 rows, and `best` for the query's lanes."""
    depth, lanes = centroids.shape[1], query.terms.shape[1]
    sums = scratch(TILE, int32)
    for position in range(len(chosen)):
        codes, links, factors, length = locate(segments, windows, chosen, position, width)
        next_codes, next_links, next_factors, next_length = locate(
            segments, windows, chosen, position + 1, width
        )
        _, later_links, _, later_length = locate(segments, windows, chosen, position + 2, width)
        prefetch_span(later_links, 0, later_length, CACHE_LINE // 4)
        prefetch_span(next_factors, 0, next_length, CACHE_LINE // 4)
        for lane in range(0, lanes, LANES):
            store(best, lane, fill(-np.inf, float32))
        fetched, share = 0, next_length * ROWS // length + 1
        for first in range(0, length, ROWS):
            # The next window is fetched a little with each tile, so that its misses hide behind the products.
            for upcoming in range(fetched, min(fetched + share, next_length)):
                prefetch_span(centroid_row(centroids, next_links[upcoming]), 0, depth, CACHE_LINE)
                prefetch(next_codes, upcoming * width)
            fetched += share
            count = min(ROWS, length - first)
            for row in range(count):
                code = at(codes, (first + row) * width)
                unpack_row(centroids, links[first + row], code, width, bits, at(rows, row * depth))
            for lane in range(0, lanes, LANES):
                multiply_tile(
                    at(rows, 0), depth, count, at(query.panels, lane * depth), depth // WORD, sums, None
                )
                zeros, tilts, peaks = (
                    load(query.terms, lane),
                    load(query.terms, lanes + lane),
                    load(best, lane),
                )
                for row in range(count):
                    scale, height = unpack_factors(factors[first + row])
                    peaks = maximum(similarities(sums, row, zeros, tilts, scale, height), peaks)
                store(best, lane, peaks)
        score = 0.0
        for lane in range(0, lanes, LANES):
            score += total(load(best, lane) * load(query.terms, 2 * lanes + lane))
        at(out, 0)[position] = score


@kernel
def unpack(
    centroids: Any, width: int, bits: int, segments: Any, windows: Any, chosen: Any, row: Any, out: Any
) -> None:
    """Each vector of the windows as its scaled row, then its height: (vectors, dim + 1)."""
    dim, written = out.shape[1] - 1, 0
    for position in range(len(chosen)):
        codes, links, factors, length = locate(segments, windows, chosen, position, width)
        for number in range(length):
            unpack_row(centroids, links[number], at(codes, number * width), width, bits, at(row, 0))
            target = at(out, written * (dim + 1))
            scale, target[dim] = unpack_factors(factors[number])
            for d in range(dim):
                target[d] = (float32(at(row, 0)[d]) - float32(ZERO)) * scale
            written += 1


@kernel
def score_floats(panels: Any, vectors: Any, firsts: Any, lengths: Any, out: Any) -> None:
    """MaxSim of a query, packed by `pack_columns`, and each run of `vectors`."""
    dim, tile = vectors.shape[1], scratch(TILE, float32)
    for position in range(len(firsts)):
        start = at(firsts, 0)[position]
        stop, score = start + at(lengths, 0)[position], 0.0
        for block in range(len(panels)):
            peaks = fill(-np.inf, float32)
            for first in range(start, stop, ROWS):
                count = min(ROWS, stop - first)
                multiply_tile(
                    at(vectors, first * dim), dim, count, at(panels, block * dim * LANES), dim, tile, None
                )
                for row in range(ROWS):
                    peaks = maximum(load(tile, row * LANES), peaks)
            score += total(peaks)
        at(out, 0)[position] = score
