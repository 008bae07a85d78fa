"""Encoding against sentence-transformers and PyLate, on the same tokens."""

import statistics

import numpy as np

from colbert_rag import Encoder

from .measuring import median_ms, report
from .peer import timed
from .peers import model_folder

DOCUMENTS, QUERIES = 64, 40


def run(collection, peers):
    encoder, everything = collection.encoder, list(collection.texts.values())
    sample = everything[:: len(everything) // DOCUMENTS][:DOCUMENTS]
    # The peers cut a text at one window, so each is cut there for everyone.
    texts = [
        text[: document.window_spans[0, 1]]
        for text, document in zip(sample, encoder.encode_documents(sample), strict=True)
    ]
    queries = collection.queries(QUERIES)
    seconds, documents = timed(lambda: encoder.encode_documents(texts))
    milliseconds, query_vectors = median_ms(lambda query: encoder.encode_queries([query])[0], queries)
    rate = sum(map(len, documents)) / seconds
    report(f"Ours ({encoder.precision}): document vectors a second", rate)
    report("Ours: one query, ms", milliseconds)

    reference = Encoder(device="cpu", precision="float32")
    for kind, ours, exact in (
        ("documents", documents[:16], reference.encode_documents(texts[:16])),
        ("queries", query_vectors, reference.encode_queries(queries)),
    ):
        report(
            f"Mean cosine to float32, {kind}", (np.concatenate(ours) * np.concatenate(exact)).sum(1).mean(), least=0.998
        )

    job = {
        "model": model_folder(),
        "window": encoder.window,
        "documents": texts,
        "queries": queries,
    }
    for engine in filter(peers.__contains__, ("sentence-transformers", "pylate")):
        for bfloat16 in (False, True):
            # Without the instructions for it, bfloat16 is many times slower than float32.
            few = {"documents": texts[:2], "queries": queries[:5]} if bfloat16 and not _has_bfloat16() else {}
            theirs = peers.run(engine, job="encode", bfloat16=bfloat16, **job | few)
            name, their_ms = (
                f"{engine}, {'bfloat16' if bfloat16 else 'defaults'}",
                1_000 * statistics.median(theirs["query_seconds"]),
            )
            their_rate = theirs["vectors"] / theirs["document_seconds"]
            report(f"{name}: document vectors a second", their_rate)
            report(f"{name}: one query, ms", their_ms)
            report(f"Documents, times faster than {name}", rate / their_rate, least=2 if bfloat16 else 6)
            report(f"Queries, times faster than {name}", their_ms / milliseconds, least=2.5 if bfloat16 else 8)


def _has_bfloat16():
    import torch

    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
