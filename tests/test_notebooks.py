import re

import nbformat
import pytest
from nbclient import NotebookClient

from .samples import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def printed(notebook):
    return "".join(output.get("text", "") for output in outputs(notebook))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_runs_from_top_to_bottom(path, encoder, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored = [output.output_type for output in outputs(notebook) if output.output_type != "stream"]
    assert printed(notebook) and all(output.get("name") != "stderr" for output in outputs(notebook))
    assert not re.search(r"/(home|root|tmp|Users)/|site-packages", path.read_text(encoding="utf-8"))

    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
    assert [output.output_type for output in outputs(notebook) if output.output_type != "stream"] == stored
    assert "WORSE" not in printed(notebook)
