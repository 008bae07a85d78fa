"""LangChain's own suites, unchanged, on the real checkpoint."""

import pytest
from langchain_core.documents import Document
from langchain_tests import integration_tests as standard

from colbert_rag import LateInteractionIndex
from langchain_colbert import ColBERTDocStore, ColBERTRetriever, ColBERTVectorStore

from .samples import QUERY, TEXTS

pytestmark = pytest.mark.usefixtures("encoder")


class TestVectorStore(standard.VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        return ColBERTVectorStore(path=tmp_path)


class TestRetriever(standard.RetrieversIntegrationTests):
    @property
    def retriever_constructor(self):
        return ColBERTRetriever

    @property
    def retriever_constructor_params(self):
        index = LateInteractionIndex()
        index.add(TEXTS.values())
        return {"index": index}

    @property
    def retriever_query_example(self):
        return QUERY


class DocStoreFixtures:
    @pytest.fixture
    def kv_store(self, tmp_path):
        return ColBERTDocStore(tmp_path)

    @pytest.fixture
    def three_values(self):
        return Document("one", id="1", metadata={"pages": (1, 2)}), b"two", {"page_content": ""}


class TestDocStore(DocStoreFixtures, standard.BaseStoreSyncTests):
    pass


class TestDocStoreAsync(DocStoreFixtures, standard.BaseStoreAsyncTests):
    pass
