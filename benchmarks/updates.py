"""An index built one document at a time, with a third then replaced, against one built at once."""

import numpy as np

from colbert_rag import LateInteractionIndex

from .measuring import interleaved_ms, report, search_quality
from .peer import timed


def run(collection, peers):
    documents, queries = collection.documents, collection.encoder.encode_queries(collection.queries(300))
    scores, bulk = collection.brute_force(queries), collection.build()
    grown = LateInteractionIndex(collection.encoder, progress=False)
    order = [*range(len(documents)), *np.random.default_rng(0).permutation(len(documents))[: len(documents) // 3]]
    seconds, _ = timed(lambda: [grown.add_vectors([documents[n]], [n]) for n in order])
    report("Mean time to add or replace one document, ms", 1_000 * seconds / len(order))
    recalls = [search_quality(index, queries, scores)[1] for index in (bulk, grown)]
    report(f"Recall lost against the bulk index's {recalls[0]:.3f}", recalls[0] - recalls[1], most=0.01)
    times = interleaved_ms({"bulk": bulk.search_vectors, "grown": grown.search_vectors}, queries)
    report(f"Search time over the bulk index's {times['bulk']:.2f} ms", times["grown"] / times["bulk"], most=1.5)
