"""Everything that a card has to answer, in under five minutes.

Usage: python benchmarks/gpu.py [PART...] [--data DIR] [--device cpu]        (needs FACEREDUCE_WEIGHTS)

  agree     the card's faces, embeddings and names against the CPU's
  stages    one process's time for each stage, waiting for the card after each
  choices   decoding on the host or the card, merged convolutions, CUDA graphs
  workers   processes and decoding threads for one card, without Ray
  job       the whole command on shards, less its start-up, beside stock facenet-pytorch

DIR has portraits/, scenes/, gallery/ and stock-faces. By default they come from the reference data. With --device cpu
it is a rehearsal of the same tensor code on a few photos, and its figures mean nothing.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import CORES, FACEREDUCE, SHARED, hardware, measured, row, table

from facereduce.models.compute.batch_decode import Decoder
from facereduce.models.compute.devices import Backend, open_backend
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.detectors.yunet import YuNet
from facereduce.models.detectors.yunet.in_torch import TorchYuNet
from facereduce.models.detectors.yunet.network import read_weights
from facereduce.models.images.decode import Photo
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.models.pipeline.main_face import most_prominent
from facereduce.models.pipeline.pipeline import FacePipeline, Faces, Search

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("parts", nargs="*", default=["agree", "stages", "choices", "workers", "job"])
parser.add_argument("--data", type=Path)
parser.add_argument("--device", default="cuda")
parser.add_argument("--embedders", nargs="+", default=["sface", "facenet"], help="each with its usual detector")
parser.add_argument("--workers", nargs="+", metavar="PROCESSESxTHREADS")
parser.add_argument("--workers-per-gpu", help="for the job")
ARGS = parser.parse_args()
REHEARSAL = ARGS.device == "cpu"
ARGS.workers = ARGS.workers or (["1x2", "2x0"] if REHEARSAL else ["4x4", "8x2", "16x0"])
KINDS = ("portraits", "scenes")
BATCH = {"portraits": 8, "scenes": 2} if REHEARSAL else {"portraits": 1000, "scenes": 120}  # about 16 MB, as in a job
JOB_SECONDS = 2 if REHEARSAL else 20  # that one process would take for a job's photos, so that any card is done in time


def paths(kind: str) -> list[Path]:
    usual = {"portraits": "lfw/photos", "scenes": "wider/photos", "gallery": "lfw/gallery"}
    found = sorted((ARGS.data / kind if ARGS.data else SHARED / "data" / usual[kind]).rglob("*.jpg"))
    return found[: BATCH.get(kind, 8) if REHEARSAL else 20 if kind == "scenes" else 200]


@cache
def batch(kind: str) -> list[bytes]:
    return list(islice(cycle([path.read_bytes() for path in paths(kind)]), BATCH[kind]))


def card() -> Backend:
    return Backend(open_backend(ARGS.device).device, compiled=False)


@cache
def pipeline(embedder: str, backend: Backend, threads: int = 0) -> FacePipeline:
    return FacePipeline(ModelChoice(embedder=embedder).models(embeds=True), backend, threads)


def wait_for_card() -> None:
    if not REHEARSAL:
        torch.cuda.synchronize()


@torch.inference_mode()
def rate(work: Callable[[], object], count: int, seconds: float = 0.5) -> int:
    work(), wait_for_card()
    began, rounds = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        work(), wait_for_card()
        rounds += 1
    return round(rounds * count / (time.perf_counter() - began))


@cache
def naming(embedder: str, backend: Backend) -> Search:
    run, known = pipeline(embedder, backend), paths("gallery")
    enrolled = run([path.read_bytes() for path in known], Search(choose=most_prominent))
    people, vectors = [known[at].parent.name for at in enrolled.found.photo], enrolled.identities.embeddings.cpu()
    return Search(gallery=Gallery.build(people, people, vectors.numpy(), run.models.thresholds), check_all=False)


def named_faces(embedder: str, backend: Backend, kind: str) -> tuple[Faces, list[str | None]]:
    search = naming(embedder, backend)
    faces = pipeline(embedder, backend)([path.read_bytes() for path in paths(kind)], search)
    who = faces.identities
    return faces, search.gallery.name((who.people, who.cosines), faces.found.photo, who.flaws == "")[0]


def agree() -> None:
    from torchvision.ops import box_iou

    table("Against the CPU", "Faces", "Shared at IoU 0.9", "Cosine: mean", "least", "Named", "Same name", "Precision")
    for embedder in ARGS.embedders:
        for kind in KINDS:
            (ours, names), (cpus, cpu_names) = (named_faces(embedder, b, kind) for b in (card(), open_backend("cpu")))
            overlaps = box_iou(torch.tensor(cpus.found.boxes), torch.tensor(ours.found.boxes)).numpy()
            overlaps *= cpus.found.photo[:, None] == ours.found.photo
            shared, twin = overlaps.max(axis=1) >= 0.9, overlaps.argmax(axis=1)
            cosines = np.sum(
                cpus.identities.embeddings.numpy() * ours.identities.embeddings.cpu().numpy()[twin], axis=1
            )[shared]
            same = np.mean((np.array(names)[twin] == np.array(cpu_names))[shared])
            share = shared.sum() / max(overlaps.shape)
            cells = (
                f"{share:.1%}",
                f"{cosines.mean():.4f}",
                f"{cosines.min():.4f}",
                sum(map(bool, names)),
                f"{same:.1%}",
            )
            row(f"{embedder}, {kind}", len(twin), *cells, pipeline(embedder, card()).identifier.network.precision)
            if share < 0.97 or cosines.mean() < 0.99 or same < 0.98:
                sys.exit("The card does not agree with the CPU.")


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
        for kind in KINDS:
            run = pipeline(embedder, card())
            for _ in "warm", "timed":
                run.stopwatch.seconds.clear()
                faces = run(batch(kind), naming(embedder, card()))
            spent = (round(1e6 * run.stopwatch.seconds[name] / BATCH[kind]) or "" for name in names)
            row(f"{embedder}, {kind}", *spent, len(faces.found.photo) / BATCH[kind])
    Stopwatch.__call__ = time_stage


def choices() -> None:
    from torchvision.io import ImageReadMode, decode_jpeg

    table("Decoded photos/s", "One host core, with the upload", "The card (nvJPEG)")
    decoder = Decoder(card(), threads=0)
    for kind in KINDS:
        files = batch(kind)[: BATCH[kind] // 4 + 1]
        encoded = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in files]
        on_host = rate(lambda files=files: decoder.decode(list(map(Photo, files)), np.ones(len(files))), len(files))
        row(kind, on_host, rate(partial(decode_jpeg, encoded, ImageReadMode.RGB, card().device), len(files)))

    frames, tiles = (
        decoder.decode([Photo(batch("scenes")[0])], np.ones(1)).frames,
        np.zeros((1 if REHEARSAL else 32, 3), int),
    )
    table("YuNet on 1024 x 768", "Photos/s")
    for merged in 0, 3, 5, 7:
        network = TorchYuNet(*read_weights(YuNet.file.checked_path()), card(), merged)
        row(f"{merged} units merged", rate(partial(network, frames, tiles, 768, 1024), len(tiles)))

    table("SFace, crops/s", "Plain", "As a CUDA graph")
    run = pipeline("sface", card()).identifier.network.run
    for count in (4,) if REHEARSAL else (64, 512):
        crops = torch.randint(256, (count, 112, 112, 3), dtype=torch.uint8, device=card().device)
        plain, replayed = rate(partial(run, crops), count), ""
        if not REHEARSAL:
            with torch.inference_mode(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                run(crops)
            replayed = rate(graph.replay, count)
        row(f"Batch of {count}", plain, replayed)


def worker(number: int, together: Any, results: Any) -> None:
    torch.set_num_threads(1)
    for setting in ARGS.workers:
        processes, threads = map(int, setting.split("x"))
        for kind in KINDS:
            if is_active := number < processes:
                run = pipeline("sface", card(), threads)
                run(batch(kind), naming("sface", card()))
            together.wait(120)
            speed = rate(partial(run, batch(kind), naming("sface", card())), BATCH[kind], 2.5) if is_active else 0
            results.put((speed, torch.cuda.max_memory_reserved() if is_active and not REHEARSAL else 0))
            together.wait(120)


def workers() -> None:
    context, most = multiprocessing.get_context("spawn"), max(int(each.split("x")[0]) for each in ARGS.workers)
    together, results = context.Barrier(most), context.Queue()
    for number in range(most):
        context.Process(target=worker, args=(number, together, results), daemon=True).start()
    table("Processes x threads", "Portraits/s", "Scenes/s", "GB on the card")
    for setting in ARGS.workers:
        totals = [np.sum([results.get(timeout=120) for _ in range(most)], axis=0) for _ in KINDS]
        row(setting, *(total[0] for total in totals), totals[-1][1] / 1e9)


def shards_of(kind: str, count: int, scratch: Path) -> tuple[Path, int]:
    """One shard of a batch's photos five times over, linked as often as it takes. Gives the true count."""
    from facereduce.cluster.formats.hadoop.sequencefile import Writer
    from facereduce.cluster.formats.hadoop.writables import BYTES, TEXT

    (folder := scratch / f"{kind}-{count}").mkdir(exist_ok=True)
    in_shard = min(count, 5 * BATCH[kind])
    with (folder / "0.seq").open("wb") as stream:
        writer = Writer(stream, TEXT, BYTES)
        for number, data in enumerate(islice(cycle(batch(kind)), in_shard)):
            writer.append(f"{number}.jpg".encode(), data)
    for copy in range(1, count // in_shard):
        os.link(folder / "0.seq", folder / f"{copy}.seq")
    return folder, count // in_shard * in_shard


def folder_of(kind: str, scratch: Path) -> Path:
    for path in paths(kind):
        (folder := scratch / kind / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / path.name)
    return scratch / kind


def job() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        gallery, few = folder_of("gallery", scratch), shards_of("portraits", 4 * CORES, scratch)[0]
        options = ["-o", scratch / "out", "--overwrite", "--gallery", gallery, "--device", ARGS.device]
        options += ["--workers-per-gpu", ARGS.workers_per_gpu] if ARGS.workers_per_gpu else []
        stock = [sys.executable, (ARGS.data or SHARED / "tools") / "stock-faces", "--device", ARGS.device]
        stock += ["--weights", os.environ["FACEREDUCE_WEIGHTS"], "--workers", 1]
        stock_rates = {kind: float(measured(*stock, folder_of(kind, scratch)).stderr.split()[-2]) for kind in KINDS}
        table("Whole job, with naming", "Photos", "Seconds", "Start-up, s", "Photos/s", "Stock", "Job / stock")
        for embedder in ARGS.embedders:
            command = [*FACEREDUCE, "faces", "--embedder", embedder, *options]
            start_up = measured(*command, few).seconds
            for kind in KINDS:
                run, search = pipeline(embedder, card(), threads=4), naming(embedder, card())
                one_process = rate(partial(run, batch(kind), search), BATCH[kind])
                shards, count = shards_of(kind, max(4 * CORES + 1, JOB_SECONDS * one_process), scratch)
                seconds = measured(*command, shards).seconds
                speed = count / (seconds - start_up)
                ratio = f"{speed / stock_rates[kind]:.0f}x"
                row(f"{embedder}, {kind}", count, seconds, start_up, round(speed), stock_rates[kind], ratio)
                shutil.rmtree(shards)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(hardware(), "rehearsal" if REHEARSAL else torch.cuda.get_device_name(), "torch", torch.__version__)
    began = time.perf_counter()
    for part in ARGS.parts:
        {each.__name__: each for each in (agree, stages, choices, workers, job)}[part]()
    print(f"\n{time.perf_counter() - began:.0f} s")
