"""`library review` over HTTP, with ten thousand synthetic faces and with a million, and then with photos of 12 MP.

Usage: python benchmarks/review.py [FOLDER]

The libraries are built as in library.py, and are kept in FOLDER for the next run.
"""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import urlencode, urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from library import build, library
from measure import FACEREDUCE, camera_sets, hardware, row, table

SIZES = 3_000, 300_000  # photos
ROUNDS, FACES = 9, 200


class App:
    def __init__(self, address: str) -> None:
        self._opener = build_opener(HTTPCookieProcessor(), ProxyHandler({}))
        self._home = self._opener.open(address).url
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def ask(self, path: str, timed_as: str = "", **form: object) -> bytes:
        began = time.perf_counter()
        answer = self._opener.open(urljoin(self._home, path), urlencode(form, True).encode() or None).read()
        self.seconds[timed_as].append(time.perf_counter() - began)
        return answer

    def faces(self, path: str, timed_as: str = "") -> list[str]:
        """As a browser would, it also fetches each picture that is not in the page."""
        began, page = time.perf_counter(), self.ask(path).decode()
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(self.ask, re.findall(r'<img [^>]*src="(/[^"]+)"', page)))
        self.seconds[timed_as].append(time.perf_counter() - began)
        return re.findall(r'name="face" id="[^"]+" value="([^"]+)"', page)

    def decide(self, path: str, timed_as: str = "", **form: object) -> int:
        return json.loads(self.ask(path, timed_as, **form)).get("action")

    def wait_for_learning(self, timed_as: str = "") -> None:
        began = time.perf_counter()
        while json.loads(self.ask("pulse"))["is_learning"]:
            time.sleep(0.05)
        self.seconds[timed_as].append(time.perf_counter() - began)


@contextmanager
def served(lib: Path) -> Iterator[App]:
    command = [*FACEREDUCE, "library", "review", str(lib), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield App(server.stdout.readline().strip())
        finally:
            server.terminate()


def value(lib: Path, query: str) -> int:
    with closing(sqlite3.connect(lib / "catalogue.sqlite")) as catalogue, catalogue:
        return (catalogue.execute(query).fetchone() or [0])[0]


def figures(lib: Path) -> dict[str, float]:
    """The naming of the largest group, which was the first decision, is taken back so that it waits again."""
    with served(lib) as app:
        app.decide("history/undo", action=1)
        app.wait_for_learning()
        for _ in range(ROUNDS):
            assert len(faces := app.faces("groups/1", "A group's page")) == FACES
            naming = app.decide("faces/name", "Naming them", face=faces, name="New")
            app.faces("groups/next", "The next group, while it learns")
            app.wait_for_learning("Until new suggestions appear")
            person = value(lib, "SELECT max(owner) FROM tallies")
            assert len(app.faces(f"people/{person}/confirmed", "A page of confirmed faces")) == FACES
            assert len(faces := app.faces(f"people/{person}", "A page of suggestions")) == FACES
            confirming = app.decide("faces/confirm", "Confirming them", face=faces)
            assert not set(faces) & set(app.faces(f"people/{person}", "The next ones, while it learns"))
            app.wait_for_learning()
            for view in "suggestions", "groups", "people", "history", "state":
                app.faces(view, f"`/{view}`")
            for action in confirming, naming:
                app.decide("history/undo", action=action)
                app.wait_for_learning()
    return {name: median(seconds) for name, seconds in app.seconds.items() if name}


def with_camera_photos(scratch: Path) -> None:
    photos, lib = camera_sets() / "camera/photos", scratch / "camera"
    updating = library("update", lib, photos).seconds
    value(lib, "DELETE FROM crops"), value(lib, "UPDATE photos SET has_crops = 0")
    with served(lib) as app:
        app.faces("groups/none", "not cut")
        cutting = library("update", lib).seconds - library("update", lib).seconds
        counts = {len(app.faces("groups/none", "cut")) for _ in range(ROUNDS)}
    size = value(lib, "SELECT avg(length(jpeg)) FROM crops")
    print(
        f"\nAn update with {len(list(photos.iterdir()))} photos of 12 MP takes {updating:.1f} s.",
        f"Of that, crops take {cutting:.1f} s, and each has {size / 1000:.1f} kB.",
        f"A page of {counts.pop()} of them takes {1000 * median(app.seconds['cut']):.0f} ms,",
        f"and {app.seconds['not cut'][0]:.1f} s if they are not cut.",
    )


if __name__ == "__main__":
    home = Path(sys.argv[1] if sys.argv[1:] else tempfile.gettempdir()) / "facereduce-libraries"
    for size in SIZES:
        if not (home / f"{size}/first.json").exists():
            build(home / str(size), size)
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        small, large = (figures(shutil.copytree(home / f"{size}/lib", Path(scratch, str(size)))) for size in SIZES)
        print(f"{hardware()}, and the median of {ROUNDS}.")
        table("Milliseconds", "10,000 faces", "A million", "Ratio")
        for name in small:
            row(name, f"{1000 * small[name]:,.0f}", f"{1000 * large[name]:,.0f}", f"{large[name] / small[name]:.1f}x")
        with_camera_photos(Path(scratch))
