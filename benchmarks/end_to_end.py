"""Text in and hits out, against PyLate with its default index."""

import statistics
import tempfile

from colbert_rag import LateInteractionIndex

from .measuring import median_ms, report
from .peer import timed
from .peers import index_folder, model_folder

INDEXED, QUERIES = 100, 20


def run(collection, peers):
    encoder, queries = collection.encoder, collection.queries(QUERIES)
    ours, _ = median_ms(collection.with_text(LateInteractionIndex(encoder)).search, queries)
    peers.build("pylate", collection)
    job = {"model": model_folder(), "index": index_folder("pylate", collection), "queries": queries}
    theirs = 1_000 * statistics.median(peers.run("pylate", job="answer_texts", **job))
    report(f"A query: {ours:.1f} ms against {theirs:,.0f} ms, times faster", theirs / ours, least=30)

    texts = list(collection.texts.values())[:INDEXED]
    with LateInteractionIndex(encoder, progress=False) as index, tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(lambda: index.add(texts))
        report(f"Indexing {len(texts)} documents as {index.info().vectors:,} vectors, s", seconds)
        built = peers.run("pylate", job="index_texts", model=model_folder(), index=folder, documents=texts)
    report(f"PyLate, which cuts them to {built['vectors']:,} vectors: encoding, s", built["encoding"])
    report("PyLate: building, s", built["building"])
    report("Indexing, times faster", (built["encoding"] + built["building"]) / seconds, least=8)
