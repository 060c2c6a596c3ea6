"""How fast a card could be fed camera photos, against the same threads only decoding them. It needs no card.

The card's path runs with a detector that takes no time, on torch's "meta" device, which holds and computes nothing.
"""

import io
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from measure import CORES, camera_files, hardware, row, table
from PIL import Image

from facereduce.models.compute.devices import Backend
from facereduce.models.core.detections import Detections
from facereduce.models.detectors.mtcnn import Mtcnn
from facereduce.models.pipeline.catalogue import Models
from facereduce.models.pipeline.pipeline import CARD_PIXELS, FacePipeline, Search


def only_decode(files: list[bytes]) -> None:
    def decode(data: bytes) -> None:
        Image.open(io.BytesIO(data)).load()

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(decode, files))


def best_rate(work: Callable[[list[bytes]], object], files: list[bytes]) -> float:
    def seconds() -> float:
        began = time.perf_counter()
        work(files)
        return time.perf_counter() - began

    return len(files) / min(seconds() for _ in range(3))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(hardware())
    sets = {megapixels: camera_files(megapixels) * 3 * CORES for megapixels in (12, 24)}
    decoding = {megapixels: best_rate(only_decode, files) for megapixels, files in sets.items()}
    pipeline = FacePipeline(Models(Mtcnn()), Backend(torch.device("meta"), compiled=False), threads=CORES)
    pipeline.detect, pipeline.group_pixels = lambda *_: Detections.joined([]), CARD_PIXELS
    table("Photos/s", "Only decoding", "The card's path", "Share")
    for megapixels, files in sets.items():
        fed = best_rate(partial(pipeline, search=Search()), files)
        row(f"{megapixels} MP", decoding[megapixels], fed, f"{fed / decoding[megapixels]:.0%}")
