"""Reranking stored passages, query encoding included, against a cross-encoder of BERT-base's shape."""

import random

from sentence_transformers import CrossEncoder

from colbert_rag import LateInteractionIndex

from .measuring import median_ms, report
from .peer import timed
from .peers import model_folder

PASSAGES, SAMPLE, QUERIES = 1_000, 64, 100


def run(collection, peers):
    index, chance = collection.with_text(LateInteractionIndex(collection.encoder, progress=False)), random.Random(0)
    ids = list(collection.texts)
    jobs = [(query, chance.sample(ids, PASSAGES)) for query in collection.queries(QUERIES)]
    ours, _ = median_ms(lambda job: index.search(job[0], ids=job[1]), jobs)
    report(f"Ours: {PASSAGES:,} passages, ms", ours)

    model = CrossEncoder(str(model_folder()), num_labels=1, device="cpu")  # its head is untrained, which takes as long
    pairs = [(jobs[0][0], collection.texts[id]) for id in jobs[0][1][:SAMPLE]]
    pairs.sort(key=lambda pair: len(pair[1]))
    model.predict(pairs[:1])
    # Small batches of a sorted sample are padded about as little as default batches of the whole list.
    theirs = timed(lambda: model.predict(pairs, batch_size=4))[0] * PASSAGES / SAMPLE
    report(f"The cross-encoder, scaled up from {SAMPLE} passages, s", theirs)
    report("Times faster", 1_000 * theirs / ours, least=5_000)
