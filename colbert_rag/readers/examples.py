"""Training examples: pairs, triples or several negatives, as text or as ids, from Python or from files."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from .documents import read_texts
from .judgements import read_judgements
from .tables import Row, id_text, plain_name, read_rows

QUERY_COLUMNS = ("query", "question", "anchor", "query_id", "qid")
POSITIVE_COLUMNS = ("positive", "pos", "answer", "document", "passage", "positive_id", "pos_id", "positive_passage")
NEGATIVE_COLUMN = re.compile(r"(hard)?neg(ative)?s?(ids?|passages?)?[0-9]*")
SCORE_COLUMNS = ("scores", "label", "labels")
ERRORS_SHOWN = 10
Texts = Mapping[Any, str] | str | os.PathLike[str] | None
Lookup = Callable[[str], str | None]


class Example(NamedTuple):
    query: str
    positive: str
    negatives: tuple[str, ...] = ()
    scores: tuple[float, ...] | None = None  # a teacher's: the positive's, then each negative's


def text_lookup(texts: Texts, beir_stem: str) -> Lookup | None:
    if texts is None:
        return None
    return (
        {str(id): text for id, text in texts.items()}
        if isinstance(texts, Mapping)
        else read_texts(Path(texts), beir_stem)
    ).get


def read_examples(data: Any, queries: Lookup | None = None, collection: Lookup | None = None) -> list[Example]:
    """Every bad row is found before any is used. A BEIR folder gives the pairs of its `train` split."""
    if isinstance(data, str | os.PathLike) and Path(data).is_dir():
        queries, collection = queries or text_lookup(data, "queries"), collection or text_lookup(data, "corpus")
    examples, problems = [], []
    for row in _rows(data):
        try:
            examples += _examples(row, queries, collection)
        except InputError as error:
            problems.append(str(error))
    if problems:
        more = [f"There are {len(problems):,} bad rows in all."] * (len(problems) > ERRORS_SHOWN)
        raise InputError("\n".join(problems[:ERRORS_SHOWN] + more))
    if not examples:
        raise InputError("There are no triples or pairs to train on.")
    if all(example.positive.isdigit() for example in examples):
        raise InputError("The documents look like ids. Give the collection, and the queries if those are ids too.")
    return list(dict.fromkeys(examples))


def _rows(data: Any) -> Iterator[Row]:
    if not isinstance(data, str | os.PathLike):
        if isinstance(data, Mapping) or not isinstance(data, Iterable):
            raise InputError(
                f"The triples must be rows or a path, not {type(data).__name__}. Of a dataset, pick a split."
            )
        for number, item in enumerate(data, 1):
            cells = (
                item if isinstance(item, Mapping) else _by_position(item if isinstance(item, list | tuple) else [item])
            )
            yield Row(f"Row {number}", dict(cells))
    elif Path(data).is_dir():
        for query, grades in read_judgements(Path(data), "train").items():
            positives = [id for id, grade in grades.items() if grade > 0]
            yield from (Row(f"{data}, training query {query}", {"query": query, "positive": id}) for id in positives)
    else:
        for row in read_rows(Path(data), QUERY_COLUMNS, _text_or_ids, arrays=True):
            yield (
                row
                if row.find(QUERY_COLUMNS) or "0" not in row.cells
                else row._replace(cells=_by_position([*row.cells.values()]))
            )


def _by_position(cells: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(_positional_names(len(cells)), cells, strict=False))


def _positional_names(count: int) -> list[str]:
    return ["query", "positive", *(f"negative_{n}" for n in range(1, count - 1))]


def _text_or_ids(line: str) -> tuple[Sequence[str], str] | None:
    """MS MARCO's triples have no header. A line of bare words is an unfamiliar header, not a row."""
    cells = line.rstrip("\t").split("\t")
    return (_positional_names(len(cells)), "\t") if len(cells) > 1 and not all(map(str.isidentifier, cells)) else None


def _examples(row: Row, queries: Lookup | None, collection: Lookup | None) -> list[Example]:
    def text(value: Any, lookup: Lookup | None, what: str) -> str:
        if lookup and (value := lookup(id := id_text(value, row))) is None:
            raise row.error(f"the {what}'s id {id!r:.80} is unknown")
        if not isinstance(value, str) or not value.strip():
            raise row.error(
                f"the {what} must be text{'' if lookup else ', or an id into a collection'}, not {value!r:.80}"
            )
        return value.strip().replace("\r\n", "\n")

    def listed(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple) else [value]

    query = text(row.require(QUERY_COLUMNS), queries, "query")
    positives = [text(value, collection, "positive") for value in listed(row.require(POSITIVE_COLUMNS)) or [None]]
    cells = [cell for name, cell in row.cells.items() if NEGATIVE_COLUMN.fullmatch(plain_name(name))]
    negatives = tuple(text(v, collection, "negative") for cell in cells for v in listed(cell) if v not in (None, ""))
    if set(positives) & set(negatives):
        raise row.error("a negative is the same text as the positive")
    column = row.find(SCORE_COLUMNS)
    scores = None if column is None else _scores(row.cells[column], len(positives) + len(negatives), row)
    return [
        Example(query, positive, negatives, scores and (scores[n], *scores[len(positives) :]))
        for n, positive in enumerate(positives)
    ]


def _scores(cell: Any, count: int, row: Row) -> tuple[float, ...]:
    try:
        scores = tuple(map(float, json.loads(cell) if isinstance(cell, str) else cell))
    except (ValueError, TypeError):
        scores = ()
    if len(scores) != count or not all(map(math.isfinite, scores)):
        raise row.error(f"the scores must be a list of {count} numbers, the positive's first, not {cell!r:.80}")
    return scores
