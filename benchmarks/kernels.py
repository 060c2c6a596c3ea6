"""The shuffle's sorting and grouping beside DuckDB's: on one core, from Arrow to Arrow, as a task would call them.

Usage: python benchmarks/kernels.py ROWS WORDS     (the files of `make-text rows|words 500`)
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from measure import hardware, row, table

from facereduce.cluster.core.options import Options
from facereduce.cluster.formats.text.raw_lines import lines_in
from facereduce.cluster.shuffle.sorting import sorted_tables
from facereduce.jobs.text.wordcount import WordCount
from facereduce.toolkit import first_of_each_key, sorted_by_key

BATCH_BYTES, BATCHES_IN_A_SPILL = 4 << 20, 8
SETTINGS = {"threads": 1, "memory_limit": "256MB", "autoinstall_known_extensions": False}


def tables_of(path: str) -> list[pa.Table]:
    with Path(path).open("rb") as file:
        chunks = iter(lambda: file.read(BATCH_BYTES), b"")
        return [pa.table({"key": lines.view(pa.string())}) for lines in lines_in(chunks, path)]


def timed(work: Callable[[], Iterable[pa.Table | pa.RecordBatch]]) -> tuple[float, int]:
    began = time.perf_counter()
    count = sum(map(len, work()))
    return time.perf_counter() - began, count


def main(scratch: str) -> None:
    pa.set_cpu_count(1)
    connection = duckdb.connect(config=SETTINGS | {"temp_directory": scratch})
    rows, prose = tables_of(sys.argv[1]), tables_of(sys.argv[2])

    def spills(tables: list[pa.Table]) -> list[pa.Table]:
        return [
            pa.concat_tables(tables[at : at + BATCHES_IN_A_SPILL]) for at in range(0, len(tables), BATCHES_IN_A_SPILL)
        ]

    def compare(label: str, inputs: list[pa.Table], ours: Callable[[pa.Table], Iterable[pa.Table]], query: str) -> None:
        def peer() -> Iterator[pa.RecordBatch]:
            for each in inputs:
                connection.register("input", each)
                yield from connection.sql(query).to_arrow_reader()

        (seconds, count), (peers, peers_count) = (
            timed(lambda: (out for each in inputs for out in ours(each))),
            timed(peer),
        )
        if count != peers_count:
            sys.exit(f"{label}: {count:,} rows against DuckDB's {peers_count:,}")
        row(label, seconds, f"{peers:.1f} ({peers / seconds:.1f}x)")

    def spilling(whole: pa.Table) -> Iterator[pa.Table]:
        return sorted_tables((pa.table(batch) for batch in whole.to_batches()), Options.sort_memory)

    goods = [pa.table({"key": pc.list_element(pc.split_pattern(each[0], "\t"), 1)}) for each in spills(rows)]
    urls = [
        pa.table({"key": pc.binary_join_element_wise("https://example.org/find?q=", each[0], "")}) for each in prose
    ]
    sort, count_words = "FROM input ORDER BY key", WordCount().map_batch
    print(hardware(), "DuckDB", duckdb.__version__, "NumPy", np.__version__)
    table("Seconds", "facereduce", "DuckDB")
    compare("Sorting rows, 32 MB at a time", spills(rows), lambda each: [sorted_by_key(each)], sort)
    compare("Sorting long keys with a shared prefix", spills(urls), lambda each: [sorted_by_key(each)], sort)
    compare("Sorting all the rows, with spills", [pa.concat_tables(rows)], spilling, sort)
    compare(
        "Distinct ids, in order",
        goods,
        lambda each: [first_of_each_key(each)],
        "SELECT DISTINCT key FROM input ORDER BY key",
    )
    words = "SELECT word, count(*) FROM (SELECT unnest(string_split(key, ' ')) AS word FROM input) GROUP BY word"
    compare("Counting words, 4 MB at a time", prose, lambda each: [count_words(each)], words)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
