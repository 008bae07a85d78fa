"""Sealing pending vectors into segments, merging segments, and reclaiming the space of deleted documents."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..search.segment import MOST_VECTORS, MOST_WINDOWS, Segment, build_segment, merge_segments
from ..storage.files import ArrayFolder
from ..storage.state import SegmentEntry, State
from ..storage.tables import Tables
from .stored import Keyed, MappedFiles, as_batch, from_pending

FIRST_SEAL = 32_768  # vectors; fewer are scanned exactly in a few milliseconds, and would train a poor codebook
LATER_SEALS = 4_096
CENTROIDS_PER_PENDING_VECTOR = 16  # each seal writes the codebook again, so a large one seals less often
BATCH_BYTES = 1 << 30
DEAD_SHARE = 0.25


def should_seal(state: State) -> bool:
    if not state.codebook:
        return state.pending_vectors >= FIRST_SEAL
    (centroids,) = state.codebook.layout["groups"][1]
    return state.pending_vectors >= max(LATER_SEALS, centroids // CENTROIDS_PER_PENDING_VECTOR)


def seal(tables: Tables, folder: ArrayFolder, arriving: Sequence[Keyed]) -> None:
    """Compress the pending documents, and the arriving ones, which follow them."""
    state, dim = tables.state, tables.state.settings.dim or 0
    documents = [*(from_pending(row, dim) for row in tables.pending_after(0)), *arriving]
    if state.codebook:
        folder.check(state.codebook)  # or damage would be copied under a fresh checksum
    codebook, segments = MappedFiles(folder).load(state)
    entries = list(state.segments)
    for batch in _batches(documents, min(MOST_VECTORS, BATCH_BYTES // (4 * dim))):
        codebook, segment = build_segment(as_batch(batch, dim), codebook, segments, state.settings.bits)
        entries.append(_store(folder, segment))
        segments.append(Segment(**folder.map(entries[-1].file)[0]))
    file = folder.write(codebook.arrays()) if codebook else None
    tables.remove_between("pending", 0, state.next_key)
    tables.state = state._replace(pending_vectors=0, codebook=file, segments=tuple(entries))


def merge(tables: Tables, folder: ArrayFolder, fully: bool = False) -> None:
    """Keep each segment at least twice the size of the next, so a vector is rewritten a logarithmic number of times."""
    state = tables.state
    runs: list[list[SegmentEntry]] = []
    for entry in state.segments:
        runs.append([entry])
        while len(runs) > 1 and _should_join(runs[-2], runs[-1], fully):
            runs[-2:] = [runs[-2] + runs[-1]]
    entries, after = [], 0
    for run in runs:
        if len(run) == 1 and run[0].live_vectors >= run[0].vectors * (1 if fully else 1 - DEAD_SHARE):
            entries += run
        else:
            if survivors := tuple(entry for entry in run if entry.live_vectors):
                for entry in survivors:
                    folder.check(entry.file)
                _, segments = MappedFiles(folder).load(state._replace(codebook=None, segments=survivors))
                dead = np.array(tables.dead_between(after, run[-1].last_key), np.int64)
                entries.append(_store(folder, merge_segments(segments, dead)))
            tables.remove_between("dead", after, run[-1].last_key)
        after = run[-1].last_key
    tables.state = state._replace(segments=tuple(entries), codebook=state.codebook if entries else None)


def compact(tables: Tables, folder: ArrayFolder) -> None:
    if tables.state.codebook and tables.state.pending_vectors:
        seal(tables, folder, [])
    merge(tables, folder, fully=True)


def _should_join(earlier: list[SegmentEntry], later: list[SegmentEntry], fully: bool) -> bool:
    first, second = (sum(entry.live_vectors for entry in run) for run in (earlier, later))
    windows = sum(entry.live_windows for entry in earlier + later)
    return (fully or first < 2 * second) and first + second <= MOST_VECTORS and windows <= MOST_WINDOWS


def _batches(documents: Sequence[Keyed], most_vectors: int) -> Iterator[Sequence[Keyed]]:
    start = vectors = windows = 0
    for position, (_, tokens) in enumerate(documents):
        vectors, windows = vectors + len(tokens.ids), windows + len(tokens.lengths)
        if position > start and (vectors > most_vectors or windows > MOST_WINDOWS):
            yield documents[start:position]
            start, vectors, windows = position, len(tokens.ids), len(tokens.lengths)
    yield documents[start:]


def _store(folder: ArrayFolder, segment: Segment) -> SegmentEntry:
    count = len(segment.links)
    return SegmentEntry(folder.write(segment._asdict()), int(segment.keys[-1]), count, count, len(segment.keys))
