"""The path of an `add`: encode outside the write lock, then commit."""

from collections.abc import Iterator
from typing import Any

from ..arguments import size_of
from ..progress import counted, progress_bar
from . import writing
from .binding import Binding, bound_to
from .entries import Entry, Tokens, groups, is_stream, latest
from .pooling import pooled
from .spool import spooled
from .store import Store


def add(store: Store, binding: Binding, entries: Iterator[Entry], source: Any, progress: bool) -> list[str]:
    ids: list[str] = []
    with progress_bar("Indexing", size_of(source), "documents", progress) as bar:
        for group in groups(entries, is_stream(source)):
            _commit(store, binding, latest(group), bar)
            ids += [entry.id for entry in group]
            bar.update(len(ids) - bar.n)
            group.clear()  # frees its vectors before the next group is read
    return ids


def _commit(store: Store, binding: Binding, entries: list[Entry], bar: Any) -> None:
    catalog, are_texts = store.writable().catalog, entries[0].tokens is None
    with catalog.read() as tables:
        state = tables.state
        stored = tables.by_id(entry.id for entry in entries if are_texts)
    factor = state.settings.pool_factor
    encoder = binding.encoder(state) if are_texts or binding.made(entries) else None

    def encode(chosen: list[Entry]) -> Iterator[Tokens]:
        given = (entry.tokens for entry in counted(chosen, bar) if entry.tokens)
        texts = (entry.text or "" for entry in counted(chosen, bar))
        for tokens in map(Tokens.of, encoder.stream_documents(texts)) if encoder and are_texts else given:
            yield pooled(tokens, factor)

    if are_texts or factor > 1:
        changed = [entry for entry in entries if not writing.is_encoded(entry, stored.pop(entry.id, None))]
        encoded = dict(zip((entry.id for entry in changed), spooled(encode(changed), catalog.folder), strict=True))
        entries = [entry._replace(tokens=encoded.get(entry.id)) for entry in entries]
    with catalog.write() as tables:
        if encoder:
            tables.state = bound_to(encoder, tables.state)
        writing.add(tables, catalog.arrays, entries, lambda entry: next(encode([entry])))
