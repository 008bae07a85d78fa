"""ShardedIndex: the index's calls, fanned out to shards and merged."""

import dataclasses
import functools
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import limits
from ..arguments import as_folder, as_ids, several, size_of
from ..encoder import Encoder
from ..engine import entries
from ..engine.binding import Binding, Model, Recorded, Signature, new_settings, require_settings
from ..engine.explaining import Comparison
from ..engine.reading import Request
from ..errors import ShardError
from ..index import PAGE, TIMEOUT, LateInteractionIndex, PathLike
from ..progress import progress_bar
from ..results import Document, Hit, IndexInfo
from ..retrieval import Ids, Index, Metadatas, Where, columns_of, parse_where
from ..shelf import Shelf
from ..storage.catalog import CATALOG_NAME, checked_timeout
from ..storage.state import State
from ..storage.tables import Tables
from ..threads import slices
from . import cluster, folders, ingestion, shard
from .calls import Shards

DEFAULT_SHARDS = 2
MOST_SHARDS = 4_096


class ShardedIndex(Index):
    """Ordinary index folders, each in a Ray actor. One shard's write is atomic, and a write to several is not."""

    def __init__(self, shards: Shards, binding: Binding, path: Path, progress: bool) -> None:
        """Use `open`."""
        self._shards, self._binding, self._progress = shards, binding, progress
        self.path, self.shards = path, len(shards)

    @classmethod
    def open(
        cls,
        path: PathLike,
        shards: int | None = None,
        model: Model = Recorded.MODEL,
        *,
        bits: int | None = None,
        pool_factor: int | None = None,
        timeout: float = TIMEOUT,
        device: str | None = None,
        progress: bool = True,
    ) -> Self:
        """A live folder, made if it is missing, that every node sees at the same path.

        What is left out is taken from the folder. A shard that is silent for `timeout` seconds counts as down.
        """
        root, binding, timeout = as_folder(path), Binding(model, device), checked_timeout(timeout)
        count = None if shards is None else limits.require_count(shards, "shards", 1)
        limits.require_within(count or 0, MOST_SHARDS, "The index", "shards")
        settings = new_settings(model, bits, pool_factor)

        def make(targets: list[Path]) -> None:
            checked = binding.encoder(State(settings, "")) if binding.is_named else model
            for target in targets:
                LateInteractionIndex.open(target, checked, bits=bits, pool_factor=pool_factor).close()

        found = folders.shard_folders(root, count) or folders.create(root, count or DEFAULT_SHARDS, make)
        cluster.connect()
        index = cls(Shards(found, timeout), binding, root, progress)
        try:
            state = index._state()
            require_settings(state.settings, bits=bits, pool_factor=pool_factor)
            if binding.is_named:
                binding.encoder(state)
        except BaseException:
            index.close()
            raise
        return index

    @property
    def encoder(self) -> Encoder:
        return self._binding.loaded or self._binding.encoder(self._state())  # the shards check it at every call

    def add(
        self, texts: Iterable[str], ids: Iterable[str | None] | None = None, metadatas: Metadatas = None
    ) -> list[str]:
        """Encodes on the cluster. A list is checked whole before any of it is written."""
        return [id for batch in self._add_in_batches(texts, ids, metadatas) for id in batch]

    def ingest(self, source: Any, *, text_column: str = "text", id_column: str = "id") -> int:
        """Add a Ray dataset or an iterable of Documents, and count them. The driver keeps not even their ids.

        A dataset's other columns become metadata. After a failure the same call finishes the job.
        """
        if not type(source).__module__.startswith("ray.data"):
            return sum(map(len, self._add_in_batches(*columns_of(iter(several(source, "source"))))))
        total = 0
        with progress_bar("Indexing", None, "documents", self._progress) as bar:
            for count in ingestion.run_dataset(self._job(), source, text_column, id_column):
                total += count
                bar.update(count)
        return total

    def add_vectors(
        self,
        vectors: Iterable[Any],
        ids: Iterable[str | None] | None = None,
        metadatas: Metadatas = None,
        texts: Iterable[str | None] | None = None,
        token_ids: Iterable[Any] | None = None,
    ) -> list[str]:
        state, added = self._state(), []
        checked = entries.vector_entries(vectors, ids, metadatas, texts, token_ids, state.settings.dim)
        for batch in _batches(checked, vectors, None):
            signature = Signature.of(self._binding.encoder(state)) if self._binding.made(batch) else None
            ingestion.commit(self._shards, entries.latest(batch), signature)
            added += [entry.id for entry in batch]
        return added

    def get(self, ids: Ids | None = None, where: Where = None) -> list[Document]:
        parse_where(where)
        if ids is None:
            return list(itertools.chain(*self._shards.each(LateInteractionIndex.get, None, where)))
        chosen = as_ids(ids)
        parts = self._shards.some(LateInteractionIndex.get, self._owners(chosen, where))
        found = {document.id: document for part in parts for document in part}
        return [found[id] for id in chosen if id in found]

    def get_vectors(self, ids: Ids) -> dict[str, list[np.ndarray]]:
        parts = self._shards.some(LateInteractionIndex.get_vectors, self._owners(as_ids(ids)))
        return {id: windows for part in parts for id, windows in part.items()}

    def delete(self, ids: Ids | None = None, where: Where = None) -> int:
        parse_where(where)
        if ids is None:
            return sum(self._shards.each(LateInteractionIndex.delete, None, where, writes=True))
        return sum(self._shards.some(LateInteractionIndex.delete, self._owners(as_ids(ids), where), writes=True))

    def clear(self) -> int:
        return sum(self._shards.each(LateInteractionIndex.clear, writes=True))

    def shelf(self, name: str) -> Shelf:
        return Shelf(functools.partial(self._on_tables, 0), name)

    def save(self, path: PathLike) -> None:
        """Copy the shards to a folder that every node sees. Each replaces an earlier copy in a commit of its own."""

        def copy(targets: list[Path]) -> None:
            self._shards.some(LateInteractionIndex.save, {n: (path,) for n, path in enumerate(targets)}, writes=True)
            if not all((target / CATALOG_NAME).is_file() for target in targets):
                raise ShardError(
                    f"Some shards saved to a {root} of their own. Every node must see the same folder there."
                )

        root = as_folder(path)
        if earlier := folders.shard_folders(root, self.shards):
            copy(earlier)
        else:
            folders.create(root, self.shards, copy)

    def compact(self) -> None:
        self._shards.each(LateInteractionIndex.compact, writes=True)

    def verify(self) -> None:
        self._shards.each(LateInteractionIndex.verify)

    def info(self) -> IndexInfo:
        parts = self._shards.each(LateInteractionIndex.info)
        counts = ("documents", "vectors", "segments", "bytes_on_disk")
        totals: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in counts}
        return dataclasses.replace(max(parts, key=lambda part: part.documents), **totals)

    def close(self) -> None:
        self._shards.close()

    def __len__(self) -> int:
        return sum(self._shards.each(len))

    def __iter__(self) -> Iterator[Document]:
        """Shard by shard."""
        for number in range(self.shards):
            ids = self._on_tables(number, Tables.ids)
            for span in slices(len(ids), PAGE):
                yield from self.get(ids[span])

    def __repr__(self) -> str:
        return f"ShardedIndex({str(self.path)!r}, shards={self.shards})"

    def _search(self, queries: Sequence[np.ndarray], request: Request, encoder: Encoder | None) -> list[list[Hit]]:
        parts = self._shards.each(LateInteractionIndex._search, queries, request, encoder and Signature.of(encoder))
        merged = (heapq.merge(*rankings, key=lambda hit: -hit.score) for rankings in zip(*parts, strict=True))
        return [list(hits)[: request.k] for hits in merged]

    def _compare(self, query: np.ndarray, id: str, encoder: Encoder) -> Comparison:
        arguments = {folders.shard_of(id, self.shards): (query, id, Signature.of(encoder))}
        return self._shards.some(LateInteractionIndex._compare, arguments)[0]

    def _add_in_batches(self, texts: Any, ids: Any, metadatas: Any) -> Iterator[list[str]]:
        job = self._job()
        batches = _batches(entries.text_entries(texts, ids, metadatas), texts, ingestion.BATCH_BYTES[job.device])
        if isinstance(batches, list) and len(batches) == 1:  # done before a worker would have loaded the model
            ingestion.encode_and_commit(self._shards, self.encoder, batches[0])
            yield [entry.id for entry in batches[0]]
            return
        with progress_bar("Indexing", size_of(texts), "documents", self._progress) as bar:
            for added in ingestion.run_batches(job, batches):
                bar.update(len(added))
                yield added

    def _job(self) -> ingestion.Job:
        return ingestion.Job.of(self._shards, self._binding.encoder(self._state()), self._binding.device)

    def _on_tables(self, number: int, method: Callable[..., Any], *arguments: Any, writes: bool = False) -> Any:
        return self._shards.some(shard.on_tables, {number: (method, arguments, writes)}, writes)[0]

    def _owners(self, ids: list[str], *more: Any) -> dict[int, tuple[Any, ...]]:
        return {number: (own, *more) for number, own in self._shards.routed(ids).items()}

    def _state(self) -> State:
        """That of the shard which says most about the model. An empty one would accept any."""
        states = self._shards.each(LateInteractionIndex._state)
        return max(states, key=lambda s: (bool(s.documents and s.settings.fingerprint), s.documents, s.generation))


def _batches(checked: Iterator[entries.Entry], source: Any, limit: int | None) -> Iterable[list[entries.Entry]]:
    batches = entries.groups(checked, True, limit)
    return batches if entries.is_stream(source) else list(batches)
