"""Each pair of models against its peer, on the same cores: OpenCV's classes, and stock facenet-pytorch.

Usage: python benchmarks/faces.py [--only TEXT] [--times N] [--memory]        (needs FACEREDUCE_WEIGHTS and _MODELS)

"Bare" is models/ in one process per core, without Ray. "Job" is the whole command, less the time that the same
command takes on one small photo per core. "0.2.0" is that release's job. With an embedder, both keep embeddings.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from measure import CORES, FACEREDUCE, SHARED, camera_sets, hardware, measured, release, row, table
from PIL import Image

STAGES = ["decode", "detect", "p-net", "r-net", "o-net", "check", "crop", "embed"]


class Work(NamedTuple):
    name: str
    photos: Path
    detector: str
    embedder: str | None
    min_face: str = "20"
    stock_min_face: int = 20
    peer_options: tuple[str, ...] = ()


def bare_share(work: Work, paths: list[Path]) -> tuple[float, Counter[str]]:
    """One worker's rate, and its seconds for each stage."""
    import torch

    from facereduce.models.core.min_face import MinFace
    from facereduce.models.pipeline.catalogue import ModelChoice
    from facereduce.models.pipeline.pipeline import Search, load_pipeline

    torch.set_num_threads(1)
    pipeline = load_pipeline(ModelChoice(work.detector, work.embedder).models(embeds=bool(work.embedder)), "cpu")
    search = Search(MinFace.parse(work.min_face))
    pipeline([paths[0].read_bytes()], search)
    pipeline.stopwatch.seconds.clear()
    began = time.perf_counter()
    pipeline([path.read_bytes() for path in paths], search)
    return len(paths) / (time.perf_counter() - began), Counter(pipeline.stopwatch.seconds)


def job_command(work: Work, photos: Path, scratch: Path) -> list[object]:
    naming = (
        ["--gallery", scratch / "gallery", "--embedder", work.embedder, "--keep-embeddings"] if work.embedder else []
    )
    options = ["--detector", work.detector, "--min-face", work.min_face, "--device", "cpu", "--overwrite"]
    return [*FACEREDUCE, "faces", photos, "-o", scratch / "out", *naming, *options]


def job_rate(work: Work, scratch: Path, **variables: str) -> float:
    def seconds(photos: Path) -> float:
        shutil.rmtree(scratch / "out", ignore_errors=True)
        return measured(*job_command(work, photos, scratch), **variables).seconds

    start_up = min(seconds(scratch / "few") for _ in range(2))
    return (len(list(work.photos.iterdir())) - CORES) / (seconds(work.photos) - start_up)


def peer_rates(work: Work) -> tuple[float, float | str]:
    """The peer's, and for stock also that of Ray Data's `map_batches` over it."""

    def rate_of(tool: str, *arguments: object) -> float:
        return float(
            measured(sys.executable, SHARED / "tools" / tool, *arguments, "--workers", CORES).stderr.split()[-2]
        )

    if work.detector == "yunet":
        return rate_of("opencv-faces", work.photos, *work.peer_options, *["--embed"] * bool(work.embedder)), ""
    weights = ["--weights", os.environ["FACEREDUCE_WEIGHTS"]] * bool(work.embedder)
    arguments = [work.photos, *weights, "--min-face", work.stock_min_face, "--device", "cpu"]
    ray_data = measured(sys.executable, Path(__file__).with_name("ray_data_faces.py"), *arguments)
    return rate_of("stock-faces", *arguments), float(ray_data.stdout.splitlines()[-1])


def compare(work: Work, scratch: Path) -> dict[str, float]:
    """Prints a row, and gives the milliseconds per photo of each stage."""
    paths, (peer, ray_data) = sorted(work.photos.iterdir()), peer_rates(work)
    with multiprocessing.get_context("spawn").Pool(CORES) as pool:
        rates, seconds = zip(*pool.starmap(bare_share, [(work, paths[at::CORES]) for at in range(CORES)]), strict=True)
    job, before = job_rate(work, scratch), job_rate(work, scratch, **release())
    row(work.name, peer, before, sum(rates), job, f"{job / peer:.1f}x", f"{job / before:.1f}x", ray_data)
    return {stage: 1000 * spent / len(paths) for stage, spent in sum(seconds, Counter()).items()}


def copies(paths: list[Path], folder: Path, times: int = 1) -> Path:
    """Each has other bytes at its end, since the job would detect equal files only once."""
    folder.mkdir()
    for number, path in enumerate(paths * times):
        (folder / f"{number:06d}-{path.name}").write_bytes(path.read_bytes() + b"%d" % number)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--times", type=int, default=1, help="repeat the photos, for fast hardware")
    parser.add_argument("--only", default="", help="only work whose name holds this")
    parser.add_argument("--memory", action="store_true", help="peak memory at ten times the photos, instead")
    args = parser.parse_args()
    portraits, scenes = (sorted((SHARED / "data" / name / "photos").rglob("*.jpg")) for name in ("lfw", "wider"))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def repeated(paths: list[Path], times: int) -> Path:
            return copies(paths, Path(tempfile.mkdtemp(dir=scratch)) / "photos", times * args.times)

        copies(portraits[:10], scratch / "gallery")
        copies(portraits[:CORES], scratch / "few")
        print(hardware())
        if args.memory:
            Image.open(scenes[0]).resize((16320, 12240)).save(huge := scratch / "200 MP.jpg")
            table("Peak MB", "0.2.0", "Now")
            inputs = {"500": repeated(portraits[:500], 1), "5,000": repeated(portraits[:500], 10)}
            for name, photos in (inputs | {"200 MP": repeated([huge], 1)}).items():
                command = job_command(Work("", photos, "yunet", "sface"), photos, scratch)
                row(name, *(round(measured(*command, memory=True, **each).peak_mb) for each in (release(), {})))
                shutil.rmtree(scratch / "out")
            return
        camera, crowds, distant = (sorted(each.glob("photos/*")) for each in sorted(camera_sets().iterdir()))
        quarter = ("--quarter",)
        works = [
            Work("YuNet + SFace, portraits", repeated(portraits, 1), "yunet", "sface"),
            Work("YuNet + SFace, scenes", repeated(scenes, 3), "yunet", "sface"),
            Work("YuNet + SFace, 12 MP enlarged", repeated(camera, 4), "yunet", "sface", peer_options=quarter),
            Work("YuNet + SFace, 12 MP distant", repeated(distant, 2), "yunet", "sface", peer_options=quarter),
            Work("YuNet + SFace, 12 MP crowds", repeated(crowds, 6), "yunet", "sface", peer_options=quarter),
            Work("YuNet, scenes", repeated(scenes, 6), "yunet", None),
            Work("MTCNN + FaceNet, portraits", repeated(portraits[:500], 1), "mtcnn", "facenet"),
            Work("MTCNN + FaceNet, scenes", repeated(scenes, 1), "mtcnn", "facenet"),
            Work("MTCNN, scenes", repeated(scenes, 1), "mtcnn", None),
            Work("MTCNN, 12 MP at 2%", repeated(camera, 2), "mtcnn", None, "2%", 60),
        ]
        table("Photos/s", "Peer", "0.2.0", "Bare", "Job", "Job / peer", "Job / 0.2.0", "Ray Data")
        stages = {work.name: compare(work, scratch) for work in works if args.only in work.name}
    table("Worker ms per photo", *STAGES)
    for name, timings in stages.items():
        row(name, *(timings.get(stage, "") for stage in STAGES))


if __name__ == "__main__":
    main()
