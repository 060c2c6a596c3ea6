"""Hadoop's classic. Words are split at space, tab, CR, LF and form feed, and at nothing else."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import Job, Records
from facereduce.jobs.text.batches import text_of
from facereduce.jobs.text.counting import count_words
from facereduce.toolkit import Output, contents_of, key_starts


class WordCount(Job):
    output_settings = Output(schema=pa.schema({"word": pa.string(), "count": pa.int64()}))

    def __init__(self, encoding: str = "utf-8") -> None:
        self.input_format = Records(encoding)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        lines = pc.binary_join_element_wise(text_of(batch).drop_null(), "", "\n")
        text = bytes(contents_of(lines))
        codes = np.frombuffer(text, np.uint8)
        is_space, controls = codes == ord(" "), np.flatnonzero(codes < ord(" "))
        is_space[controls] = np.isin(codes[controls], list(b"\t\r\n\f"))
        edges = np.flatnonzero(np.diff(is_space, prepend=True))  # each word's start, and then its end
        return count_words(text, edges[::2], edges[1::2])

    def combine_batch(self, batch: pa.Table) -> pa.Table:
        return batch.group_by("word", use_threads=False).aggregate([("count", "sum")])

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        starts = key_starts(batch)
        return pa.table(
            {"word": batch["word"].take(starts), "count": np.add.reduceat(batch["count"].to_numpy(), starts)}
        )
