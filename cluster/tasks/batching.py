"""Shaping the batches that a reader gives into those that a job asks for."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.values import has_sources

Batch = tuple[pa.Table, str]  # with the file that was being read, to which its errors are put down


def with_sources(tables: Iterable[pa.Table], tally: Tally) -> Iterator[Batch]:
    return ((table, tally.source) for table in tables)


def of_size(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The last may be smaller, and so may the last of each file, unless the records say which file each is from."""
    held: Batch | None = None
    for table, source in batches:
        if held and (held[1] == source or has_sources(table)) and held[0].schema == table.schema:
            table = pa.concat_tables([held[0], table])
        elif held:
            yield held
        whole = len(table) - len(table) % size
        yield from ((table.slice(start, size), source) for start in range(0, whole, size))
        held = (table.slice(whole), source) if whole < len(table) else None
    yield from filter(None, [held])


def shown_ahead(batches: Iterable[Batch], show: Callable[[pa.Table], None]) -> Iterator[Batch]:
    held: Batch | None = None
    for batch in batches:
        show(batch[0])
        yield from filter(None, [held])
        held = batch
    yield from filter(None, [held])
