"""ColBERTRetriever: an index as a step in a chain."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, get_config_list, run_in_executor
from pydantic import ConfigDict

from colbert_rag import ColBERTError, Hit, Index, LateInteractionIndex, resolve_index

from .documents import add_documents, to_document, to_where

Configs = RunnableConfig | list[RunnableConfig] | None


class ColBERTRetriever(BaseRetriever):
    """A call may override `k` and `filter`, and may pass `ids`, `exact` and `effort` to the index."""

    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not be dropped

    index: Index
    k: int = 4
    filter: dict[str, Any] | None = None
    score_key: str | None = None
    """The metadata key under which to return each document's MaxSim score. By default it is left out."""

    @classmethod
    def from_documents(
        cls, documents: Iterable[Document], *, ids: Iterable[str | None] | None = None, **options: Any
    ) -> Self:
        """`options` are this class's fields, and `path`, `model` and the rest of `LateInteractionIndex.open`."""
        retriever = cls._over(resolve_index, options)
        retriever.add_documents(documents, ids)
        return retriever

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        metadatas: Iterable[dict[str, Any]] | None = None,
        *,
        ids: Iterable[str | None] | None = None,
        **options: Any,
    ) -> Self:
        retriever = cls._over(resolve_index, options)
        retriever.index.add(texts, ids, metadatas)
        return retriever

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """Over a saved index. Changes stay private until `save`."""
        return cls._over(LateInteractionIndex.load, options | {"path": path})

    @classmethod
    def _over(cls, make_index: Any, options: dict[str, Any]) -> Self:
        fields = {name: options.pop(name) for name in cls.model_fields.keys() & options.keys() - {"index"}}
        return cls(index=make_index(**options), **fields)

    def save(self, path: str | os.PathLike[str]) -> None:
        self.index.save(path)

    def add_documents(self, documents: Iterable[Document], ids: Iterable[str | None] | None = None) -> list[str]:
        return add_documents(self.index, documents, ids)

    def batch(
        self, inputs: list[str], config: Configs = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[list[Document]]:
        """One batched search. Each input is then a run of its own, for callbacks."""
        found = self._search_together(inputs, kwargs)
        if found is None:
            return super().batch(inputs, config, return_exceptions=return_exceptions, **kwargs)
        runs = zip(inputs, get_config_list(config, len(inputs)), found, strict=True)
        return [self.invoke(query, settings, _hits=hits) for query, settings, hits in runs]

    async def abatch(
        self, inputs: list[str], config: Configs = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[list[Document]]:
        found = await run_in_executor(None, self._search_together, inputs, kwargs)
        if found is None:
            return await super().abatch(inputs, config, return_exceptions=return_exceptions, **kwargs)
        runs = zip(inputs, get_config_list(config, len(inputs)), found, strict=True)
        return [await self.ainvoke(query, settings, _hits=hits) for query, settings, hits in runs]

    def _search_together(self, queries: Sequence[str], options: dict[str, Any]) -> list[list[Hit]] | None:
        """None after an error, so that the queries run one by one and it is reported for those that cause it."""
        try:
            return self._search(queries, **options)
        except ColBERTError:
            return None

    def _search(
        self,
        queries: Sequence[str],
        k: int | None = None,
        filter: dict[str, Any] | None = None,
        verbose: bool = False,  # LangChain's own, which it passes on
        **options: Any,
    ) -> list[list[Hit]]:
        where = to_where(self.filter if filter is None else filter)
        if "where" in options:  # the index's name for it
            raise TypeError("LangChain calls it filter=, not where=.")
        return self.index.search_many(queries, self.k if k is None else k, where, **options)

    def _get_relevant_documents(
        self,
        query: str,
        *,
        run_manager: CallbackManagerForRetrieverRun,
        _hits: list[Hit] | None = None,
        **options: Any,
    ) -> list[Document]:
        hits = self._search([query], **options)[0] if _hits is None else _hits
        for hit in hits if self.score_key else ():
            hit.metadata[str(self.score_key)] = hit.score
        return [to_document(hit) for hit in hits]

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        return await run_in_executor(
            None, self._get_relevant_documents, query, run_manager=run_manager.get_sync(), **options
        )
