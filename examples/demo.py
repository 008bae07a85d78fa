"""Index the reference topics that ship with Python, and answer a few questions about the language."""

import re
import textwrap
import time
from pydoc_data.topics import topics

from colbert_rag import LateInteractionIndex

QUESTIONS = [
    "How do I leave a loop early?",
    "What happens when an assertion fails?",
    "Which values count as false?",
    "How can a function change a variable defined outside it?",
]

# Long topics repeat the short ones, and would take minutes to encode on a small machine.
chosen = {name: text for name, text in topics.items() if len(text) < 4_000}
paragraphs = {
    " ".join(paragraph.split()): name
    for name, text in chosen.items()
    for paragraph in re.split(r"\n\s*\n", text)
    if len(paragraph.split()) >= 15
}

with LateInteractionIndex() as index:
    index.add(list(paragraphs), metadatas=[{"topic": name} for name in paragraphs.values()])
    print(f"Indexed {len(index)} paragraphs from {len(chosen)} topics.")
    index.search("warm up")
    for question in QUESTIONS:
        start = time.perf_counter()
        (hit,) = index.search(question, k=1)
        milliseconds = 1_000 * (time.perf_counter() - start)
        print(f"\n{question}  [{hit.metadata['topic']}, score {hit.score:.1f}, {milliseconds:.0f} ms]")
        print(textwrap.indent(textwrap.fill(textwrap.shorten(hit.text, 400), 96), "    "))
