"""What the benchmarks share."""

import io
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SHARED = Path(os.environ.get("FACEREDUCE_SHARED") or Path(__file__).parents[2] / "shared")
FACEREDUCE = [sys.executable, "-m", "facereduce"]
CORES = os.cpu_count() or 1


class Run(NamedTuple):
    seconds: float
    peak_mb: float  # proportional set size, summed over the process tree
    stdout: str
    stderr: str


def measured(*command: object, memory: bool = False, **variables: str) -> Run:
    """The whole process. Sampling memory costs a little time, so it is done only when asked for."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=os.environ | variables)
        while memory and process.poll() is None:
            peak = max(peak, _tree_mb(process.pid))
            time.sleep(0.25)
        status, seconds = process.wait(), time.perf_counter() - began
        out.seek(0), err.seek(0)
        run = Run(seconds, peak, out.read(), err.read())
    if status:
        sys.exit(f"{command} failed:\n{run.stderr[-3000:]}")
    return run


def _tree_mb(pid: int) -> float:
    import psutil

    total = 0
    with suppress(psutil.Error):
        for process in [root := psutil.Process(pid), *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 1e6


def median_seconds(*command: object, **variables: str) -> float:
    return sorted(measured(*command, **variables).seconds for _ in range(3))[1]


def phase_seconds(output: Path) -> str:
    """Of the latest run on that output."""
    phases = json.loads(measured(*FACEREDUCE, "status", output, "--json").stdout)["phases"]
    return ", ".join(f"{phase['name']} {phase['seconds']:.1f}" for phase in phases)


def ten_times(text: Path, scratch: Path) -> Path:
    """Of a file of make-text. As there, more rows bring more distinct goods, while the vocabulary stays."""
    data = text.read_bytes()
    with (large := scratch / "large.txt").open("wb") as file:
        file.writelines(data.replace(b"\t2010", b"%d\t2010" % copy) for copy in range(10))
    return large


def release() -> dict[str, str]:
    """The variables with which `FACEREDUCE` is release 0.2.0. It is taken from this repository's history."""
    folder = Path(tempfile.gettempdir()) / "facereduce-0.2.0"
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", "b41b39c"], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "x", "-C", unfinished := tempfile.mkdtemp()], input=archive, check=True)
        os.rename(unfinished, folder)
        measured(sys.executable, "-m", "compileall", folder)
    return {"PYTHONPATH": str(folder / "src")}


def hardware() -> str:
    return f"{CORES} {platform.machine()} cores"


def row(*cells: object) -> None:
    shown = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)


def table(*header: str) -> None:
    print()
    row(*header)
    row(*["---"] * len(header))


def camera_sets(count: int = 40) -> Path:
    """The folder of `make-camera-photos`' three sets of 12 MP, which is kept for the next run."""
    folder = Path(tempfile.gettempdir()) / f"facereduce-camera-{count}"
    if not folder.exists():
        unfinished = tempfile.mkdtemp()
        measured(sys.executable, SHARED / "tools/make-camera-photos", SHARED / "data/wider", unfinished, count)
        os.rename(unfinished, folder)
    return folder


def camera_files(megapixels: int) -> list[bytes]:
    """Eight JPEGs of about 12 MP. For 24, each is stacked on itself."""
    import numpy as np
    from PIL import Image

    def stacked(path: Path) -> bytes:
        pixels = np.asarray(Image.open(path))
        Image.fromarray(np.vstack([pixels, pixels])).save(stream := io.BytesIO(), "JPEG", quality=92)
        return stream.getvalue()

    return list(map({12: Path.read_bytes, 24: stacked}[megapixels], sorted(camera_sets(8).glob("camera/photos/*"))))
