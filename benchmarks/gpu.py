"""Everything that a card has to answer.

Usage: python benchmarks/gpu.py [PART...] [--embedders sface facenet] [--device cpu]

  agree     the card's faces, embeddings and names against the CPU's
  stages    one process's time for each stage, waiting for the card after each
  workers   processes and decoding threads for one card, without Ray
  job       the whole command on shards, less its start-up

FaceNet needs FACEREDUCE_WEIGHTS. With --device cpu it is a rehearsal on a few photos, and its figures mean nothing.
"""

import argparse
import json
import multiprocessing
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import CORES, FACEREDUCE, SHARED, camera_files, hardware, measured, row, table

from facereduce.models.compute.devices import Backend, open_backend
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.models.pipeline.main_face import most_prominent
from facereduce.models.pipeline.pipeline import FacePipeline, Faces, Search, Wanted

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("parts", nargs="*", default=["agree", "stages", "workers", "job"])
parser.add_argument("--device", default="cuda")
parser.add_argument("--embedders", nargs="+", default=["sface"], help="each with its usual detector")
parser.add_argument("--kinds", nargs="+", default=["portraits", "scenes", "12MP", "24MP"])
parser.add_argument("--workers", nargs="+", metavar="PROCESSESxTHREADS")
parser.add_argument("--workers-per-gpu", nargs="+", default=[None], help="for the job")
parser.add_argument("--gigabytes", type=float, default=2, help="of portraits for the job. Larger photos get more.")
ARGS = parser.parse_args()
REHEARSAL = ARGS.device == "cpu"
ARGS.workers = ARGS.workers or (["1x2", "2x0"] if REHEARSAL else ["4x4", "8x2", "16x0"])
BATCH_BYTES = 200_000 if REHEARSAL else 32 << 20  # a split
DISAGREEMENTS: list[str] = []
JOB_SHARES = {"portraits": 1, "scenes": 2, "12MP": 5, "24MP": 5}  # of --gigabytes


def paths(kind: str) -> list[Path]:
    folder = {"portraits": "lfw/photos", "scenes": "wider/photos", "gallery": "lfw/gallery"}[kind]
    return sorted((SHARED / "data" / folder).rglob("*.jpg"))[: 4 if REHEARSAL else 200]


@cache
def photos(kind: str) -> list[bytes]:
    if kind.endswith("MP"):
        return camera_files(int(kind.removesuffix("MP")))[: 1 if REHEARSAL else None]
    return [path.read_bytes() for path in paths(kind)]


def count_in(kind: str, size: float) -> int:
    return int(size / np.mean([len(data) for data in photos(kind)])) + 1


@cache
def batch(kind: str) -> list[bytes]:
    return list(islice(cycle(photos(kind)), count_in(kind, BATCH_BYTES)))


def card() -> Backend:
    return Backend(torch.device("cpu"), compiled=False) if REHEARSAL else open_backend(ARGS.device)


@cache
def pipeline(embedder: str, backend: Backend, threads: int = 0) -> FacePipeline:
    return FacePipeline(ModelChoice(embedder=embedder).models(embeds=True), backend, threads)


def wait_for_card() -> None:
    if not REHEARSAL:
        torch.cuda.synchronize()


@torch.inference_mode()
def rate(work: Callable[[], object], count: int, seconds: float = 0.5) -> float:
    began, rounds = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        work(), wait_for_card()
        rounds += 1
    return rounds * count / (time.perf_counter() - began)


@cache
def naming(embedder: str, backend: Backend) -> Search:
    run = pipeline(embedder, backend)
    enrolled = run(photos("gallery"), Search(choose=most_prominent))
    people = np.array([path.parent.name for path in paths("gallery")])[enrolled.found.photo].tolist()
    vectors = enrolled.identities.embeddings.cpu().numpy()
    return Search(gallery=Gallery.build(people, people, vectors, run.models.thresholds), wanted=Wanted.NAMES)


def named_faces(embedder: str, backend: Backend, kind: str) -> tuple[Faces, list[str | None]]:
    search = naming(embedder, backend)._replace(wanted=Wanted.EMBEDDINGS)
    faces = pipeline(embedder, backend)(photos(kind), search)
    who = faces.identities
    return faces, search.gallery.name((who.people, who.cosines), faces.found.photo, who.flaws == "")[0]


def agree() -> None:
    from torchvision.ops import box_iou

    table("Against the CPU", "Faces", "Shared at IoU 0.9", "Cosine: mean", "least", "Named", "Same name", "Precision")
    for embedder in ARGS.embedders:
        for kind in ARGS.kinds:
            (ours, names), (cpus, cpu_names) = (named_faces(embedder, b, kind) for b in (card(), open_backend("cpu")))
            overlaps = box_iou(torch.tensor(cpus.found.boxes), torch.tensor(ours.found.boxes)).numpy()
            overlaps *= cpus.found.photo[:, None] == ours.found.photo
            shared, twin = overlaps.max(axis=1) >= 0.9, overlaps.argmax(axis=1)
            cosines = (cpus.identities.embeddings * ours.identities.embeddings.cpu()[twin]).sum(dim=1)[shared]
            same = np.mean((np.array(names)[twin] == np.array(cpu_names))[shared])
            share, precision = (
                shared.sum() / max(overlaps.shape),
                pipeline(embedder, card()).identifier.network.precision,
            )
            closeness = f"{share:.1%}", f"{cosines.mean():.4f}", f"{cosines.min():.4f}"
            row(f"{embedder}, {kind}", len(twin), *closeness, sum(map(bool, names)), f"{same:.1%}", precision)
            if share < 0.97 or cosines.mean() < 0.99 or same < 0.98:
                DISAGREEMENTS.append(f"{embedder}, {kind}")


def stages() -> None:
    time_stage, names = Stopwatch.__call__, ["decode", "detect", "p-net", "r-net", "o-net", "check", "crop", "embed"]

    @contextmanager
    def waiting(stopwatch: Stopwatch, stage: str) -> Iterator[None]:
        with time_stage(stopwatch, stage):
            yield
            wait_for_card()

    Stopwatch.__call__ = waiting
    table("Microseconds per photo", *names, "Faces per photo")
    for embedder in ARGS.embedders:
        for kind in ARGS.kinds:
            run, search = pipeline(embedder, card()), naming(embedder, card())
            for _ in "warm", "timed":
                run.stopwatch.seconds.clear()
                faces = run(batch(kind), search)
            spent = (round(1e6 * run.stopwatch.seconds[name] / len(batch(kind))) or "" for name in names)
            row(f"{embedder}, {kind}", *spent, len(faces.found.photo) / len(batch(kind)))
    Stopwatch.__call__ = time_stage


def worker(number: int, together: Any, results: Any) -> None:
    torch.set_num_threads(1)
    for setting in ARGS.workers:
        processes, threads = map(int, setting.split("x"))
        for kind in ARGS.kinds:
            if is_active := number < processes:
                work = partial(pipeline("sface", card(), threads), batch(kind), naming("sface", card()))
                work()
            together.wait(120)
            speed = rate(work, len(batch(kind)), 1.5) if is_active else 0
            results.put((speed, torch.cuda.max_memory_reserved() if is_active and not REHEARSAL else 0))
            together.wait(120)


def workers() -> None:
    context, most = multiprocessing.get_context("spawn"), max(int(each.split("x")[0]) for each in ARGS.workers)
    together, results = context.Barrier(most), context.Queue()
    camera_files(12)  # made once, and not by each process
    for number in range(most):
        context.Process(target=worker, args=(number, together, results), daemon=True).start()
    table("Photos/s, by processes x threads", *ARGS.kinds, "GB on the card")
    for setting in ARGS.workers:
        totals = [np.sum([results.get(timeout=120) for _ in range(most)], axis=0) for _ in ARGS.kinds]
        row(setting, *(round(total[0]) for total in totals), totals[-1][1] / 1e9)


def write_shards(kind: str, count: int, folder: Path) -> Path:
    """Each photo gets a comment of its own, since a job scans one content only once."""
    from facereduce.cluster.formats.hadoop.sequencefile import Writer
    from facereduce.cluster.formats.hadoop.writables import BYTES, TEXT

    def write(shard: int, files: list[bytes]) -> None:
        with (folder / f"{shard}.seq").open("wb") as stream:
            writer = Writer(stream, TEXT, BYTES)
            for number in range(shard * count // CORES, (shard + 1) * count // CORES):
                data, comment = files[number % len(files)], b"\xff\xfe\x00\x0a" + number.to_bytes(8)
                writer.append(f"{number}.jpg".encode(), data[:2] + comment + data[2:])

    folder.mkdir()
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(partial(write, files=photos(kind)), range(CORES)))
    return folder


def job() -> None:
    def timed(*arguments: object) -> tuple[float, str]:
        output = Path(tempfile.mkdtemp()) / "out"
        options = "-o", output, "--gallery", scratch / "gallery", "--device", ARGS.device
        seconds = measured(*FACEREDUCE, "faces", *arguments, *options).seconds
        status = json.loads(measured(*FACEREDUCE, "status", output, "--json").stdout)
        shutil.rmtree(output.parent)
        return seconds, ", ".join(f"{phase['name']} {phase['seconds']:.1f}" for phase in status["phases"])

    table("Whole job, with naming", "Photos", "Seconds", "Start-up, s", "Photos/s", "Phases, s")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        scratch = Path(folder)
        for person in {path.parent for path in paths("gallery")}:
            shutil.copytree(person, scratch / "gallery" / person.name)
        few, start_ups = write_shards("portraits", 4 * CORES, scratch / "few"), {}
        for kind in ARGS.kinds:
            count = 5 * CORES if REHEARSAL else count_in(kind, 1e9 * ARGS.gigabytes * JOB_SHARES[kind])
            shards = write_shards(kind, count, scratch / kind)
            for embedder in ARGS.embedders:
                for workers in ARGS.workers_per_gpu:
                    options = "--embedder", embedder, *(["--workers-per-gpu", workers] if workers else [])
                    start_up = start_ups.get(options) or start_ups.setdefault(options, timed(few, *options)[0])
                    seconds, phases = timed(shards, *options)
                    label = ", ".join(filter(None, [embedder, kind, workers]))
                    row(label, count, seconds, start_up, round(count / (seconds - start_up)), phases)
            shutil.rmtree(shards)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(hardware(), "rehearsal" if REHEARSAL else torch.cuda.get_device_name(), "torch", torch.__version__)
    for part in ARGS.parts:
        {each.__name__: each for each in (agree, stages, workers, job)}[part]()
    if DISAGREEMENTS:
        sys.exit(f"The card does not agree with the CPU on: {'; '.join(DISAGREEMENTS)}")
