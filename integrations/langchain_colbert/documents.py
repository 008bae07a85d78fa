"""Translation between LangChain's documents and the index's."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.documents import Document

import colbert_rag
from colbert_rag.arguments import size_of


def to_document(record: colbert_rag.Hit | colbert_rag.Document) -> Document:
    return Document(id=record.id, page_content=record.text or "", metadata=record.metadata)


def to_where(filter: Any) -> Any:
    """As in LangChain's FAISS store, a bare list also means any of its members."""
    if not isinstance(filter, Mapping):
        return filter
    lists = {key: value for key, value in filter.items() if isinstance(value, list) and not str(key).startswith("$")}
    if not lists:
        return filter
    rest = {key: value for key, value in filter.items() if key not in lists}
    return {"$and": [rest, *({"$or": [{key: value}, {key: {"$in": value}}]} for key, value in lists.items())]}


def add_documents(
    index: colbert_rag.Index, documents: Iterable[Document], ids: Iterable[str | None] | None = None
) -> list[str]:
    """An id in `ids` beats the document's own. A list stays a list, and so goes in whole."""
    for_texts, for_ids, for_metadata = itertools.tee(documents, 3)
    chosen: Iterable[str | None] = (document.id for document in for_ids)
    size = size_of(documents)
    if ids is not None:
        given = [ids] if isinstance(ids, str) else list(ids)
        if size not in (None, len(given)):
            raise colbert_rag.InputError(f"There are {size:,} documents and {len(given):,} ids.")
        own = itertools.chain(chosen, itertools.repeat(None))
        chosen = (fallback if id is None else id for id, fallback in zip(given, own, strict=False))
    texts = (document.page_content for document in for_texts)
    metadatas = (document.metadata for document in for_metadata)
    return index.add(texts if size is None else list(texts), chosen, metadatas)
