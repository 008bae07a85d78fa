"""Hits for a terminal and for other programs. A document's text is only ever shown, never obeyed."""

import json
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from ..results import Explanation, Hit

EXCERPT = 400  # characters
STRONG_MATCH = 0.7  # of the best match's score
# Control characters, the marks that reorder text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def json_line(hit: "Hit") -> str:
    fields = {"id": hit.id, "score": hit.score, "text": hit.text, "metadata": hit.metadata, "span": hit.span}
    return json.dumps(_as_json(fields))


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_as_json(member) for member in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def show_hit(rank: int, hit: "Hit", explanation: "Explanation | None") -> None:
    typer.echo(f"{rank}. {typer.style(printable(hit.id), bold=True)}  {hit.score:.2f}")
    text = hit.text or ""
    start, stop = hit.span or (0, 0)
    matches = [match for match in explanation.matches if match.span[0] < match.span[1]] if explanation else []
    bar = STRONG_MATCH * max((match.score for match in matches), default=0)
    strong = sorted({match.span for match in matches if match.score >= bar})
    if strong and stop - start > EXCERPT:
        densest = max(strong, key=lambda span: sum(span[0] <= other[0] < span[0] + EXCERPT * 0.8 for other in strong))
        start = max(
            start,
            text.rfind(" ", max(0, densest[0] - EXCERPT // 5), max(0, densest[0] - EXCERPT // 10)) + 1,
            densest[0] - EXCERPT // 5,
        )
    stop = min(stop, start + EXCERPT)
    pieces, position = ["…" * (start > 0)], start
    for first, last in strong:
        if position <= first and last <= stop:
            pieces += [
                _flowed(text[position:first]),
                typer.style(_flowed(text[first:last]), fg="yellow", bold=True),
            ]
            position = last
    typer.echo(f"   {''.join(pieces)}{_flowed(text[position:stop])}{'…' * (stop < len(text))}\n")


def _flowed(text: str) -> str:
    return printable(re.sub(r"[ \t\r\n]+", " ", text))
