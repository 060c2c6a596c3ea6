"""The face pipeline against stock facenet-pytorch, on the same cores or card.

Usage: python benchmarks/faces.py [--device cuda] [--no-ray] [--memory] [--only NAME]    (needs FACEREDUCE_WEIGHTS)

"Bare" is models/ in one process per worker, without Ray. "Job" is the whole command, less the time that the same
command takes on one small photo per worker, which is shown as start-up.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measure import CORES, FACEREDUCE, SHARED, hardware, measured, row, table
from PIL import Image

# Two for each multiply-add: P-Net for each pixel of the pyramid, and the others for each crop.
FLOPS = {"p-net": 3780, "r-net": 3.06e6, "o-net": 25.8e6, "embed": 2.84e9}


class Work(NamedTuple):
    name: str
    photos: Path
    embeds: bool
    min_face: str = "20"
    stock_min_face: int = 20


def bare_share(work: Work, device: str, paths: list[Path]) -> tuple[float, Counter[str], Counter[str]]:
    """One worker's rate, and for each stage its seconds and its floor in seconds."""
    import torch

    from facereduce.models.min_face import MinFace
    from facereduce.models.pipeline import load_pipeline
    from facereduce.models.weights import find_weights

    torch.set_num_threads(1)
    pipeline, min_face = load_pipeline(device, find_weights() if work.embeds else None), MinFace.parse(work.min_face)
    pipeline([paths[0].read_bytes()], min_face)
    units = count_network_inputs(pipeline.detector.backend)
    pipeline.stopwatch.seconds.clear()
    began = time.perf_counter()
    results = pipeline([path.read_bytes() for path in paths], min_face)
    rate = len(paths) / (time.perf_counter() - began)
    units["embed"] = sum(len(faces.found.boxes) for faces in results) * work.embeds

    square, best = torch.rand(2048, 2048, device=device), 0.0
    for _ in range(3):
        began = time.perf_counter()
        float((square @ square)[0, 0])
        best = max(best, 2 * 2048**3 / (time.perf_counter() - began))
    return (
        rate,
        Counter(pipeline.stopwatch.seconds),
        Counter({stage: units[stage] * FLOPS[stage] / best for stage in FLOPS}),
    )


def count_network_inputs(backend: Any) -> Counter[str]:
    units: Counter[str] = Counter()
    load = backend.load

    class Counting:
        def __init__(self, photos: Any) -> None:
            self.frames = load(photos)

        def scan(self, levels: Any, least: float) -> Any:
            units["p-net"] += sum(level.height * level.width for level in levels)
            return self.frames.scan(levels, least)

        def judge(self, photo: Any, regions: Any, side: int) -> Any:
            units["r-net" if side == 24 else "o-net"] += len(regions)
            return self.frames.judge(photo, regions, side)

    backend.load = Counting
    return units


def job_command(work: Work, photos: Path, scratch: Path, device: str) -> list[object]:
    gallery = ["--gallery", scratch / "gallery"] if work.embeds else []
    options = ["--min-face", work.min_face, "--device", device, "--overwrite"]
    return [*FACEREDUCE, "faces", photos, "-o", scratch / "out", *gallery, *options]


def compare(work: Work, scratch: Path, args: argparse.Namespace) -> list[tuple[str, float, float]]:
    paths, weights = sorted(work.photos.iterdir()), ["--weights", os.environ["FACEREDUCE_WEIGHTS"]] * work.embeds
    workers, on_cpu = CORES if args.device == "cpu" else 4, args.device == "cpu"
    peer = [work.photos, *weights, "--min-face", work.stock_min_face, "--device", args.device]
    stock = measured(sys.executable, args.stock, *peer, "--workers", CORES if on_cpu else 1)
    stock_rate = float(stock.stderr.split()[-2])

    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        shares = pool.starmap(bare_share, [(work, args.device, paths[at::workers]) for at in range(workers)])
    bare = sum(share[0] for share in shares)
    cells: list[object] = ["", "", "", "", ""]
    if not args.no_ray:
        start_up = min(measured(*job_command(work, scratch / "few", scratch, args.device)).seconds for _ in range(2))
        job = len(paths) / (measured(*job_command(work, work.photos, scratch, args.device)).seconds - start_up)
        ray_data = json.loads(
            measured(sys.executable, Path(__file__).with_name("ray_data_faces.py"), *peer).stdout.splitlines()[-1]
        )
        cells = [job, f"{job / stock_rate:.1f}x", f"{job / bare:.0%}", start_up, ray_data]
    row(work.name, stock_rate, bare, f"{bare / stock_rate:.1f}x", *cells)
    seconds, floors = (sum((share[at] for share in shares), Counter()) for at in (1, 2))
    return [(stage, 1000 * seconds[stage] / len(paths), 1000 * floors[stage] / len(paths)) for stage in seconds]


def copies(paths: list[Path], folder: Path, times: int = 1) -> Path:
    folder.mkdir()
    for number, path in enumerate(paths * times):
        shutil.copyfile(path, folder / f"{number:06d}-{path.name}")
    return folder


def camera_photos(scenes: list[Path], folder: Path) -> Path:
    """Scenes enlarged to 12 MP, with sensor noise so that they are as costly to decode as real ones."""
    folder.mkdir()
    noise = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)
    for path in scenes:
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000))) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / path.name, quality=92)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--portraits", type=Path, default=SHARED / "data/lfw/photos")
    parser.add_argument("--scenes", type=Path, default=SHARED / "data/wider/photos")
    parser.add_argument("--stock", type=Path, default=SHARED / "tools/stock-faces")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--times", type=int, default=1, help="repeat the photos, for fast hardware")
    parser.add_argument("--only", default="", help="only work whose name holds this")
    parser.add_argument("--no-ray", action="store_true")
    parser.add_argument("--memory", action="store_true", help="peak memory at ten times the photos, instead")
    args = parser.parse_args()
    portraits, scenes = sorted(args.portraits.rglob("*.jpg"))[:500], sorted(args.scenes.rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        copies(portraits[:10], scratch / "gallery")
        copies(portraits[:CORES], scratch / "few")
        first = Work("Portraits, detect + name", copies(portraits, scratch / "portraits", args.times), True)
        print(hardware(), args.device)
        if args.memory:
            table("Portraits", "Seconds", "Peak MB")
            for count, times in (10, 1), (len(portraits), 1), (len(portraits), 10):
                photos = copies(portraits[:count], scratch / f"{count * times}", times)
                run = measured(*job_command(first, photos, scratch, args.device), memory=True)
                row(count * times, run.seconds, round(run.peak_mb))
            return
        camera = sorted(camera_photos(scenes[:32], scratch / "enlarged").iterdir())
        works = [
            first,
            Work("Scenes, detect + name", copies(scenes, scratch / "scenes", args.times), True),
            Work("Scenes, detect", scratch / "scenes", False),
            Work("12 MP at 2%, detect", copies(camera, scratch / "camera", args.times), False, "2%", 60),
        ]
        table(
            "Photos/s", "Stock", "Bare", "Bare / stock", "Job", "Job / stock", "Job / bare", "Start-up, s", "Ray Data"
        )
        stages = {work.name: compare(work, scratch, args) for work in works if args.only in work.name}
    names = ["decode", "p-net", "r-net", "o-net", "crop", "embed"]
    table("Worker ms per photo (float32 floor)", *names)
    for name, timings in stages.items():
        shown = {stage: f"{spent:.1f}" + (f" ({floor:.1f})" if floor else "") for stage, spent, floor in timings}
        row(name, *(shown.get(stage, "") for stage in names))


if __name__ == "__main__":
    main()
