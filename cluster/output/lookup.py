"""Finding one key's rows in a result, without reading the rest."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.containers import open_parquet
from facereduce.cluster.output.result import Result
from facereduce.cluster.shuffle.file import hash_partitions


class Lookup:
    """For a job with text keys and no `partition`, whose `reduce_batch` keeps the keys that it is given."""

    def __init__(self, result: Result) -> None:
        self._partitions = result.partitions
        self._locations = {int(part.name.split("-")[1]): part.location for part in result.parts()}
        self._opened: dict[int, pq.ParquetFile] = {}

    def rows(self, key: str, columns: Sequence[str]) -> pa.Table | None:
        """None if the key's partition has no rows at all."""
        number = int(hash_partitions(pa.array([key]), self._partitions)[0])
        if not (location := self._locations.get(number)):
            return None
        try:
            if number not in self._opened:
                self._opened[number] = open_parquet(location.open())
            return _rows_in(self._opened[number], key, columns)
        except (pa.ArrowInvalid, OSError) as error:
            raise FacereduceError(f"cannot read {location}: {error}") from None


def _rows_in(part: pq.ParquetFile, key: str, columns: Sequence[str]) -> pa.Table:
    def keys(group: int) -> Any:
        return part.metadata.row_group(group).column(0).statistics

    groups, key_column = range(part.num_row_groups), part.schema.column(0).name
    first = bisect_left(groups, key, key=lambda group: keys(group).max)
    stop = bisect_right(groups, key, key=lambda group: keys(group).min)
    table = part.read_row_groups(groups[first:stop], [key_column, *columns], use_threads=False)  # see `open_parquet`
    return table.filter(pc.equal(table[key_column], key))
