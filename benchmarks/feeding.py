"""How fast a card could be fed camera photos, against the same cores only decoding them. It needs no card.

The card's path runs with a detector that takes no time, on torch's "meta" device, which holds and computes nothing.
It runs on one long batch in memory, and then as a whole job on Ray, which also lists, reads, hashes and commits.
"""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from measure import CORES, camera_files, hardware, row, table

from facereduce import run
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.model_job import CARD_BATCH_BYTES
from facereduce.models.core.detections import Detections
from facereduce.models.images.decode import Photo


def fed_pipeline(threads: int):
    import torch

    from facereduce.models.compute.devices import Backend
    from facereduce.models.pipeline.pipeline import CARD_PIXELS, FacePipeline

    torch.set_num_threads(1)
    pipeline = FacePipeline(Faces().models, Backend(torch.device("meta"), compiled=False), threads)
    pipeline.detect, pipeline.group_pixels = lambda *_: Detections.joined([]), CARD_PIXELS
    return pipeline


class FedFaces(Faces):
    def setup(self) -> None:
        self._pipeline = fed_pipeline(threads=4)


def only_decode(files: list[bytes]) -> None:
    def decode(data: bytes) -> None:
        Photo(data).decode()

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(decode, files))


def best_rate(work: Callable[[], object], count: int) -> float:
    def seconds() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return count / min(seconds() for _ in range(3))


def job_rate(files: list[bytes]) -> float:
    """The first of its runs starts Ray, and is not the best."""
    (job := FedFaces(device="cpu")).input_format.batch_bytes = CARD_BATCH_BYTES
    with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as output:
        for number, data in enumerate(files):
            Path(photos, f"{number}.jpg").write_bytes(data + b"%d" % number)  # equal files would be scanned once
        return best_rate(partial(run, job, photos, output, overwrite=True, quiet=True), len(files))


if __name__ == "__main__":
    from facereduce.models.pipeline.pipeline import Search

    print(hardware())
    table("Photos/s", "Only decoding", "The card's path", "Share", "The whole job", "Share")
    for megapixels in 12, 24:
        files = camera_files(megapixels) * 3 * CORES
        decoding = best_rate(partial(only_decode, files), len(files))
        fed, job = best_rate(partial(fed_pipeline(CORES), files, Search()), len(files)), job_rate(files * 4)
        row(f"{megapixels} MP", decoding, fed, f"{fed / decoding:.0%}", job, f"{job / decoding:.0%}")
