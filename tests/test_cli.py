import json
import sys

import pytest

from colbert_rag import LateInteractionIndex
from colbert_rag.cli import main

from .samples import QUERY, TEXTS, run_python


@pytest.fixture
def run(monkeypatch, capsys, tmp_path, encoder):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["colbert-rag", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr()
        assert exit.value.code == status, printed.err
        return printed

    return run


def test_index_update_search_and_delete(run, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    (notes / "dough.md").write_text(TEXTS["dough"])
    (notes / "photo.png").touch()
    (notes / "rows.csv").write_text(f"text,year\n{TEXTS['rye']},2019\n{TEXTS['sea']},2021\n{TEXTS['train']},2022\n")
    first = run("index", "store", "notes")
    assert "4 documents, 4 of them new" in first.out and "photo.png" in first.err
    (notes / "rows.csv").write_text(f"text,year\n{TEXTS['sea']},2021\n{TEXTS['rye']},2020\n")
    assert "0 of them new. The index holds 3" in run("index", "store", "notes").out

    hits = [
        json.loads(line)
        for line in run("search", "store", QUERY, "--json", "--where", '{"year": {"$gte": 2020}}').out.splitlines()
    ]
    assert [(hit["text"], hit["metadata"]) for hit in hits] == [
        (TEXTS["rye"], {"year": 2020}),
        (TEXTS["sea"], {"year": 2021}),
    ]
    assert TEXTS["dough"] in run("search", "store", QUERY, "-k", 1).out
    (tmp_path / "queries.tsv").write_text(f"1\t{QUERY}\n")
    (tmp_path / "qrels").write_text("1 0 notes/dough.md 1\n")
    assert json.loads(run("evaluate", "store", "queries.tsv", "qrels", "--json").out)["scores"]["AP"] == 1
    assert "Deleted 1" in run("delete", "store", "notes/dough.md").out
    assert "bytes" in run("compact", "store").out and "whole" in run("verify", "store").out
    assert json.loads(run("info", "store", "--json").out)["documents"] == 2


def test_control_characters_and_markup_print_as_text(run, tmp_path):
    LateInteractionIndex.open(tmp_path / "store").add(
        ["\x1b]0;title\x07 [bold]bread[/bold] \u202e \ud800"], ["a\x1b[2J"]
    )
    printed = run("search", "store", "bread").out
    assert r"a\x1b[2J" in printed and r"\x1b]0;title\x07 [bold]bread[/bold] \u202e \ud800" in printed


def test_mistakes_get_one_line_and_change_nothing(run, tmp_path):
    (tmp_path / "twice.csv").write_text("id,text\n1,a\n1,b\n")
    for arguments, cause in [
        (("index", "store", "twice.csv"), "twice.csv, line 3: the id '1' is also at twice.csv, line 2"),
        (("index", "store", "missing"), "no file or folder at missing"),
        (("search", "store", "q"), "There is no index"),
        (("compact", "store"), "There is no index"),
        (("delete", "store"), "Give the ids"),
        (("delete", "store", "--where", "{year: 1}"), "must be JSON"),
    ]:
        (line,) = run(*arguments, status=1).err.splitlines()
        assert cause in line
    assert not (tmp_path / "store").exists()


def test_finetune(run, tiny_folder, tmp_path):
    (tmp_path / "triples.tsv").write_text("".join(f"w{n}\tw{n} w9\tw{n + 1} w8\n" for n in range(4)))
    assert "held-out" in run("finetune", "triples.tsv", "tuned", "--model", tiny_folder).out
    assert "already holds a model" in run("finetune", "triples.tsv", "tuned", status=1).err


def test_help_imports_nothing_heavy():
    code = """
        import atexit, sys
        atexit.register(lambda: print("loaded:", *{"numpy", "numba", "torch"} & sys.modules.keys()))
        from colbert_rag.cli import main
        main()
    """
    assert run_python(code, "--help").stdout.endswith("loaded:\n")
