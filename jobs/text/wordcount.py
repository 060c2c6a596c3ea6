"""Hadoop's classic. Words are split at space, tab, CR, LF and form feed, and at nothing else."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import Job, Records
from facereduce.jobs.text.batches import text_of
from facereduce.toolkit import Output, key_starts


class WordCount(Job):
    output_settings = Output(schema=pa.schema({"word": pa.string(), "count": pa.int64()}))

    def __init__(self, encoding: str = "utf-8") -> None:
        self.input_format = Records(encoding)

    def map_batch(self, batch: pa.Table) -> pa.Table:
        lines = text_of(batch)
        has_vertical_tab = b"\v" in (lines.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        if has_vertical_tab:  # Arrow would split at it, and Java does not
            words = pc.split_pattern_regex(lines, "[ \t\r\n\f]+")
        else:
            words = pc.ascii_split_whitespace(lines)
        counted = pc.value_counts(words.flatten())
        table = pa.table({"word": counted.field("values"), "count": counted.field("counts")})
        return table.filter(pc.not_equal(table["word"], ""))

    def combine_batch(self, batch: pa.Table) -> pa.Table:
        return batch.group_by("word", use_threads=False).aggregate([("count", "sum")])

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        starts = key_starts(batch)
        return pa.table(
            {"word": batch["word"].take(starts), "count": np.add.reduceat(batch["count"].to_numpy(), starts)}
        )
