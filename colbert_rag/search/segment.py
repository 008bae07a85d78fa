"""A segment: the compressed vectors of consecutive documents, and the windows in which each centroid occurs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..simd.memory import aligned, read_only
from ..threads import parallel_map, slices
from .build_kernels import compress, invert
from .codebook import Codebook
from .layout import code_width, row_depth

MOST_WINDOWS = 1 << 16  # posting lists hold 16-bit numbers
MOST_VECTORS = 1 << 23  # bounds the time and memory of one merge


class Batch(NamedTuple):
    """Uncompressed windows, in order of their documents' keys."""

    keys: np.ndarray  # int64, for each window
    lengths: np.ndarray  # int32, for each window
    vectors: np.ndarray
    token_ids: np.ndarray


class Segment(NamedTuple):
    keys: np.ndarray
    lengths: np.ndarray
    codes: np.ndarray
    links: np.ndarray
    factors: np.ndarray
    posting_starts: np.ndarray  # for the centroids that the codebook had when the segment was made
    postings: np.ndarray

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], dim: int, bits: int) -> "Segment":
        """Checks the shapes and lengths. Kernels clamp the rest, which is not read until it is needed."""
        segment = cls(**arrays)
        count = len(segment.links)
        if not (
            "".join(array.dtype.str[1:] for array in segment) == "i8i4u1u4u4u4u2"
            and segment.codes.shape == (count, code_width(dim, bits))
            and segment.factors.shape == (count,)
            and len(segment.posting_starts)
            and 0 < len(segment.keys) == len(segment.lengths) <= MOST_WINDOWS
            and segment.lengths.min() > 0
            and segment.lengths.sum() == count
            and (segment.keys[:-1] <= segment.keys[1:]).all()
        ):
            raise ValueError("inconsistent segment")
        return segment


def build_segment(
    batch: Batch, codebook: Codebook | None, stored: Sequence[Segment], bits: int
) -> tuple[Codebook, Segment]:
    """Compress a batch, growing the codebook that the `stored` segments share."""
    vectors = read_only(batch.vectors)
    count, dim = vectors.shape
    codebook = codebook or Codebook.around(vectors)
    usage = np.zeros(len(codebook))
    for segment in stored:
        repeats = len(segment.links) / max(len(segment.postings), 1)  # a list holds each window once
        usage[: len(segment.posting_starts) - 1] += np.diff(segment.posting_starts) * repeats
    grown, links = codebook.absorb(vectors, batch.token_ids, usage)
    codes, factors = aligned((count, code_width(dim, bits)), np.uint8), np.empty(count, np.uint32)

    def run(span: slice) -> None:
        space = aligned((7, row_depth(dim)), np.float32)
        space[:] = 0
        compress(
            vectors[span],
            grown.centroids.rows,
            grown.basis,
            bits,
            space,
            codes[span],
            links[span],
            factors[span],
        )

    parallel_map(run, slices(count, 16_384))
    return grown, _with_postings([batch.keys, batch.lengths, codes, links, factors], len(grown))


def merge_segments(segments: Sequence[Segment], dead_keys: np.ndarray) -> Segment:
    """The live windows of adjacent segments, their codes unchanged."""
    live = [~np.isin(segment.keys, dead_keys) for segment in segments]
    by_vector = [np.repeat(mask, segment.lengths) for mask, segment in zip(live, segments, strict=True)]
    columns = []
    for column, masks in enumerate([live, live, by_vector, by_vector, by_vector]):
        parts = [s[column] if mask.all() else s[column][mask] for s, mask in zip(segments, masks, strict=True)]
        merged = aligned((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
        columns.append(np.concatenate(parts, out=merged))
    return _with_postings(columns, max(len(segment.posting_starts) for segment in segments) - 1)


def _with_postings(columns: list[np.ndarray], centroid_count: int) -> Segment:
    keys, lengths, codes, links, factors = columns
    starts = np.zeros(centroid_count + 1, np.uint32)
    invert(links, lengths, np.full(centroid_count, -1, np.int32), starts[1:], np.empty(0, np.uint16))
    np.cumsum(starts, out=starts)
    postings = np.empty(starts[-1], np.uint16)
    invert(links, lengths, np.full(centroid_count, -1, np.int32), starts[:-1].copy(), postings)
    return Segment(keys, lengths, codes, links, factors, starts, postings)
