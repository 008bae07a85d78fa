"""Every public operation through each interface, with 10 documents and with all, on short text and on a book.

Documents' vectors are remembered, so the times are those that encoding them would hide.
"""

import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from langchain_core.documents import Document
from llama_index.core import Document as LlamaDocument
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

import langchain_colbert as langchain
import llama_index_colbert as llama
from colbert_rag import Encoder, LateInteractionIndex

from .peer import timed

BOOK_CHARACTERS = 300_000
REPEATS = 5
WHERE = {"number": {"$gte": 5}}


class RememberingEncoder(Encoder):
    def __init__(self):
        super().__init__(device="cpu", progress=False)
        self._known = {}

    def stream_documents(self, texts):
        texts = list(texts)
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        self._known.update(zip(new, super().stream_documents(new), strict=True))
        return (self._known[text] for text in texts)


def on_one_text(index, text):
    """(operation, interface, call), in an order that adds the text, uses it and removes it."""
    store, llama_index, query = langchain.ColBERTVectorStore(index=index), llama.ColBERTIndex(index=index), text[:80]
    document = LlamaDocument(id_="new", text=text)
    yield "add", "core", lambda: index.add([text], ["new"])
    yield "add again", "core", lambda: index.add([text], ["new"])
    yield "search for it", "core", lambda: index.search(query)
    yield "diverse search", "core", lambda: index.diversify(index.search(query, 20), 4)
    yield "explain", "core", lambda: index.explain(query, "new")
    yield "get", "core", lambda: index.get("new")
    yield "get vectors", "core", lambda: index.get_vectors("new")
    yield "delete", "core", lambda: index.delete("new")
    yield "add", "LangChain", lambda: store.add_documents([Document(text, id="new")])
    yield "add again", "LangChain", lambda: store.add_documents([Document(text, id="new")])
    yield "search for it", "LangChain", lambda: store.similarity_search(query, 10)
    yield "diverse search", "LangChain", lambda: store.max_marginal_relevance_search(query)
    yield "get", "LangChain", lambda: store.get_by_ids(["new"])
    yield "delete", "LangChain", lambda: store.delete(["new"])
    yield "add", "LlamaIndex", lambda: llama_index.insert(document)
    yield "add again", "LlamaIndex", lambda: llama_index.refresh_ref_docs([document])
    yield "search for it", "LlamaIndex", lambda: llama_index.as_retriever(similarity_top_k=10).retrieve(query)
    diverse = llama_index.as_retriever(similarity_top_k=4, vector_store_query_mode="mmr")
    yield "diverse search", "LlamaIndex", lambda: diverse.retrieve(query)
    yield "delete", "LlamaIndex", lambda: llama_index.delete_ref_doc("new", delete_from_docstore=True)


def on_the_index(index, queries, texts):
    retriever, llama_index = langchain.ColBERTRetriever(index=index, k=10), llama.ColBERTIndex(index=index)
    filters, query = MetadataFilters(filters=[MetadataFilter(key="number", operator=">=", value=5)]), queries[0]
    filtered = llama_index.as_retriever(similarity_top_k=10, filters=filters)
    yield "filtered search", "core", lambda: index.search(query, where=WHERE)
    yield "filtered search", "LangChain", lambda: retriever.invoke(query, filter=WHERE)
    yield "filtered search", "LlamaIndex", lambda: filtered.retrieve(query)
    yield f"{len(queries)} queries", "core", lambda: index.search_many(queries)
    yield f"{len(queries)} queries", "LangChain", lambda: retriever.batch(queries)
    documents, nodes = list(map(Document, texts)), [NodeWithScore(node=TextNode(text=text)) for text in texts]
    rerankers = langchain.ColBERTReranker(model=index.encoder), llama.ColBERTReranker(model=index.encoder)
    yield "rerank texts", "core", lambda: index.encoder.rerank(query, texts)
    yield "rerank texts", "LangChain", lambda: rerankers[0].compress_documents(documents, query)
    yield "rerank texts", "LlamaIndex", lambda: rerankers[1].postprocess_nodes(nodes, query_str=query)
    yield "get by filter", "core", lambda: index.get(where={"number": 3})
    yield "shelf write and read", "core", lambda: (index.shelf("s").put({"k": query}), index.shelf("s").get("k"))
    yield "info", "core", index.info


def on_everything(index, query, folder):
    """Slow calls, which are timed once."""

    def command(*arguments):
        return lambda: subprocess.run(
            [sys.executable, "-m", "colbert_rag", *arguments], check=True, capture_output=True
        )

    llama_index, copy, note = llama.ColBERTIndex(index=index), folder / "copy", folder / "note.txt"
    note.write_text(query)
    yield "exact search", "core", lambda: index.search(query, exact=True)
    yield "list all", "core", lambda: list(index)
    yield "list all", "LlamaIndex", lambda: llama_index.ref_doc_info
    yield "compact", "core", index.compact
    yield "verify", "core", index.verify
    yield "verify", "command", command("verify", index.path)
    yield "save", "core", lambda: index.save(folder / "core")
    yield "save", "LangChain", lambda: langchain.ColBERTRetriever(index=index).save(folder / "langchain")
    yield "save", "LlamaIndex", lambda: llama_index.storage_context.persist(copy)
    yield "load and search", "core", lambda: LateInteractionIndex.load(copy).search(query)
    yield "load and search", "LangChain", lambda: langchain.ColBERTRetriever.load(copy).invoke(query)
    yield "load and search", "LlamaIndex", lambda: llama.ColBERTIndex.load(copy).as_retriever().retrieve(query)
    yield "load and search", "command", command("search", index.path, query)
    yield "info", "command", command("info", index.path)
    yield "add, short", "command", command("index", index.path, note)
    yield "delete, short", "command", command("delete", index.path, "note.txt")
    yield "clear", "core", index.clear


def run(collection, peers):
    encoder, texts, queries = RememberingEncoder(), list(collection.texts.values()), collection.queries(16)
    samples = {"short": texts[-1], "book": "\n\n".join(texts[100:5_000])[:BOOK_CHARACTERS]}
    times = {}
    for count in (10, len(texts)):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=collection.cache)))
            index = stack.enter_context(LateInteractionIndex.open(folder / "live", encoder, progress=False))
            collection.with_text(index, count)
            repeated = [
                (f"{n}, {kind}", *rest) for kind, text in samples.items() for n, *rest in on_one_text(index, text)
            ]
            repeated += on_the_index(index, queries, texts[:20])
            once = on_everything(index, queries[0], folder)
            for name, interface, call in itertools.chain(repeated * REPEATS, once):
                times.setdefault(name, {}).setdefault(interface, {}).setdefault(count, []).append(timed(call)[0])
    for name, interfaces in times.items():
        cells = (
            f"{interface} {' / '.join(f'{1_000 * statistics.median(runs):,.1f}' for runs in sizes.values())}"
            for interface, sizes in interfaces.items()
        )
        print(f"| {name}, ms with 10 / {len(texts):,} documents | {'; '.join(cells)} | |")
