import csv
import gzip

import pytest

from colbert_rag import Document, InputError
from colbert_rag.readers.documents import Source, read_documents

EXPECTED = [
    Document("007", "Bread, and\nbutter", {"year": 2020, "zip": "01234"}),
    Document("8", 'A "tram"', {"zip": "12345"}),
]
CLEAN = 'id,text,year,zip\n007,"Bread, and\nbutter",2020,01234\n8,"A ""tram""",,12345\n'


def read(tmp_path, name, content, *options):
    data = content.encode() if isinstance(content, str) else content
    (path := tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return [document for _, document in read_documents(Source(path, name), *options)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("CLEAN.CSV.gz", CLEAN),
        ("windows.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("title.csv", "Our documents, 2020\n,,,\n\n" + CLEAN + ",,,\n\n"),
        ("case.csv", CLEAN.replace("id,text", " ID , Text")),
        ("semicolons.csv", 'sep=;\nid;text;year;zip;\n007;"Bread, and\nbutter";2020;01234;\n8;"A ""tram""";;12345;\n'),
        ("tabs.tsv", 'id\ttext\tyear\tzip\n007\t"Bread, and\nbutter"\t2020\t01234\n8\tA "tram"\t\t12345'),
        (
            "lines.jsonl",
            '{"ID": "007", "Text": "Bread, and\\nbutter", "year": 2020, "zip": "01234"}\n\n'
            '{"id": 8, "text": "A \\"tram\\"", "metadata": {"zip": "12345"}}',
        ),
    ],
    ids=lambda value: value[:14],
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, name, content):
    assert read(tmp_path, name, content) == EXPECTED


def test_other_layouts(tmp_path):
    resaved = 'A title\n\n"1"\t"a"\n2\t"a ""b"""\n'
    assert read(tmp_path, "resaved.tsv", resaved) == [Document("1", "a"), Document("2", 'a "b"')]
    assert read(tmp_path, "collection.tsv", '0\t"Quoted" start\n1\ttext\n') == [
        Document("0", '"Quoted" start'),
        Document("1", "text"),
    ]
    assert read(tmp_path, "corpus.jsonl", '{"_id": "1", "title": "T", "text": "B"}') == [
        Document("1", "T B", {"title": "T"})
    ]
    assert read(tmp_path, "named.csv", "key,a,b\nk,x,y\n", "KEY", ["b", "a"]) == [Document("k", "y x")]
    assert [d.metadata["v"] for d in read(tmp_path, "v.csv", "text,v\na,1.10\nb,1.9\n")] == ["1.10", "1.9"]
    limit = csv.field_size_limit()
    assert read(tmp_path, "long.csv", "text\n" + "x" * 200_000) == [Document("long.csv#1", "x" * 200_000)]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,body\n1,x\n", "no header with a 'text' column. Line 1 reads 'id,body'"),
        ("a.tsv", "key\tbody\n1\tx\n", "no header"),
        ("a.csv", "id,text\n1,one, two\n", "line 2: 3 cells under 2 columns"),
        ("a.csv", 'id,text\n1,fine\n2,"open\n3,more\n', "line 3: a quotation mark is unbalanced"),
        ("a.csv", "id,text,Text\n1,a,b\n", "line 1: the header names a column twice"),
        ("a.csv", "id,text\n,a\n", "line 2: an id must be"),
        ("a.csv", "id,text\n1,café\n".encode("cp1252"), "not UTF-8"),
        ("a.txt", "text".encode("utf-16-le"), "not UTF-8"),
        ("a.tsv", "1\tfine\n2\n", "line 2: expected 2 cells"),
        ("a.jsonl", '{"id": 1, "text": "a"}\n{"text": "b"}', "line 2: there is no 'id' column"),
        ("a.jsonl", '{"text": 5}', "line 1: the text must be a string"),
        ("a.jsonl", "[" * 100_000, "line 1: not one JSON object"),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_names_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)
