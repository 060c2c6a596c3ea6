"""BM25 search. It starts no Ray, and reads only the row groups that hold the query's terms."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError, Result
from facereduce.jobs.index import BLOCKS, FIELDS, SCHEMA, ids_key
from facereduce.jobs.index.query import Query, Words, parse
from facereduce.jobs.index.tokens import Token, Tokenizer
from facereduce.jobs.results.names import whole_name
from facereduce.toolkit import Location, Lookup, printable, rows_of

K1, B = 1.2, 0.75


class Index:
    def __init__(self, location: "str | os.PathLike[str] | Location") -> None:
        self._result = Result(location)
        if self._result.job != "BuildIndex":
            raise FacereduceError(f"{self._result.location} is not an index: it is the output of {self._result.job}.")
        self._whole_names: bool = self._result.about["whole_names"]
        self._tokenizer = Tokenizer(self._result.about["stem"])
        self._lookup = Lookup(self._result)

        blocks = self._rows(BLOCKS, ["block", "lengths"]).sort_by("block")
        self._blocks, sizes = blocks["block"].to_numpy(), _flat(blocks, "lengths")
        self._firsts, self._size = sizes.cumsum() - sizes, int(sizes.sum())
        documents: Counter[str] = Counter()
        tokens: Counter[str] = Counter()
        for row in self._rows(FIELDS, ["ids", "lengths"]).to_pylist():
            documents[row["ids"][0]] += row["lengths"][0]
            tokens[row["ids"][0]] += row["lengths"][1]
        self._mean_length = {field: tokens[field] / max(1, documents[field]) for field in sorted(documents)}
        self._unnamed_fields = self._mean_length.keys() & {"name"} if self._whole_names else self._mean_length.keys()

    def search(self, query: str, top: int | None = None) -> list[tuple[str, float]]:
        """Ids and scores, best first and then by id. `top` is 10 by default, and 0 or an index of photos gives all."""
        query = printable(query)  # as a path that is not UTF-8 is stored
        top = (0 if self._whole_names else 10) if top is None else top
        parsed = self._photo_query(query) if self._whole_names else parse(query, self._mean_length.keys())
        if not (found := self._evaluate(parsed)):
            return []
        documents = np.flatnonzero(found[0])
        scores = found[1][documents].round(4)
        if 0 < top < len(documents):
            in_reach = scores >= np.partition(scores, -top)[-top]
            documents, scores = documents[in_reach], scores[in_reach]
        hits = pa.table({"id": self._ids(documents), "score": scores})
        order = [("score", "descending"), ("id", "ascending")]
        hits = hits.take(
            pc.select_k_unstable(hits, top, order) if 0 < top < len(hits) else pc.sort_indices(hits, order)
        )
        return list(zip(hits["id"].to_pylist(), hits["score"].to_pylist(), strict=True))

    def _photo_query(self, query: str) -> Query:
        def is_name(text: str) -> bool:
            return any(len(self._rows(f"{field}\0{whole_name(text)}", [])) for field in ("name", "folder"))

        for name in query, query.removeprefix("name:"):
            if len(self._rows(f"name\0{whole_name(name)}", [])):  # a name needs no quotes when it is the whole query
                return Words("name", name, True)
        return parse(query, self._mean_length.keys(), is_name)

    def entries(self) -> Iterator[dict[str, Any]]:
        """Each (field, term) with its documents in input order, and their frequencies and positions."""
        rows = (row for table in self._result.batches() for row in rows_of(table) if row["key"][0] != "\0")
        firsts = dict(zip(self._blocks.tolist(), self._firsts.tolist(), strict=True))
        for key, blocks in groupby(rows, lambda row: row["key"]):
            entry: dict[str, Any] = dict(zip(("field", "term"), key.split("\0", 1), strict=True))
            entry |= {"documents": [], "frequencies": [], "positions": []}
            for row in blocks:
                positions = iter(row["positions"])
                entry["documents"] += [self._all_ids[firsts[row["block"]] + number] for number in row["documents"]]
                entry["frequencies"] += row["frequencies"]
                entry["positions"] += [[next(positions) for _ in range(count)] for count in row["frequencies"]]
            yield entry

    @cached_property
    def _all_ids(self) -> list[str]:
        return self._ids(np.arange(self._size)).to_pylist()

    def _evaluate(self, query: Query) -> tuple[np.ndarray, np.ndarray] | None:
        """Which documents match, and their scores. None if the query has no words, as in `?`."""
        matches, scores = np.zeros(self._size, bool), np.zeros(self._size)
        return (matches, scores) if self._add(query, matches, scores) else None

    def _add(self, query: Query, matches: np.ndarray, scores: np.ndarray) -> bool:
        if isinstance(query, Words):
            phrases = self._phrases(query)
            for phrase in phrases:
                for field in [query.field] if query.field else self._unnamed_fields:
                    documents, gains = self._bm25(field, phrase)
                    matches[documents] = True
                    scores[documents] += gains
            return bool(phrases)
        if query.operator == "OR" or (query.operator == "AND" and len(query.operands) == 1):
            return any([self._add(operand, matches, scores) for operand in query.operands])  # noqa: C419
        results = filter(None, map(self._evaluate, query.operands))
        if not (first := next(results, None)):
            return False
        own, gains = reduce(lambda a, b: (a[0] & b[0], a[1] + b[1]), results, first)
        matches |= ~own if query.operator == "NOT" else own
        scores += 0 if query.operator == "NOT" else gains * own
        return True

    def _phrases(self, words: Words) -> list[list[Token]]:
        if self._whole_names:
            return [[(name, 0)]] if (name := whole_name(words.text)) else []
        tokens = self._tokenizer.tokens(words.text, for_query=True)[0]
        if words.is_phrase or words.field:
            return [tokens] if tokens else []
        return [[token] for token in tokens]

    def _bm25(self, field: str, phrase: list[Token]) -> tuple[np.ndarray, np.ndarray]:
        columns = ["block", "documents", "frequencies", "lengths", *["positions"] * (len(phrase) > 1)]
        tables = [self._rows(f"{field}\0{term}", columns) for term, _ in phrase]
        documents, counts, lengths = (
            self._documents(tables[0]),
            _flat(tables[0], "frequencies"),
            _flat(tables[0], "lengths"),
        )
        if len(phrase) > 1:
            # Each occurrence as (document, where the phrase would begin) in one integer.
            starts = (
                (np.repeat(self._documents(table), _flat(table, "frequencies")) << 32) + _flat(table, "positions") - at
                for table, (_, at) in zip(tables, phrase, strict=True)
            )
            common = reduce(lambda a, b: np.intersect1d(a, b, assume_unique=True), starts)
            counts = np.bincount(common >> 32, minlength=self._size)[documents]
            documents, lengths, counts = documents[counts > 0], lengths[counts > 0], counts[counts > 0]
        rarity = np.log1p((self._size - len(documents) + 0.5) / (len(documents) + 0.5))
        norm = K1 * (1 - B + B * lengths / (self._mean_length[field] or 1))
        return documents, rarity * (K1 + 1) * counts / (counts + norm)

    def _documents(self, postings: pa.Table) -> np.ndarray:
        firsts = self._firsts[np.searchsorted(self._blocks, postings["block"].to_numpy())]
        return np.repeat(firsts, pc.list_value_length(postings["documents"]).to_numpy()) + _flat(postings, "documents")

    def _ids(self, documents: np.ndarray) -> pa.ChunkedArray:
        """Of ascending document numbers."""
        edges = np.searchsorted(documents, np.append(self._firsts, self._size))
        return pa.chunked_array(
            [
                self._rows(ids_key(self._blocks[at]), ["ids"])["ids"][0].values.take(
                    documents[edges[at] : edges[at + 1]] - self._firsts[at]
                )
                for at in np.flatnonzero(np.diff(edges))
            ],
            pa.string(),
        )

    def _rows(self, key: str, columns: Sequence[str]) -> pa.Table:
        rows = self._lookup.rows(key, columns)
        return SCHEMA.empty_table() if rows is None else rows


def _flat(table: pa.Table, column: str) -> np.ndarray:
    return pc.list_flatten(table[column]).to_numpy()
