"""Indexing and search beside SQLite FTS5: a million synthetic documents, and ranking quality on public sets.

Usage: python benchmarks/search.py WORDS     (the file of `make-text words 500`)
"""

import json
import math
import re
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from measure import FACEREDUCE, SHARED, hardware, measured, median_seconds, row, table

from facereduce.jobs.index.search import Index


def fts5(documents: Path, database: Path) -> Callable[[str], list[str]]:
    connection = sqlite3.connect(database)
    connection.execute("CREATE VIRTUAL TABLE documents USING fts5(id UNINDEXED, title, body)")
    with connection, documents.open() as lines:
        connection.executemany("INSERT INTO documents VALUES (:id, :title, :body)", map(json.loads, lines))

    def search(text: str) -> list[str]:
        query = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", text))
        return [
            id
            for (id,) in connection.execute(
                "SELECT id FROM documents WHERE documents MATCH ? ORDER BY rank LIMIT 10", [query]
            )
        ]

    return search


def quality(search: Callable[[str], list[str]], queries: Path) -> tuple[str, str]:
    gains, hits = [], []
    for query in map(json.loads, queries.read_text().splitlines()):
        found = [id in query["relevant"] for id in search(query["text"])]
        ideal = sum(1 / math.log2(rank + 2) for rank in range(min(10, len(query["relevant"]))))
        gains.append(sum(right / math.log2(rank + 2) for rank, right in enumerate(found)) / ideal)
        hits.append(any(found))
    return f"{sum(gains) / len(gains):.3f}", f"{sum(hits) / len(hits):.1%}"


def main(scratch: Path) -> None:
    print(hardware())
    table("", "nDCG@10", "In the top ten", "FTS5 nDCG@10", "FTS5 in the top ten")
    for name in "cranfield", "xquad":
        documents, queries = SHARED / f"data/text/{name}.jsonl", SHARED / f"data/text/{name}-queries.jsonl"
        measured(*FACEREDUCE, "index", documents, "-o", scratch / name, "--local")
        index = Index(scratch / name)
        ours = quality(lambda text, index=index: [id for id, _ in index.search(text)], queries)
        row(name, *ours, *quality(fts5(documents, scratch / f"{name}.db"), queries))

    with open(sys.argv[1]) as words, (scratch / "million.jsonl").open("w") as documents:
        for number in range(1_000_000):
            title, *body = (line.strip() for line in islice(words, 4))
            documents.write(json.dumps({"id": f"doc{number}", "title": title, "body": " ".join(body)}) + "\n")
    indexing = measured(*FACEREDUCE, "index", scratch / "million.jsonl", "-o", scratch / "million").seconds
    began = time.perf_counter()
    peer = fts5(scratch / "million.jsonl", scratch / "million.db")
    table("A million documents of 48 words, seconds", "facereduce, whole process", "FTS5, in process")
    row("Indexing", indexing, time.perf_counter() - began)
    for label, query in (
        ("One word", title.split()[-1]),
        ("Twelve words", title),
        ("A phrase", f'"{" ".join(title.split()[:3])}"'),
    ):
        seconds = median_seconds(*FACEREDUCE, "search", scratch / "million", query)
        began = time.perf_counter()
        peer(query)
        row(label, f"{seconds:.2f}", f"{time.perf_counter() - began:.2f}" if '"' not in query else "")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
