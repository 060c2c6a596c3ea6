"""Photos and faces in a Ray Data pipeline. It needs `pip install 'facereduce[ray-data]'`. See docs/datasets.md."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import Dataset, Datasource, ReadTask
from ray.data.block import BlockAccessor, BlockMetadata

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.photos.reader import Photos
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.inputs.limit import batches_of
from facereduce.cluster.inputs.listing import Sources, list_inputs
from facereduce.cluster.tasks.splits import Plan
from facereduce.jobs.faces.finder import FaceFinder, as_file
from facereduce.jobs.faces.name import Galleries
from facereduce.models.core.errors import BadPhoto

SCHEMA = pa.schema({"image_id": pa.string(), "source": pa.string(), "bytes": pa.large_binary()})
ADDED = "faces", "width", "height", "error"
LEAST_TASK_BYTES, MOST_TASK_BYTES = 1 << 20, 64 << 20


def read_photos(inputs: Sources, **options: Any) -> Dataset:
    """All that `faces` reads. A photo that cannot be read has empty `bytes`. It takes `read_datasource`'s options."""
    return ray.data.read_datasource(_PhotoSource(inputs), **options)


class _PhotoSource(Datasource):
    def __init__(self, inputs: Sources) -> None:
        super().__init__()
        self._plan = Plan(Photos().choose(list_inputs(inputs, Photos())), [])

    def estimate_inmemory_data_size(self) -> int:
        return self._plan.weight

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        size = min(max(self._plan.weight // parallelism, LEAST_TASK_BYTES), MOST_TASK_BYTES)
        splits = self._plan.splits(Photos(), workers=1, least=size, most=size)
        unknown: dict[str, Any] = {"num_rows": None, "input_files": None, "exec_stats": None}
        return [
            ReadTask(partial(_read, split.pieces), BlockMetadata(size_bytes=split.weight, **unknown), SCHEMA)
            for split in splits
        ]


def _read(pieces: list[Piece]) -> Iterator[pa.Table]:
    tally = Tally()
    for batch in batches_of(Photos(), pieces, tally):
        yield pa.table([batch["key"], batch["source"], batch["value"].cast(pa.large_binary())], schema=SCHEMA)
    if tally.damage:
        raise FacereduceError("\n".join(tally.damage))
    for each in tally.rejections:
        logging.getLogger(__name__).warning("%s: %s: %s", each.source, each.key, each.reason)
    # Not null, since Ray turns a block's column of nulls into floats.
    unread = [{"image_id": each.key, "source": each.source, "bytes": b""} for each in tally.rejections]
    yield pa.Table.from_pylist(unread, SCHEMA)


class FindFaces:
    """For `map_batches`. It takes `FaceFinder`'s options, and adds `faces`, `width`, `height` and `error`.

    The `column` holds files' bytes, Hugging Face's structs of them, or RGB arrays.
    """

    def __init__(self, gallery: Galleries | None = None, column: str = "bytes", **options: Any) -> None:
        if options.get("device", "auto") == "auto" and ray.is_initialized():
            options["device"] = "cuda" if ray.get_gpu_ids() else "cpu"  # Ray shows an actor only its own card
        self._column, self._finder = column, FaceFinder(gallery, **options)

    def __call__(self, batch: Any) -> pa.Table:
        block = BlockAccessor.for_block(BlockAccessor.batch_to_block(batch))
        table = block.to_arrow()
        if self._column not in table.column_names:
            raise FacereduceError(
                f"there is no column {self._column}. Give one of these as `column`: {', '.join(table.column_names)}"
            )
        ids = table["image_id"].to_pylist() if "image_id" in table.column_names else [""] * len(table)
        files = zip(map(str, ids), map(_content_of, block.to_numpy(self._column)), strict=True)
        found = pa.concat_tables([self._finder.schema.empty_table(), *self._finder.rows(files)])
        table = table.drop_columns([name for name in ADDED if name in table.column_names])
        for name in ADDED:
            table = table.append_column(name, found[name])
        return table


def _content_of(cell: Any) -> bytes | BadPhoto:
    image = cell.get("bytes") if isinstance(cell, dict) else cell
    if (
        image is None or isinstance(image, float | np.floating) or (isinstance(image, bytes) and not image)
    ):  # NaN is null
        return BadPhoto("the row holds no photo")
    try:
        return as_file(image)
    except FacereduceError as error:
        return BadPhoto(str(error))
