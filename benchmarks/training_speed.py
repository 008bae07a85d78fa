"""Training on a CPU against PyLate's defaults: the same triples, batch size and checkpoint."""

import random
import tempfile
from pathlib import Path

from colbert_rag.evaluation import load_queries
from colbert_rag.readers.examples import Example
from colbert_rag.training import fitting, preparing
from colbert_rag.training.model import Preprocessor, load_for_training

from .measuring import report
from .peer import timed
from .peers import model_folder

TRIPLES, BATCH = 32, 16
WINDOW = 180  # where PyLate cuts this checkpoint's documents


def run(collection, peers):
    (folder,), texts, chance = collection.folders, collection.texts, random.Random(0)
    queries, judgements = load_queries(folder, None, "test")
    pairs = [(queries[q], texts[id]) for q, grades in judgements.items() for id, grade in grades.items() if grade > 0]
    others = chance.sample(list(texts.values()), TRIPLES)
    triples = [(*pair, other) for pair, other in zip(chance.sample(pairs, TRIPLES), others, strict=True)]
    rows, model = (
        [Example(q, positive, (negative,)) for q, positive, negative in triples],
        load_for_training(model_folder(), None),
    )
    with tempfile.TemporaryDirectory() as output:
        plan = (
            Preprocessor(model, WINDOW),
            rows,
            preparing.positives_by_query(rows),
            fitting.Schedule(1, 1e-5, BATCH, 0),
        )
        ours, _ = timed(lambda: fitting.fit(model, *plan, "cpu", Path(output), progress=False))
        theirs = peers.run("pylate", job="train", model=model_folder(), triples=triples, batch=BATCH, output=output)
    report(f"{TRIPLES} triples: {ours:.1f} s against PyLate's {theirs:.1f} s, times faster", theirs / ours, least=2)
