"""Dividing the rows of a merged file into ranges, so that many actors can each make one fragment of it.

Parquet's statistics say which keys each row group may hold. The parts of a reduce are nearly always in order, so a
range of keys lies in a few row groups of each. Other parts have to be sorted first.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, repeat
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.core.errors import LostFile
from facereduce.cluster.formats.schemas import common_schema, conformed, schema_digest
from facereduce.cluster.formats.values import order_key
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.shuffle.sorting import is_own_order
from facereduce.cluster.storage.location import for_each

MOST_RANGES = 1024
MOST_READINGS = 3  # of the parts, by all the ranges together, since a row group may belong to several
_BELOW_ALL, _ABOVE_ALL = b"", b"\xff"  # beside any `order_key`


class RowGroup(NamedTuple):
    part: StoredFile
    offset: int
    size: int  # uncompressed
    rows: range  # of the part
    low: Any  # no key in its first column is less; None if there are nulls, or no statistics
    high: Any


class Span(NamedTuple):
    """The row groups of a part that start in these bytes."""

    part: StoredFile
    start: int
    end: int
    rows: int

    def tables(self) -> Iterator[pa.Table]:
        rows = 0
        for table in self.part.tables(start=self.start, end=self.end):
            rows += len(table)
            yield table
        if rows != self.rows:
            raise LostFile(self.part.name)


class Range(NamedTuple):
    schema: pa.Schema
    spans: list[Span]
    low: Any = None  # the least key that it has; with None, all below `high`, and nulls
    high: Any = None  # the next range's `low`

    def tables(self) -> Iterator[pa.Table]:
        """In the order of the parts."""
        for span in self.spans:
            for table in (conformed(table, self.schema) for table in span.tables()):
                if self.low is not None:
                    table = table.filter(pc.greater_equal(table[0], pa.scalar(self.low, table[0].type)))
                if self.high is not None:
                    table = table.filter(pc.less(table[0], pa.scalar(self.high, table[0].type)).fill_null(True))
                yield table


def read_footers(parts: Sequence[StoredFile]) -> tuple[pa.Schema, list[RowGroup]]:
    """The schema that holds the rows of all these Parquet files, and their row groups."""
    schemas: dict[str, pa.Schema] = {}  # one of each kind is held, since there may be many parts

    def read(part: StoredFile) -> tuple[pa.Schema, list[RowGroup]]:
        footer, groups = part.footer(), []
        schema, rows = footer.schema_arrow, range(0)
        for group in map(footer.metadata.row_group, range(footer.num_row_groups)):
            keys, low, high = group.column(0), None, None
            if is_own_order(schema[0]) and keys.is_stats_set and keys.statistics.has_min_max:
                low, high = None if keys.statistics.null_count else keys.statistics.min, keys.statistics.max
            rows = range(rows.stop, rows.stop + group.num_rows)
            groups.append(RowGroup(part, keys.data_page_offset, group.total_byte_size, rows, low, high))
        return schemas.setdefault(schema_digest(schema), schema), groups

    footers = for_each(parts[0].location, read, parts)
    return common_schema(schema for schema, _ in footers), [group for _, groups in footers for group in groups]


def ranges_in_order(schema: pa.Schema, groups: Sequence[RowGroup], range_bytes: int) -> list[Range]:
    """For rows that are to stay as they are."""
    return [Range(schema, _spans(each)) for each in _in_shares(groups, range_bytes)]


def ranges_by_key(schema: pa.Schema, groups: Sequence[RowGroup], range_bytes: int) -> list[Range]:
    """By the first column. They are larger than was asked for, if too much would be read again."""
    by_low, total = sorted(groups, key=_lowest), sum(group.size for group in groups)
    extents = [(_lowest(group), _highest(group)) for group in groups]
    while True:
        lows = {_lowest(share[0]): share[0].low for share in _in_shares(by_low, range_bytes)}
        ranks, bounds = list(lows)[1:], list(lows.values())[1:]
        reaches = [range(bisect_right(ranks, low), bisect_right(ranks, high) + 1) for low, high in extents]
        if sum(group.size * len(reach) for group, reach in zip(groups, reaches, strict=True)) <= MOST_READINGS * total:
            break
        range_bytes *= 2
    members: list[list[RowGroup]] = [[] for _ in lows]
    for group, reach in zip(groups, reaches, strict=True):
        for number in reach:
            members[number].append(group)
    return list(map(Range, repeat(schema), map(_spans, members), [None, *bounds], [*bounds, None]))


def _lowest(group: RowGroup) -> bytes:
    return _BELOW_ALL if group.low is None else order_key(group.low)


def _highest(group: RowGroup) -> bytes:
    return _ABOVE_ALL if group.high is None else order_key(group.high)


def _in_shares(groups: Sequence[RowGroup], share_bytes: int) -> list[list[RowGroup]]:
    """Neighbours, in shares of much the same size."""
    total, before = sum(group.size for group in groups), 0
    count = min(MOST_RANGES, total // share_bytes + 1)
    shares: list[list[RowGroup]] = [[] for _ in range(count)]
    for group in groups:
        shares[before * count // total].append(group)
        before += group.size
    return list(filter(None, shares))


def _spans(groups: list[RowGroup]) -> list[Span]:
    spans = []
    for part, of_part in groupby(groups, lambda group: group.part):
        first, *others = of_part
        last = others[-1] if others else first
        spans.append(Span(part, first.offset, last.offset + 1, last.rows.stop - first.rows.start))
    return spans
