"""Recall and size away from the defaults: other kinds of vectors, k=100, two bits, pooling and two threads."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from colbert_rag import LateInteractionIndex, evaluate

from .collection import brute_force
from .measuring import report, search_quality
from .peer import timed

QUERIES = 300
OFFSET = 4  # times a vector's length, which puts every cosine near 0.95, as in some newer checkpoints


def run(collection, peers):
    queries = collection.encoder.encode_queries(collection.queries(QUERIES))
    documents, scores, index = collection.documents, collection.brute_force(queries), collection.build()

    def quality(name, index, least, queries=queries, scores=scores, **options):
        milliseconds, recall = search_quality(index, queries, scores, **options)
        report(f"{name} ({milliseconds:.1f} ms): recall", recall, least=least)

    quality("k=100", index, 0.96, k=100)
    quality("`exact=True`", index, None, queries[:60], exact=True)

    def search_all(_=None):
        for query in queries:
            index.search_vectors(query)

    with ThreadPoolExecutor(2) as pool:
        gains = [2 * timed(search_all)[0] / timed(lambda: list(pool.map(search_all, range(2))))[0] for _ in range(7)]
    report("Throughput of two threads over one", np.median(gains), least=1.7)

    small = collection.build(bits=2)
    quality("`bits=2`", small, 0.94)
    report("`bits=2`: bytes a vector", small.info().bytes_on_disk / small.info().vectors, most=46)
    no_ids = [dataclasses.replace(d, token_ids=np.full_like(d.token_ids, -1)) for d in documents]
    quality("No token ids", collection.build(documents=no_ids), 0.96)

    def shifted(vectors):
        moved = vectors + OFFSET / vectors.shape[1] ** 0.5
        return moved / np.linalg.norm(moved, axis=1, keepdims=True)

    bunched, asked = (
        [dataclasses.replace(d, vectors=shifted(d.vectors)) for d in documents],
        list(map(shifted, queries[:100])),
    )
    quality("A large shared offset", collection.build(documents=bunched), 0.96, asked, brute_force(bunched, asked))

    if len(collection.folders) == 1:
        measured = []
        for factor in (1, 2):
            with LateInteractionIndex(collection.encoder, pool_factor=factor, progress=False) as pooled:
                pooled.add_vectors(documents, collection.texts.keys())
                result = evaluate(pooled, collection.folders[0], measures=["nDCG@10"], exact_sample=0, progress=False)
                measured.append((pooled.info().vectors, result["nDCG@10"]))
        report("`pool_factor=2`: share of the vectors", measured[1][0] / measured[0][0], most=0.505)
        report("`pool_factor=2`: nDCG@10 lost", measured[0][1] - measured[1][1], most=0.01)
