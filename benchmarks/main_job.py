"""The main job: index a folder through LangChain, save it, and query it in a chain in a new process."""

import json
import subprocess
import sys
import time

from langchain_core.documents import Document

from colbert_rag import Encoder
from colbert_rag.evaluation import load_queries, measure_run
from langchain_colbert import ColBERTRetriever

from .collection import recall, save_vectors
from .measuring import report
from .peer import timed

CHAIN = """
import json, statistics, sys, time
from langchain_colbert import ColBERTRetriever
retriever = ColBERTRetriever.load(sys.argv[1], k=10, score_key="score")
chain = retriever | (lambda documents: {document.id: document.metadata["score"] for document in documents})
run, times = {}, []
for id, text in json.load(sys.stdin).items():
    start = time.perf_counter()
    run[id] = chain.invoke(text)
    times.append(1_000 * (time.perf_counter() - start))
print(json.dumps([run, statistics.median(times)]))
"""


class WatchedEncoder(Encoder):
    """Keeps its vectors for the other benchmarks, and the time that it spent on them."""

    def stream_documents(self, texts):
        start = time.perf_counter()
        self.encoded = list(super().stream_documents(texts))
        self.seconds = time.perf_counter() - start
        return iter(self.encoded)


def saved_index(collection):
    return collection.cache / "indexes" / collection.name


def run(collection, peers):
    (folder,) = collection.folders
    encoder = WatchedEncoder(device="cpu")
    documents = [Document(text, id=id) for id, text in collection.texts.items()]
    seconds, retriever = timed(lambda: ColBERTRetriever.from_documents(documents, model=encoder))
    report(f"Indexing {len(documents):,} documents with `from_documents`, s", seconds)
    report("Of that, not encoding, as a share of encoding", seconds / encoder.seconds - 1, most=0.05)
    retriever.save(saved_index(collection))
    save_vectors(collection.vector_folders[0], encoder.encoded)

    texts, judgements = load_queries(folder, None, "test")
    command = [sys.executable, "-c", CHAIN, saved_index(collection)]
    ranked, milliseconds = json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True))
    report("nDCG@10, from a chain in a new process", measure_run(ranked, judgements)["nDCG@10"], least=0.695)
    report("A query through that chain, ms", milliseconds)

    queries, position = encoder.encode_queries(texts.values()), {id: n for n, id in enumerate(collection.texts)}
    scores = collection.brute_force(queries)
    kept = recall([[position[id] for id in hits] for hits in ranked.values()], scores)
    report("Share of the float brute-force top 10", kept, least=0.97)
