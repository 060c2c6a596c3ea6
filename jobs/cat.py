"""Any output or SequenceFile as plain rows."""

import json
from collections.abc import Iterator
from typing import Any

from facereduce.cluster.errors import FacereduceError
from facereduce.cluster.formats import lines
from facereduce.cluster.formats.base import Piece
from facereduce.cluster.formats.inputs import list_inputs
from facereduce.cluster.formats.records import Records
from facereduce.cluster.formats.rows import Rows
from facereduce.cluster.formats.storage import Location
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.values import rows_of
from facereduce.cluster.result import Result


def rows_at(path: str) -> Iterator[dict[str, Any]]:
    location = Location.parse(path)
    is_typed_file = location.suffix in (".seq", ".parquet", ".jsonl")
    result = Result(location) if Result.exists(location) and not is_typed_file else None
    if result and (location.stat() or not result.holds_shards):
        if result.job == "BuildIndex":
            from facereduce.jobs.index.search import Index

            yield from Index(location).entries()
        elif location.stat():  # merged text has lost its types, which the parts still have
            yield from (row for table in result.sorted_batches() for row in rows_of(table))
        else:
            yield from result.rows()
        return
    tally = Tally()
    for file in list_inputs(location, Records()):
        suffix = lines.content_suffix(file)
        for table in (Rows() if suffix in (".csv", ".tsv") else Records()).batches([Piece.whole(file)], tally):
            yield from (
                map(json.loads, filter(None, table["value"].to_pylist())) if suffix == ".jsonl" else rows_of(table)
            )
    if tally.damage:
        raise FacereduceError("\n".join(tally.damage))
