"""Searching and explaining one state of an index."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arguments import require_dim
from ..encoder import Encoder
from ..errors import InputError
from ..results import Document, Explanation, Hit, Match, Span, relevance
from ..storage import codec
from ..storage.filters import Condition
from ..storage.tables import DocumentRow, Tables
from ..threads import parallel_map
from .store import Home

_SPAN = struct.Struct("<ii")


class Request(NamedTuple):
    """A search's checked options."""

    k: int
    condition: Condition | None
    ids: list[str] | None
    exact: bool
    effort: float


def selected_keys(home: Home, tables: Tables, ids: list[str] | None, condition: Condition | None) -> np.ndarray | None:
    """In order, and None when nothing narrows the index. Keys of deleted documents may be among them."""
    keys = None if ids is None else np.unique(np.array(tables.keys_of(ids), np.int64))
    if condition is None:
        return keys
    passing = home.columns.matching(condition, tables)
    return passing if keys is None else keys[np.isin(keys, passing)]


def search(home: Home, tables: Tables, queries: Sequence[np.ndarray], request: Request) -> list[list[Hit]]:
    for query in queries:
        require_dim(query, "The query", tables.state.settings.dim)
    if not request.k or not tables.state.documents:
        return [[] for _ in queries]
    searcher = home.snapshots.searcher(tables)
    scope = searcher.scope(selected_keys(home, tables, request.ids, request.condition))
    k, exact = min(request.k, tables.state.documents), request.exact or request.ids is not None
    rankings = parallel_map(lambda query: searcher.search(query, k, scope, exact, request.effort), queries)
    rows = tables.by_key(key for ranking in rankings for key in ranking.keys)
    return [
        [_hit(rows[key], window, score, len(query)) for key, window, score in zip(*ranking, strict=True)]
        for query, ranking in zip(queries, rankings, strict=True)
    ]


def explain(home: Home, tables: Tables, encoder: Encoder, query: str, vectors: np.ndarray, id: str) -> Explanation:
    row = tables.by_id([id]).get(id)
    if row is None:
        raise InputError(f"The index has no document with the id {id!r:.80}.")
    if row.text is None or not row.spans:
        raise InputError(f"Document {id!r:.80} was added as bare vectors, so its matches have no place in a text.")
    text, searcher = codec.to_text(row.text), home.snapshots.searcher(tables)
    _, (window,), _ = searcher.search(vectors, 1, searcher.scope(np.array([row.key])), exact=True, effort=1)
    similarities = searcher.similarities(vectors, row.key, window)
    windows = encoder._windows(text)
    if [item.span for item in windows] != list(_SPAN.iter_unpack(row.spans)):
        raise InputError(f"Document {id!r:.80} was added with vectors from another encoder, or another window.")
    planned = windows[window]
    spans = planned.spans[planned.kept]
    if tables.state.settings.pool_factor > 1:  # a pooled vector is shown at the token that it is most like
        spans = spans[(searcher.windows(row.key)[window] @ encoder._encode_window(planned).T).argmax(1)]
    parts = zip(
        encoder.query_tokens(query),
        spans[similarities.argmax(1)].tolist(),
        similarities.max(1).tolist(),
        strict=True,
    )
    matches = [Match(token, (start, stop), score) for token, (start, stop), score in parts]
    return Explanation(id, sum(match.score for match in matches), text, planned.span, matches)


def as_document(row: DocumentRow) -> Document:
    return Document(codec.to_text(row.id), _text(row), codec.load(row.metadata))


def _text(row: DocumentRow) -> str | None:
    return None if row.text is None else codec.to_text(row.text)


def _hit(row: DocumentRow, window: int, score: float, query_vectors: int) -> Hit:
    text = _text(row)
    span: Span | None = None if text is None else (0, len(text))
    if row.spans and window < row.windows:
        span = _SPAN.unpack_from(row.spans, window * _SPAN.size)
    return Hit(
        codec.to_text(row.id),
        score,
        text,
        codec.load(row.metadata),
        span,
        relevance(score, query_vectors),
        window,
    )
