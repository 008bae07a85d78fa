"""The `colbert-rag` command."""

import io
import os
import sys

from ..errors import ColBERTError
from .commands import app
from .output import printable


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks a document's characters
    try:
        app()
    except BrokenPipeError:  # as under `head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ColBERTError, OSError, ModuleNotFoundError) as error:
        for line in str(error).splitlines():
            print(f"Error: {printable(line)}", file=sys.stderr)
        sys.exit(1)
