"""Documents from folders of text and Markdown, from tables, and from BEIR folders."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import limits
from ..errors import InputError
from ..results import Document
from .tables import DELIMITED, JSON_LINES, Row, id_text, kind_of, lines_of, read_rows

PLAIN_TEXT = (".txt", ".text", ".md", ".markdown", ".rst")
ID_COLUMNS = ("id", "_id", "doc_id", "pid", "query_id", "qid")
TEXT_COLUMNS = ("text", "contents", "content", "passage", "query")
_NUMBER = re.compile(r"(?:0|-?[1-9][0-9]{0,14}|-0(?=\.))(\.[0-9]{1,15})?")


class Source(NamedTuple):
    path: Path
    name: str  # a text file's id, and the start of the ids of a table that has none


def find_sources(inputs: Iterable[Path]) -> tuple[list[Source], list[Path]]:
    """The files to read, and those passed over."""
    sources, skipped = [], []
    for given in inputs:
        if not given.exists():
            raise InputError(f"There is no file or folder at {given}.")
        if given.is_dir() and (given / "qrels").is_dir():
            corpus = beir_file(given, "corpus")
            sources.append(Source(corpus, corpus.name))
            continue
        for path in sorted(given.rglob("*")) if given.is_dir() else [given]:
            inside = path.relative_to(given)
            if any(part.startswith(".") for part in inside.parts):
                if not any(part.startswith(".") for part in inside.parts[:-1]):  # a hidden folder is named once
                    skipped.append(path)
            elif path.is_file() and kind_of(path) in PLAIN_TEXT + DELIMITED + JSON_LINES:
                sources.append(Source(path, Path(given.resolve().name, inside).as_posix()))
            elif path == given:
                raise InputError(
                    f"{path} is not a kind that can be read: {', '.join(PLAIN_TEXT + DELIMITED + JSON_LINES)}."
                )
            elif not path.is_dir() or path.is_symlink():
                skipped.append(path)
    return sources, skipped


def beir_file(folder: Path, stem: str) -> Path:
    for path in (folder / f"{stem}.jsonl", folder / f"{stem}.jsonl.gz"):
        if path.is_file():
            return path
    raise InputError(f"{folder} is not a BEIR folder: it has no {stem}.jsonl.")


def read_documents(
    source: Source, id_column: str | None = None, text_columns: Sequence[str] = ()
) -> Iterator[tuple[str, Document]]:
    """Each document with its place in the file. Other columns become metadata."""
    path = source.path
    if kind_of(path) in PLAIN_TEXT:
        yield str(path), Document(source.name, _whole_text(path), {"source": source.name})
        return

    def rows() -> Iterator[Row]:
        return read_rows(path, text_columns or TEXT_COLUMNS, None if id_column or text_columns else _id_then_text)

    numeric = _numeric_columns(rows()) if kind_of(path) in DELIMITED else None
    has_ids = None
    for number, row in enumerate(rows(), 1):
        id_names = [id_column] if id_column else ID_COLUMNS
        id_name = row.find(id_names)
        if has_ids is False and id_name:
            raise row.error("this row has an id, and those before it have none")
        has_ids = bool(id_name or id_column or has_ids)
        id = id_text(row.require(id_names), row) if has_ids else numbered_id(source, number)
        wanted = [[name] for name in text_columns] or [["title"]] * (id_name == "_id" and "title" in row.cells) + [
            list(TEXT_COLUMNS)
        ]
        parts = [row.require(names) for names in wanted]
        if not all(isinstance(part, str | None) for part in parts) or all(part is None for part in parts):
            raise row.error(f"the text must be a string, not {parts[-1]!r:.80}")
        used = {id_name, *(row.find(names) for names in wanted if names != ["title"])}
        metadata = {name: value for name, value in row.cells.items() if name not in used}
        if numeric is not None:
            metadata = {name: _typed(cell.strip(), name in numeric) for name, cell in metadata.items() if cell.strip()}
        elif isinstance(metadata.get("metadata"), dict):  # as BEIR and most exports nest it
            metadata = metadata.pop("metadata") | metadata
        text = " ".join(part.strip() for part in parts if part).strip()
        yield row.place, Document(id, text if numeric is None else text.replace("\r\n", "\n"), metadata)


def numbered_id(source: Source, number: int) -> str:
    return f"{source.name}#{number}"


def read_texts(path: Path, beir_stem: str) -> dict[str, str]:
    """Text by id, from a table or from one file of a BEIR folder."""
    path = beir_file(path, beir_stem) if path.is_dir() else path
    texts: dict[str, str] = {}
    for place, document in read_documents(Source(path, path.name)):
        if texts.setdefault(document.id, document.text or "") != document.text:
            raise InputError(f"{place}: the id {document.id!r:.80} has already been given another text.")
    return texts


def _whole_text(path: Path) -> str:
    pieces, size = [], 0
    for line in lines_of(path):
        pieces.append(line.replace("\r\n", "\n").replace("\r", "\n"))
        size += len(pieces[-1])
        limits.require_within(size, limits.DOCUMENT_CHARACTERS, str(path), "characters or more")
        if "\0" in line:
            raise InputError(f"{path} is not UTF-8 text (it holds zero bytes). Save it as UTF-8.")
    return "".join(pieces)


def _id_then_text(line: str) -> tuple[Sequence[str], str] | None:
    """MS MARCO's collection and query files. The digit tells an id from an unfamiliar column name."""
    cells = line.rstrip("\t").split("\t")
    is_row = len(cells) == 2 and re.fullmatch(r"\S*[0-9]\S*", cells[0].strip())
    return (("id", "text"), "\t") if is_row else None


def _numeric_columns(rows: Iterable[Row]) -> set[str]:
    """Those that lose nothing as numbers: not 007, and not a version 1.10 beside 1.9."""
    decimals: dict[str, set[int]] = {}
    padded, textual = set(), set()
    for row in rows:
        for name, cell in row.cells.items():
            if number := _NUMBER.fullmatch(cell.strip()):
                fraction = number[1] or ""
                decimals.setdefault(name, set()).add(len(fraction))
                if len(fraction) > 2 and fraction.endswith("0"):
                    padded.add(name)
            elif cell.strip():
                textual.add(name)
    return {name for name, seen in decimals.items() if name not in padded or len(seen) == 1} - textual


def _typed(cell: str, is_number: bool) -> Any:
    return cell if not is_number else float(cell) if "." in cell else int(cell)
