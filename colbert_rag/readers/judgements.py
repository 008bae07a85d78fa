"""Relevance judgements, as BEIR and TREC write them."""

import re
from collections.abc import Sequence
from pathlib import Path

from .tables import id_text, read_rows

Judgements = dict[str, dict[str, int]]
QUERY_COLUMNS = ("query-id", "qid", "query", "topic")
DOCUMENT_COLUMNS = ("corpus-id", "doc-id", "pid", "docno", "document-id")
GRADE_COLUMNS = ("score", "relevance", "rel", "label", "grade")
_GRADE = re.compile(r"\s*([-+]?[0-9]{1,9})(\.0*)?\s*")


def read_judgements(path: Path, split: str = "test") -> Judgements:
    """From a file, or from that split of a BEIR folder."""
    judgements: Judgements = {}
    for row in read_rows(path / "qrels" / f"{split}.tsv" if path.is_dir() else path, QUERY_COLUMNS, _trec_layout):
        query, document = (id_text(row.require(names), row) for names in (QUERY_COLUMNS, DOCUMENT_COLUMNS))
        if not (grade := _GRADE.fullmatch(str(row.require(GRADE_COLUMNS)))):
            raise row.error(f"a grade must be a whole number, not {row.require(GRADE_COLUMNS)!r:.80}")
        if judgements.setdefault(query, {}).setdefault(document, int(grade[1])) != int(grade[1]):
            raise row.error(f"document {document!r:.80} already has another grade for query {query!r:.80}")
    return judgements


def _trec_layout(line: str) -> tuple[Sequence[str], str | None] | None:
    cells = line.split()
    if len(cells) == 4 and cells[1] in ("0", "Q0") and _GRADE.fullmatch(cells[3]):
        return ("qid", "iteration", "docno", "rel"), None
    is_three = len(line.strip().split("\t")) == 3 and _GRADE.fullmatch(cells[-1])
    return (("qid", "docno", "rel"), "\t") if is_three else None
