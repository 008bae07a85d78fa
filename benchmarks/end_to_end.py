"""Text in and hits out, against PyLate with its default index."""

import statistics
import tempfile

from colbert_rag import LateInteractionIndex

from .measuring import median_ms, report
from .peer import timed
from .peers import model_folder

QUERIES = 20


def run(collection, peers):
    texts, queries = list(collection.texts.values()), collection.queries(QUERIES)
    with LateInteractionIndex(collection.encoder, progress=False) as index, tempfile.TemporaryDirectory() as folder:
        index.encoder.encode_queries(queries)  # loads the model, which is not timed for PyLate either
        seconds, _ = timed(lambda: index.add(texts))
        report(f"Indexing {len(texts):,} documents as {index.info().vectors:,} vectors, s", seconds)
        job = {"model": model_folder(), "index": folder}
        built = peers.run("pylate", job="index_texts", documents=texts, **job)
        report(f"PyLate, which cuts them to {built['vectors']:,} vectors: encoding, s", built["encoding"])
        report("PyLate: building, s", built["building"])
        report("Indexing, times faster", (built["encoding"] + built["building"]) / seconds, least=8)

        ours, _ = median_ms(index.search, queries)
        theirs = 1_000 * statistics.median(peers.run("pylate", job="answer_texts", queries=queries, **job))
        report(f"A query: {ours:.1f} ms against {theirs:,.0f} ms, times faster", theirs / ours, least=30)
