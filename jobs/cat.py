"""Any output or SequenceFile as plain rows."""

import json
from collections.abc import Iterator
from typing import Any

from facereduce import Records, Result, Rows
from facereduce.jobs.duplicates.skip import refuse_stale_verdicts
from facereduce.toolkit import Location, StoredOutput, list_inputs, rows_of


def rows_at(path: str) -> Iterator[dict[str, Any]]:
    location = Location.parse(path)
    output = StoredOutput.at(location) if Result.exists(location) or Result.holds_files(location) else None
    if output and output.job == "PickCopies":
        refuse_stale_verdicts(Result(location))
    result = Result(location) if output and location.suffix not in (".seq", ".parquet", ".jsonl") else None
    if result and (location.stat() or not result.holds_shards):
        if result.job == "BuildIndex":
            from facereduce.jobs.index.search import Index

            yield from Index(location).entries()
        elif location.stat():  # merged text has lost its types, which the parts still have
            yield from (row for table in result.sorted_batches() for row in rows_of(table))
        else:
            yield from result.rows()
        return
    for file in list_inputs(location, Records()):
        suffix = file.content_suffix
        for table in (Rows() if suffix in (".csv", ".tsv") else Records()).read_files([file]):
            yield from (
                map(json.loads, filter(None, table["value"].to_pylist())) if suffix == ".jsonl" else rows_of(table)
            )
