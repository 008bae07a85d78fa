import dspy
from llama_index.core.schema import TextNode

from colbert_rag import LateInteractionIndex
from dspy_colbert import ColBERTRM
from langchain_colbert import ColBERTVectorStore
from llama_index_colbert import ColBERTIndex

from .samples import QUERY, TEXTS


def test_a_folder_written_through_each_interface_is_searched_through_all(encoder, tmp_path):
    core, langchain, llama = (
        LateInteractionIndex.open(tmp_path),
        ColBERTVectorStore(tmp_path),
        ColBERTIndex.open(tmp_path),
    )
    core.add([TEXTS["dough"]], ["dough"], [{"n": 1}])
    langchain.add_texts([TEXTS["rye"]], [{"n": 2}], ids=["rye"])
    llama.insert_nodes([TextNode(id_="sea", text=TEXTS["sea"], metadata={"n": 3}, excluded_embed_metadata_keys=["n"])])
    expected = [(id, TEXTS[id], n) for n, id in enumerate(["dough", "rye", "sea"], 1)]
    assert [(hit.id, hit.text, hit.metadata["n"]) for hit in core.search(QUERY)] == expected
    assert [(d.id, d.page_content, d.metadata["n"]) for d in langchain.similarity_search(QUERY)] == expected
    retrieved = llama.as_retriever(similarity_top_k=9).retrieve(QUERY)
    assert [(item.node_id, item.text, item.metadata["n"]) for item in retrieved] == expected
    llama.delete_ref_doc("dough")
    assert len(core) == 2


def test_dspy_retrieves_from_an_index(encoder):
    index = LateInteractionIndex(encoder)
    index.add(TEXTS.values(), TEXTS.keys(), [{"id": id} for id in TEXTS])
    with dspy.context(rm=ColBERTRM(index, where={"id": {"$ne": "rye"}})):
        assert dspy.Retrieve(k=2)(QUERY).passages == [TEXTS["dough"], TEXTS["sea"]]
