"""Counting words. Most fit in a 64-bit integer, and sorting those takes a third of the time of hashing text."""

import numpy as np
import pyarrow as pa

from facereduce.toolkit import PackedBytes, slices


def count_words(text: bytes, starts: np.ndarray, ends: np.ndarray) -> pa.Table:
    """`word` and `count`, of these ranges of UTF-8. None may be empty."""
    lengths = ends - starts
    most_packed = 0 if b"\0" in text else 8  # a NUL could not be told from the padding
    longer = np.flatnonzero(lengths > most_packed)
    packed = PackedBytes(text).at(starts, lengths)
    packed[longer] = 0  # which sorts first, and is passed over
    packed.sort()
    firsts = np.flatnonzero(np.append(packed[:1] != 0, packed[1:] != packed[:-1]))
    words = pa.array(packed[firsts].view("S8"), pa.binary()).cast(pa.string())  # as bytes, each ends at its padding
    short = {"word": words, "count": np.diff(firsts, append=len(packed))}
    long = pa.table({"word": slices(text, starts[longer], ends[longer])})
    counted = long.group_by("word", use_threads=False).aggregate([([], "count_all")])
    return pa.concat_tables([pa.table(short), pa.table({"word": counted["word"], "count": counted["count_all"]})])
