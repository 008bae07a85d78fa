"""A new process to its first answer, with the caches warm and with no kernel yet compiled. Run `main-job` first."""

import os
import statistics
import subprocess
import sys
import tempfile

from .main_job import saved_index
from .measuring import report
from .peer import timed
from .peers import model_folder

OURS = "import sys, colbert_rag; colbert_rag.LateInteractionIndex.load(sys.argv[1]).search('what causes fever?')"
THEIRS = """
import sys, sentence_transformers
sentence_transformers.MultiVectorEncoder(sys.argv[1], device='cpu').encode_query(['what causes fever?'])
"""


def run(collection, peers):
    def seconds(code, folder, **variables):
        command = [sys.executable, "-c", code, folder]
        return timed(lambda: subprocess.run(command, env=os.environ | variables, check=True, capture_output=True))[0]

    runs = [(seconds(OURS, saved_index(collection)), seconds(THEIRS, model_folder())) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    report("sentence-transformers, to its first query vector, s", theirs)
    report("Ours, to its first answer, s", ours, most=round(theirs, 1))
    with tempfile.TemporaryDirectory() as empty:
        cold = seconds(OURS, saved_index(collection), NUMBA_CACHE_DIR=empty)
    report("Compiling the encoder's and the search's kernels, s", cold - ours, most=10)
