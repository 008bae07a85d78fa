"""The `colbert-rag` command."""

import os
import sys

from ..errors import ColBERTError
from .commands import app
from .output import printable


def main() -> None:
    try:
        app()
    except BrokenPipeError:  # as under `head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ColBERTError, OSError, ModuleNotFoundError) as error:
        for line in str(error).splitlines():
            print(f"Error: {printable(line)}", file=sys.stderr)
        sys.exit(1)
