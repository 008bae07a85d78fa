"""Whether training helped: retrieval on held-out queries, before and after."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..encoder import Encoder
from ..evaluation import evaluate
from ..index import LateInteractionIndex
from ..readers.examples import Example
from .preparing import positives_by_query

HEADLINE, EXCERPTS = "nDCG@10", "excerpt RR@10"
LEAST_DOCUMENTS = 200
EXCERPT_COUNT, EXCERPT_WORDS = 100, 6
EXCERPT_TOLERANCE = 0.05


@dataclass(frozen=True)
class TrainingReport:
    """`before` and `after` are measured on held-out queries, among `documents` documents.

    Their "excerpt RR@10" needs no labels: it asks whether a few words from a document still find it.
    So it falls when training damages a model, even if the held-out labels are as wrong as the others.
    """

    output: Path
    before: dict[str, float]
    after: dict[str, float]
    held_out_queries: int
    documents: int
    losses: list[float]

    @property
    def got_worse(self) -> bool:
        return self._change(HEADLINE) < 0 or self._change(EXCERPTS) < -EXCERPT_TOLERANCE

    def _change(self, name: str) -> float:
        return self.after.get(name, 0) - self.before.get(name, 0)

    @property
    def verdict(self) -> str:
        if self._change(EXCERPTS) < -EXCERPT_TOLERANCE:
            return "The model got WORSE: it finds documents from their own words less often. Are the labels swapped?"
        if self.got_worse:
            return "The model got WORSE on the held-out queries. Check the labels, or lower the learning rate."
        if not self.held_out_queries:
            return "No query was held out, so there is no evidence that training helped."
        doubt = " They are too few to be sure." * (self.held_out_queries < 30)
        return f"The model {'got better' if self._change(HEADLINE) else 'is no better'} on the held-out queries.{doubt}"

    def __str__(self) -> str:
        rows = [f"{name:<15}{self.before[name]:>8.4f}{self.after[name]:>8.4f}" for name in self.before]
        scope = f"{self.held_out_queries:,} held-out queries, {self.documents:,} documents, {len(self.losses):,} steps."
        return "\n".join([f"{'':<15}{'before':>8}{'after':>8}", *rows, scope, self.verdict])


class Exam:
    """The held-out queries' own positives and negatives, among enough other documents to be a search."""

    def __init__(self, held_out: Sequence[Example], training: Sequence[Example], seed: int) -> None:
        chance = random.Random(seed)
        own = {text for example in held_out for text in (example.positive, *example.negatives)}
        others = sorted({text for example in training for text in (example.positive, *example.negatives)} - own)
        self.documents = sorted(own) + chance.sample(others, min(len(others), max(0, LEAST_DOCUMENTS - len(own))))
        chance.shuffle(self.documents)
        id_of = {text: str(number) for number, text in enumerate(self.documents)}
        self.judgements = {q: {id_of[text]: 1 for text in texts} for q, texts in positives_by_query(held_out).items()}
        self._excerpts: dict[str, dict[str, int]] = {}
        for text in self.documents[:EXCERPT_COUNT]:
            words = text.split()
            start = chance.randrange(max(1, len(words) - EXCERPT_WORDS))
            self._excerpts.setdefault(" ".join(words[start : start + EXCERPT_WORDS])[:80], {})[id_of[text]] = 1

    def take(self, encoder: Encoder) -> dict[str, float]:
        with LateInteractionIndex(encoder, progress=encoder.progress) as index:
            index.add(self.documents, map(str, range(len(self.documents))))

            def measure(judgements: dict[str, dict[str, int]], measures: list[str]) -> dict[str, float]:
                queries = {query: query for query in judgements}
                return evaluate(index, queries, judgements, measures=measures, exact_sample=0, progress=False).scores

            scores = measure(self.judgements, [HEADLINE, "RR@10", "R@10"]) if self.judgements else {}
            return scores | {EXCERPTS: measure(self._excerpts, ["RR@10"])["RR@10"]}
