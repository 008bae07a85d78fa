"""Adding and deleting documents, inside one transaction."""

import bisect
from collections.abc import Callable, Iterable, Sequence

from ..arguments import require_dim
from ..storage import codec
from ..storage.files import ArrayFolder
from ..storage.tables import DocumentRow, Tables
from . import upkeep
from .entries import Entry, Tokens
from .stored import to_pending


def is_encoded(entry: Entry, row: DocumentRow | None) -> bool:
    """Whether the stored vectors were made from the entry's very text."""
    return bool(row and row.spans and entry.text is not None and row.text == codec.to_bytes(entry.text))


def add(tables: Tables, folder: ArrayFolder, entries: Sequence[Entry], encode: Callable[[Entry], Tokens]) -> None:
    """Ids are distinct. An entry without tokens keeps its stored vectors, or is encoded if they have since gone."""
    stored = tables.by_id(entry.id for entry in entries)
    fresh: list[tuple[Entry, Tokens]] = []
    revised = []
    for entry in entries:
        if entry.tokens or not is_encoded(entry, stored.get(entry.id)):
            fresh.append((entry, entry.tokens or encode(entry)))
        elif (row := stored.pop(entry.id)).metadata != entry.metadata:
            revised.append(row._replace(metadata=entry.metadata, revised=tables.state.generation))
    tables.put("documents", revised)
    _remove(tables, stored.values())

    state = tables.state
    dim = state.settings.dim or (fresh[0][1].vectors.shape[1] if fresh else None)
    rows, documents = [], []
    for key, (entry, tokens) in enumerate(fresh, state.next_key):
        require_dim(tokens.vectors, f"Document {entry.id!r:.80}", dim)
        text = None if entry.text is None else codec.to_bytes(entry.text)
        rows.append(DocumentRow(key, codec.to_bytes(entry.id), 0, len(tokens.ids), tokens.spans, entry.metadata, text))
        documents.append((key, tokens))
    tables.put("documents", rows)
    tables.state = state._replace(
        settings=state.settings._replace(dim=dim),
        documents=state.documents + len(rows),
        next_key=state.next_key + len(rows),
        pending_vectors=state.pending_vectors + sum(row.vectors for row in rows),
    )
    if upkeep.should_seal(tables.state):
        upkeep.seal(tables, folder, documents)
    else:
        tables.put("pending", (to_pending(*document) for document in documents))
    upkeep.merge(tables, folder)


def delete(tables: Tables, folder: ArrayFolder, keys: Sequence[int]) -> int:
    before = tables.state.documents
    _remove(tables, (row._replace(metadata=b"", text=None) for row in tables.documents("key", keys)))
    upkeep.merge(tables, folder)
    return before - tables.state.documents


def _remove(tables: Tables, rows: Iterable[DocumentRow]) -> None:
    rows, state = list(rows), tables.state
    segments, pending_vectors, dead = list(state.segments), state.pending_vectors, []
    for row in rows:
        number = bisect.bisect_left(segments, row.key, key=lambda segment: segment.last_key)
        if number == len(segments):
            pending_vectors -= row.vectors
        else:
            segment = segments[number]
            segments[number] = segment._replace(
                live_vectors=segment.live_vectors - row.vectors,
                live_windows=segment.live_windows - row.windows,
            )
            dead.append((row.key, state.generation))
    for table in ("documents", "pending"):
        tables.remove(table, (row.key for row in rows))
    tables.put("dead", dead)
    tables.state = state._replace(
        documents=state.documents - len(rows), pending_vectors=pending_vectors, segments=tuple(segments)
    )
