"""ColBERTDocumentStore: a durable document store in an index's folder."""

import asyncio
import os
from typing import Any

from llama_index.core.storage.docstore.keyval_docstore import KVDocumentStore
from llama_index.core.storage.kvstore.types import DEFAULT_COLLECTION, BaseKVStore

from colbert_rag import Index, Shelf, resolve_index


class ColBERTDocumentStore(KVDocumentStore):
    """Its nodes and hashes are neither encoded nor searched."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        index: Index | None = None,
        namespace: str | None = None,
    ) -> None:
        self.index = resolve_index(index, path)
        super().__init__(_ShelfStore(self.index), namespace)


class _ShelfStore(BaseKVStore):
    def __init__(self, index: Index) -> None:
        self._index = index

    def _shelf(self, collection: str) -> Shelf:
        return self._index.shelf(f"llama_index/{collection}")

    def put(self, key: str, val: dict, collection: str = DEFAULT_COLLECTION) -> None:
        self.put_all([(key, val)], collection)

    def put_all(
        self, kv_pairs: list[tuple[str, dict]], collection: str = DEFAULT_COLLECTION, batch_size: int = 1
    ) -> None:
        self._shelf(collection).put(kv_pairs)

    def get(self, key: str, collection: str = DEFAULT_COLLECTION) -> dict | None:
        return self._shelf(collection).get(key)[0]

    def get_all(self, collection: str = DEFAULT_COLLECTION) -> dict[str, dict]:
        keys = self._shelf(collection).keys()
        pairs = zip(keys, self._shelf(collection).get(keys), strict=True)
        return {key: value for key, value in pairs if value is not None}

    def delete(self, key: str, collection: str = DEFAULT_COLLECTION) -> bool:
        return bool(self._shelf(collection).delete(key))

    async def aput(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self.put, *args, **kwargs)

    async def aput_all(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self.put_all, *args, **kwargs)

    async def aget(self, *args: Any, **kwargs: Any) -> dict | None:
        return await asyncio.to_thread(self.get, *args, **kwargs)

    async def aget_all(self, *args: Any, **kwargs: Any) -> dict[str, dict]:
        return await asyncio.to_thread(self.get_all, *args, **kwargs)

    async def adelete(self, *args: Any, **kwargs: Any) -> bool:
        return await asyncio.to_thread(self.delete, *args, **kwargs)
