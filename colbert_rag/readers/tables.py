"""Rows of CSV, TSV and JSON Lines files, gzipped or not, as people really save them."""

import contextlib
import csv
import gzip
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import limits
from ..errors import InputError

JSON_LINES, DELIMITED = (".jsonl", ".ndjson"), (".csv", ".tsv", ".tab")
SEPARATORS = "\t,;|"
HEADER_SEARCH = 30  # lines that are not empty
LINE_CHARACTERS = 8 * limits.DOCUMENT_CHARACTERS  # room for a document with every character escaped
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_SPACING = re.compile(r"[\s_-]+")


class Row(NamedTuple):
    place: str  # the file and line, for messages
    cells: dict[str, Any]

    def find(self, names: Iterable[str]) -> str | None:
        """The column that has the first of those names, in any letter case and spacing."""
        columns = {plain_name(column): column for column in reversed(self.cells)}
        exact_or_plain = (name if name in self.cells else columns.get(plain_name(name)) for name in names)
        return next((column for column in exact_or_plain if column is not None), None)

    def require(self, names: Sequence[str]) -> Any:
        if (column := self.find(names)) is None:
            raise self.error(f"there is no {names[0]!r} column among {', '.join(map(repr, self.cells)):.200}")
        return self.cells[column]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}.")


# Given a file's first line, names the columns if that is a row of a known headerless layout.
Headerless = Callable[[str], tuple[Sequence[str], str | None] | None]


def plain_name(name: object) -> str:
    return _SPACING.sub("", str(name)).casefold()


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def lines_of(path: Path) -> Iterator[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(LINE_CHARACTERS + 1), ""), 1):
                limits.require_within(len(line), LINE_CHARACTERS, f"{path}, line {number},", "characters or more")
                yield line
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Could not read {path}: {getattr(error, 'strerror', None) or error}.") from error


def read_rows(
    path: Path, expected: Sequence[str], headerless: Headerless | None = None, arrays: bool = False
) -> Iterator[Row]:
    """The header is the first line that has one of the `expected` column names. Empty rows are passed over.

    With `arrays`, a line of JSON may be an array, whose columns are "0", "1" and so on.
    """
    if kind_of(path) in JSON_LINES:
        return _json_rows(path, arrays)
    with contextlib.closing(lines_of(path)) as lines:  # type: ignore[type-var]
        filled = ((number, line) for number, line in enumerate(lines) if line.strip(SEPARATORS + ' "\r\n'))
        opening = list(itertools.islice(filled, HEADER_SEARCH))
    if not opening:
        return iter(())
    names = set(map(plain_name, expected))
    top = next((position for position, (_, line) in enumerate(opening) if "\t" in line.rstrip()), 0)  # below any title
    layout = headerless and headerless(opening[top][1].rstrip("\r\n"))
    # In a known headerless layout, a later row that happens to say "text" is data.
    for number, line in opening[: top + 1 if layout else None]:
        splits = {
            separator: next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            for separator in SEPARATORS
        }
        fitting = [separator for separator, cells in splits.items() if names & set(map(plain_name, cells))]
        if fitting:
            usual = "," if kind_of(path) == ".csv" else "\t"
            return _delimited_rows(path, number, max(fitting, key=lambda s: (len(splits[s]), s == usual)))
    if layout:
        return _headerless_rows(path, opening[top][0] if layout[1] else 0, *layout)
    number, line = opening[0]
    raise InputError(
        f"{path} has no header with a {expected[0]!r} column. Line {number + 1} reads {line.strip()!r:.120}."
    )


def _json_rows(path: Path, arrays: bool) -> Iterator[Row]:
    for number, line in enumerate(lines_of(path), 1):
        if line.strip():
            place = f"{path}, line {number}"
            try:
                cells = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "it is nested too deeply, or holds too long a number")
                raise InputError(f"{place}: not one JSON object on one line ({cause}).") from error
            if arrays and isinstance(cells, list):
                cells = {str(position): cell for position, cell in enumerate(cells)}
            if not isinstance(cells, dict):
                raise InputError(f"{place}: each line must be a JSON object, not a {type(cells).__name__}.")
            yield Row(place, cells)


def _delimited_rows(path: Path, skipped: int, separator: str) -> Iterator[Row]:
    lines = itertools.islice(lines_of(path), skipped, None)
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    header: list[str] = []
    while True:
        place = f"{path}, line {skipped + reader.line_num + 1}"
        # The limit is the whole process's, so it is raised only while we read.
        usual_limit = csv.field_size_limit(LINE_CHARACTERS)
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(
                f"{place}: a quotation mark is unbalanced ({error}). Inside quotes, write it twice."
            ) from error
        finally:
            csv.field_size_limit(usual_limit)
        stripped = [cell.strip() for cell in cells]
        if not header:
            header = stripped
            named = [plain_name(name) for name in header if name]
            if len(set(named)) < len(named):
                raise InputError(f"{place}: the header names a column twice.")
        elif any(stripped[len(header) :]):
            raise InputError(
                f"{place}: {len(cells)} cells under {len(header)} columns. Quote text that holds {separator!r}."
            )
        elif len(cells) < len(header) and any(stripped) and any(header[len(cells) :]):
            raise InputError(f"{place}: {len(cells)} cells under {len(header)} columns.")
        elif any(stripped) and stripped != header:
            pairs = enumerate(zip(header, cells, strict=False), 1)
            yield Row(place, {name or f"column {n}": cell for n, (name, cell) in pairs if name or cell.strip()})


def _headerless_rows(path: Path, skipped: int, columns: Sequence[str], separator: str | None) -> Iterator[Row]:
    """As MS MARCO and TREC write them: nothing is quoted, unless a spreadsheet has plainly done so."""
    for number, line in enumerate(lines_of(path), 1):
        if number > skipped and line.strip():
            cells, place = line.rstrip("\r\n").split(separator), f"{path}, line {number}"
            if len(cells) < len(columns) or any(cell.strip() for cell in cells[len(columns) :]):
                raise InputError(
                    f"{place}: expected {len(columns)} cells ({', '.join(columns)}), and found {len(cells)}."
                )
            all_quoted = all(map(_QUOTED.fullmatch, cells[: len(columns)]))
            cells = [
                c[1:-1].replace('""', '"') if all_quoted or ('""' in c and _QUOTED.fullmatch(c)) else c for c in cells
            ]
            yield Row(place, dict(zip(columns, cells, strict=False)))


def id_text(value: object, row: Row) -> str:
    """Ids stay text, so that 007 survives."""
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise row.error(f"an id must be text or a whole number, not {value!r:.80}")
    return str(value).strip()
