"""evaluate: how well an index ranks, and how much of the exact answer its fast search keeps."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import ir_measures

from . import limits
from .arguments import as_id
from .errors import InputError
from .progress import progress_bar
from .readers.documents import read_texts
from .readers.judgements import Judgements, read_judgements
from .retrieval import Index
from .threads import slices

PathLike = str | os.PathLike[str]
Run = dict[str, dict[str, float]]
MEASURES = ("nDCG@10", "RR@10", "R@100", "AP")
DEPTH = 100
EXACT_K = 10


@dataclass(frozen=True, eq=False)
class Evaluation(Mapping[str, float]):
    """A mapping from each measure's name to its mean over the judged queries."""

    scores: dict[str, float]
    queries: int
    exact_share: float | None = None
    """How much of the exact top 10 the default search returns, on a sample of the queries."""
    missing_documents: int = 0
    """Relevant documents that the index lacks, and so can never return."""

    def __getitem__(self, measure: str) -> float:
        return self.scores[str(_parse(measure))]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def __str__(self) -> str:
        lines = [f"{name:<10}{value:.4f}" for name, value in self.scores.items()] + [f"{self.queries:,} queries"]
        if self.exact_share is not None:
            lines.append(f"The fast search keeps {self.exact_share:.1%} of the exact top {EXACT_K}.")
        if self.missing_documents:
            lines.append(f"Relevant documents that are not in the index: {self.missing_documents:,}.")
        return "\n".join(lines)


def evaluate(
    index: Index,
    queries: Mapping[str, str] | PathLike,
    qrels: Mapping[str, Mapping[str, int]] | PathLike | None = None,
    *,
    split: str = "test",
    measures: Sequence[str] = MEASURES,
    run_file: PathLike | None = None,
    exact_sample: int = 100,
    progress: bool = True,
) -> Evaluation:
    """Search for every judged query, and measure the rankings. Measures are named as in ir-measures.

    `queries` is text by id, a file, or a BEIR folder, whose `split` then also serves as `qrels`.
    `qrels` is grades by query id and document id, or a TREC or BEIR file. `run_file` gets a TREC run.
    """
    parsed = [_parse(name) for name in ([measures] if isinstance(measures, str) else measures)]
    exact_sample = limits.require_count(exact_sample, "exact_sample")
    texts, judgements = load_queries(queries, qrels, split)
    relevant = {id for grades in judgements.values() for id, grade in grades.items() if grade > 0}
    missing = len(relevant) - len(index.get(relevant))
    if missing == len(relevant):
        raise InputError(f"None of the {missing:,} relevant documents is in the index. Are their ids spelt alike?")
    depth = max((measure.params.get("cutoff", DEPTH) for measure in parsed), default=DEPTH)
    ids, run = list(texts), Run()
    with progress_bar("Searching", len(ids), "queries", progress) as bar:
        for span in slices(len(ids), 32):
            for id, hits in zip(ids[span], index.search_many([texts[id] for id in ids[span]], depth), strict=True):
                run[id] = {hit.id: hit.score for hit in hits}
                bar.update()
    if run_file is not None:
        _write_run(run, Path(run_file))
    sample = [texts[id] for id in ids[:: max(1, len(ids) // max(exact_sample, 1))][:exact_sample]]
    share = _exact_share(index, sample) if sample else None
    return Evaluation(measure_run(run, judgements, [str(measure) for measure in parsed]), len(ids), share, missing)


def load_queries(
    queries: Mapping[str, str] | PathLike,
    qrels: Mapping[str, Mapping[str, int]] | PathLike | None,
    split: str,
) -> tuple[dict[str, str], Judgements]:
    """The queries that have both text and judgements, and those judgements."""
    if qrels is None and (isinstance(queries, Mapping) or not Path(queries).is_dir()):
        raise InputError("Give qrels, unless the queries are a BEIR folder.")
    if isinstance(qrels, Mapping):
        judgements = {as_id(q): {as_id(d): int(grade) for d, grade in grades.items()} for q, grades in qrels.items()}
    else:
        judgements = read_judgements(Path(queries if qrels is None else qrels), split)  # type: ignore[arg-type]
    known = (
        {as_id(id): text for id, text in queries.items()}
        if isinstance(queries, Mapping)
        else read_texts(Path(queries), "queries")
    )
    texts = {id: known[id] for id, grades in judgements.items() if id in known and grades}
    if not texts:
        raise InputError("No query has judgements. Are the query ids spelt alike in both?")
    return texts, {id: judgements[id] for id in texts}


def measure_run(run: Run, judgements: Judgements, measures: Sequence[str] = MEASURES) -> dict[str, float]:
    parsed = [_parse(name) for name in measures]
    means = ir_measures.calc_aggregate(parsed, judgements, run)
    return {str(measure): float(means[measure]) for measure in parsed}


def _parse(name: str) -> "ir_measures.Measure":
    try:
        return ir_measures.parse_measure(name)
    except (NameError, ValueError) as error:
        raise _UnknownMeasureError(f"{name!r} is not a measure. Some are {', '.join(MEASURES)}.") from error


class _UnknownMeasureError(InputError, KeyError):
    """Also a KeyError, so that `in` and `get` work on an Evaluation."""

    __str__ = Exception.__str__


def _exact_share(index: Index, queries: list[str]) -> float:
    kept = []
    for vectors in index.encode(queries, "query"):
        fast, exact = (index.search_vectors(vectors, EXACT_K, exact=exact) for exact in (False, True))
        kept += [hit.score >= exact[-1].score for hit in fast]  # by score, since copies of a text tie
    return sum(kept) / len(kept)


def _write_run(run: Run, path: Path) -> None:
    if spaced := next((id for query, hits in run.items() for id in (query, *hits) if id.split() != [id]), None):
        raise InputError(f"A TREC run cannot hold the id {spaced!r:.80}, because spaces separate its columns.")
    with path.open("w", encoding="utf-8") as stream:
        for query, hits in run.items():
            stream.writelines(
                f"{query} Q0 {id} {n} {score!r} colbert-rag\n" for n, (id, score) in enumerate(hits.items(), 1)
            )
