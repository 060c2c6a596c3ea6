"""Each command that reads photos, on camera photos as JPEG and as HEIC, against release 0.2.0. Then its start-up.

Usage: python benchmarks/commands.py [--only TEXT] [--photos N]                        (needs FACEREDUCE_MODELS)

Times are of whole processes. "Only decoding" is Pillow on the same files and cores, at full size.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pillow_heif
from measure import CORES, FACEREDUCE, SHARED, camera_sets, hardware, measured, release, row, table
from PIL import Image

DECODE = f"""
import concurrent.futures, pathlib, sys, pillow_heif, PIL.Image
pillow_heif.register_heif_opener(thumbnails=False, decode_threads=1)
def decode(path): PIL.Image.open(path).load()
list(concurrent.futures.ThreadPoolExecutor({CORES}).map(decode, pathlib.Path(sys.argv[1]).iterdir()))
"""
FINDER = (
    "import facereduce, pathlib, sys; facereduce.FaceFinder(sys.argv[2]).batch(pathlib.Path(sys.argv[1]).iterdir())"
)
GALLERY = SHARED / "data/lfw/gallery"


def commands(photos: Path, scratch: Path) -> dict[str, list[object]]:
    """`faces` with a gallery comes before those that read its result. Its threshold gives them names to show."""
    named, out, gallery = scratch / "named", scratch / "out", scratch / "gallery"
    return {
        "Only decoding": [sys.executable, "-c", DECODE, photos],
        "faces --gallery": [*FACEREDUCE, "faces", photos, "-o", named, "--gallery", gallery, "--threshold", 0],
        "faces, with MTCNN": [*FACEREDUCE, "faces", photos, "-o", out],
        "blur": [*FACEREDUCE, "blur", photos, "-o", out],
        "dedup-images --near": [*FACEREDUCE, "dedup-images", photos, "-o", out, "--near"],
        "export crops": [*FACEREDUCE, "export", "crops", named, "-o", out],
        "report": [*FACEREDUCE, "report", named, "-o", out / "report.html"],
        "FaceFinder": [sys.executable, "-c", FINDER, photos, gallery],
    }


def seconds_of(make: Callable[[Path], dict[str, list[object]]], only: str, **variables: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        scratch, seconds = Path(folder), {}
        for person in sorted(GALLERY.iterdir())[:5]:
            shutil.copytree(person, scratch / "gallery" / person.name)
        for name, command in make(scratch).items():
            if only in name or name == "faces --gallery":
                (scratch / "out").mkdir()
                seconds[name] = measured(*command, **variables).seconds
                shutil.rmtree(scratch / "out")
                shutil.rmtree(scratch / "_out.work", ignore_errors=True)
        return seconds


def as_heic(photos: list[Path]) -> list[Path]:
    """In tiles of 512 pixels, as phones write them. They are kept for the next run."""
    for path in photos:
        if not (heic := path.parents[1] / f"{path.stem}.heic").exists():
            pillow_heif.from_pillow(Image.open(path)).save(
                heic, quality=50, tile_size=512, enc_params={"preset": "fast"}
            )
    return [path.parents[1] / f"{path.stem}.heic" for path in photos]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="only commands whose name holds this")
    parser.add_argument("--photos", type=int, default=8)
    args = parser.parse_args()
    camera = sorted(camera_sets().glob("camera/photos/*"))[: args.photos]
    portraits = sorted((SHARED / "data/lfw/photos").rglob("*.jpg"))[:10]
    print(hardware())
    for title, files in {"JPEG": camera, "HEIC": as_heic(camera), "Portraits": portraits}.items():
        with tempfile.TemporaryDirectory() as photos:
            for path in files:
                shutil.copy(path, photos)
            make = partial(commands, Path(photos))
            seconds_of(make, "faces --gallery")  # which leaves the kernels compiled, as after any first run
            before, now = (seconds_of(make, args.only, **each) for each in (release(), {}))
        table(f"{title}, seconds for {len(files)}", "0.2.0", "Now", "Share")
        for name in now:
            row(name, before[name], now[name], f"{now[name] / before[name]:.0%}")


if __name__ == "__main__":
    main()
