"""The job that writes an index."""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError, Records, Result, run
from facereduce.jobs.index import BLOCKS, FIELDS, SCHEMA, ids_key
from facereduce.jobs.index.documents import ID, Documents, PhotoNames
from facereduce.jobs.index.tokens import Token, Tokenizer, WordTokens, one_by_one
from facereduce.jobs.results.face_rows import FaceJob, is_face_rows
from facereduce.jobs.results.names import whole_name
from facereduce.toolkit import (
    Column,
    Location,
    Output,
    Parquet,
    Sources,
    asks_for_one_file,
    comparable_name,
    list_inputs,
)

_SEEN = "\0seen\0"  # before each id, so that its repeats meet at one reducer


def build_index(
    inputs: Sources,
    output: str,
    id: Column | None = None,
    fields: Sequence[str] = (),
    stem: str | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    **options: Any,
) -> Result:
    if asks_for_one_file(Location.parse(output)):
        raise FacereduceError(f"an index is a folder, so {output} must not end in a file's suffix.")
    first = next((file for file in list_inputs(inputs, Records(), Location.parse(output)) if file.is_readable()), None)
    of_photos = first and not id and not fields and is_face_rows(first)
    job = BuildIndex(PhotoNames() if of_photos else Documents(id, fields, delimiter, encoding), stem)
    return run(job, inputs, output, **options)


class BuildIndex(FaceJob):
    output_settings = Output(Parquet(row_group_bytes=1 << 20))  # a search reads whole row groups

    def __init__(self, documents: Documents | PhotoNames, stem: str | None) -> None:
        Tokenizer(stem)  # an unknown language fails now
        self.input_format, self.stem = documents, stem
        self.whole_names = isinstance(documents, PhotoNames)

    def setup(self) -> None:
        self._tokenizer = Tokenizer(self.stem)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        ids = batch[ID].combine_chunks()
        block = int.from_bytes(blake2b("\0".join(ids.to_pylist()).encode(), digest_size=8).digest(), signed=True)
        rows = [{"key": BLOCKS, "lengths": [len(ids)]}, {"key": ids_key(block), "ids": ids.to_pylist()}]
        tables = [_filled({"key": pc.binary_join_element_wise(_SEEN, ids, "")}, block)]
        for name in batch.column_names[1:]:
            column, field = batch[name].combine_chunks(), comparable_name(name)
            if self.whole_names:
                postings, lengths = _postings(
                    column, partial(one_by_one, self._whole_name if field == "name" else _whole)
                )
            else:
                postings, lengths = _postings(pc.ascii_split_whitespace(column), self._tokenizer.tokens_of_words)
            tables.append(_filled(postings | {"key": pc.binary_join_element_wise(field, postings["key"], "\0")}, block))
            rows.append(
                {"key": FIELDS, "ids": [field], "lengths": [int(np.count_nonzero(lengths)), int(lengths.sum())]}
            )
        return pa.concat_tables([*tables, pa.Table.from_pylist([row | {"block": block} for row in rows], SCHEMA)])

    def _whole_name(self, text: str) -> tuple[list[Token], int]:
        return ([], 1) if self.forgotten.has_name(text) else _whole(text)

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        is_id = pc.starts_with(batch["key"], _SEEN)
        ids = batch["key"].filter(is_id)
        if len(ids) > 1 and len(repeats := ids[1:].filter(pc.equal(ids[1:], ids[:-1]))):
            raise FacereduceError(
                f"the id {repeats[0].as_py().removeprefix(_SEEN)!r} is given to more than one document."
            )
        return batch.filter(pc.invert(is_id)) if len(ids) else batch

    def describe_run(self) -> dict[str, Any]:
        return {"stem": self.stem, "whole_names": self.whole_names}


def _whole(text: str) -> tuple[list[Token], int]:
    return [(whole_name(text), 0)], 1


def _filled(columns: dict[str, pa.Array], block: int) -> pa.Table:
    count = len(columns["key"])
    columns = columns | {"block": pa.array(np.full(count, block))}
    return pa.table([columns.get(field.name, pa.nulls(count, field.type)) for field in SCHEMA], schema=SCHEMA)


def _postings(words: pa.ListArray, analyse: Callable[[pa.Array], WordTokens]) -> tuple[dict[str, pa.Array], np.ndarray]:
    """One row for each term, and each document's length."""
    flat = words.flatten()
    document = np.repeat(np.arange(len(words), dtype=np.int32), words.value_lengths().fill_null(0).to_numpy())
    if flat.null_count:
        document, flat = document[flat.is_valid().to_numpy(zero_copy_only=False)], flat.drop_null()
    encoded = flat.dictionary_encode()
    word = encoded.indices.to_numpy()

    tokens = analyse(encoded.dictionary)
    numbered = tokens.terms.dictionary_encode()
    terms, offsets, counts = numbered.indices.to_numpy().astype(np.int64), tokens.offsets, tokens.counts
    widths = tokens.widths[word]

    lengths = np.bincount(document, widths, len(words)).astype(np.int32)
    word_position = widths.cumsum() - widths - (lengths.cumsum() - lengths)[document]
    # From each word to its tokens.
    repeats = counts[word]
    token = np.repeat(tokens.firsts[word] - (repeats.cumsum() - repeats), repeats) + np.arange(repeats.sum())
    # Sorting (term, place) as one integer is stable, and quicker than an argsort.
    ordered = np.sort(terms[token] << 32 | np.arange(len(token)))
    term, order = ordered >> 32, ordered & 0xFFFFFFFF
    position = (np.repeat(word_position, repeats) + offsets[token])[order]
    document = np.repeat(document, repeats)[order]

    new_term = np.diff(term, prepend=-1) != 0
    postings = np.flatnonzero(new_term | (np.diff(document, prepend=-1) != 0))
    by_term = np.append(np.flatnonzero(new_term[postings]), len(postings))

    def lists(edges: np.ndarray, values: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(edges.astype(np.int32), values.astype(np.int32))

    return {
        "key": numbered.dictionary,
        "documents": lists(by_term, document[postings]),
        "frequencies": lists(by_term, np.diff(postings, append=len(term))),
        "lengths": lists(by_term, lengths[document[postings]]),
        "positions": lists(np.append(postings, len(term))[by_term], position),
    }, lengths
