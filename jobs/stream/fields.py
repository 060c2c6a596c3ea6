"""Keys and values in arrays of lines, by Hadoop Streaming's rules."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.toolkit import contents_of, edges_of, table_of_columns

FEED_BYTES = 1 << 20


@dataclass(frozen=True)
class Fields:
    """How a mapper's lines divide."""

    separator: str = "\t"
    in_key: int = 1
    in_partition: int | None = None  # of the key's; by default all

    def with_tabs(self, lines: pa.Array) -> pa.Array:
        """With a tab for the separator that ends the key."""
        if self.separator == "\t":
            return lines
        mark = self._in_a_pattern
        key_and_mark = f"^((?:[^{mark}]*{mark}){{{self.in_key - 1}}}[^{mark}]*){mark}"
        return pc.replace_substring_regex(lines, key_and_mark, "\\1\t")

    def for_reducer(self, lines: pa.Array) -> pa.Array:
        """As key, tab, value. A line with too few separators is all key, and its value is empty."""
        if self._all_have_values(lines):
            return self.with_tabs(lines)
        has_value = pc.greater_equal(pc.count_substring(lines, self.separator), self.in_key)
        lines = self.with_tabs(lines)
        return pc.if_else(has_value, lines, pc.binary_join_element_wise(lines, b"", b"\t"))

    def partition_keys(self, lines: pa.Array) -> pa.Array:
        """Of lines that are ready for the reducer."""
        mark, further = self._in_a_pattern, (self.in_partition or self.in_key) - 1
        field = f"[^{mark}\t]*"
        return pc.extract_regex(lines, f"^(?P<key>{field}(?:{mark}{field}){{0,{further}}})").field(0)

    def _all_have_values(self, lines: pa.Array) -> bool:
        """A quick proof for the usual case, in which every line has as many separators."""
        separators = np.flatnonzero(np.frombuffer(contents_of(lines), np.uint8) == ord(self.separator))
        each, spare = divmod(len(separators), len(lines))
        if spare or each < self.in_key:
            return False
        edges = edges_of(lines)
        return bool((separators[::each] >= edges[:-1]).all() and (separators[each - 1 :: each] < edges[1:]).all())

    @property
    def _in_a_pattern(self) -> str:
        return f"\\x{ord(self.separator):02x}"


def as_bytes(lines: pa.Array, repeats: np.ndarray | None = None) -> Iterator[memoryview]:
    """With line feeds, and each line so many times. No chunk is much larger than the array, or a megabyte."""
    if not len(lines):
        return
    lines = pc.binary_join_element_wise(lines, b"", b"\n")
    if repeats is None or repeats.max() == 1:
        yield contents_of(lines)
        return
    ends = np.cumsum(pc.binary_length(lines).to_numpy() * repeats)
    start = 0
    while start < len(lines):
        stop = int(np.searchsorted(ends, (ends[start - 1] if start else 0) + FEED_BYTES, "right"))
        if stop > start:
            yield contents_of(pc.binary_repeat(lines[start:stop], repeats[start:stop]))
        else:
            yield from _repeated(lines[start].as_py(), int(repeats[start]))
        start = max(stop, start + 1)


def _repeated(line: bytes, times: int) -> Iterator[memoryview]:
    at_once = FEED_BYTES // len(line) + 1
    return (memoryview(line * min(at_once, times - done)) for done in range(0, times, at_once))


def as_rows(lines: pa.Array) -> pa.Table:
    """`key` and `value`, which is null where there is no tab. Bytes that are not UTF-8 are kept as surrogates."""
    try:
        texts = lines.cast(pa.string())
    except pa.ArrowInvalid:
        thirds = [line.decode(errors="surrogateescape").partition("\t") for line in lines.to_pylist()]
        keys, values = [key for key, _, _ in thirds], [value if tab else None for _, tab, value in thirds]
        return table_of_columns({"key": keys, "value": values})
    halves = pc.split_pattern(texts, "\t", max_splits=1)
    offsets = halves.offsets.to_numpy()
    values = halves.values.take(pa.array(offsets[1:] - 1, mask=np.diff(offsets) == 1))
    return pa.table({"key": halves.values.take(offsets[:-1]), "value": values})
