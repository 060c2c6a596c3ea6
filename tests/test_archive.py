"""Duplicates, the report, and the tutorial that ties the face jobs together."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import HERE, ROOT, SAMPLES, need, write

from facereduce import run
from facereduce.jobs.faces import Faces
from facereduce.jobs.photos.copies import WithoutCopies
from facereduce.jobs.photos.dedup_images import dedup_images
from facereduce.jobs.photos.pack import Pack
from facereduce.jobs.photos.report.page import write_report


def groups_of(result):
    groups = {}
    for row in sorted(result.rows(), key=lambda row: (not row["keep"], row["image_id"])):
        groups.setdefault(row["group"], []).append(row["image_id"])
    return sorted(group for group in groups.values() if len(group) > 1)


@pytest.fixture
def album(portraits):
    hopper, random = Image.open(portraits / "grace-hopper.jpg"), np.random.default_rng(0)
    shutil.copy(portraits / "eileen-collins.jpg", portraits / "same-bytes.jpg")
    hopper.resize((256, 300)).save(portraits / "half.png")
    hopper.save(portraits / "q50.jpg", quality=50)
    (exif := Image.Exif())[0x0112] = 6
    hopper.transpose(Image.Transpose.ROTATE_90).save(portraits / "turned.jpg", exif=exif)
    hopper.save(portraits / "retagged.jpg", exif=exif)
    hopper.convert("L").save(portraits / "grey.jpg")
    ImageDraw.Draw(hopper).ellipse((20, 20, 90, 90), "yellow")
    hopper.save(portraits / "other-moment.jpg")
    for number in range(2):
        Image.fromarray(random.integers(0, 12, (300, 300), np.uint8)).save(portraits / f"dark-{number}.jpg")
        Image.new("L", (300, 300), 200 + number).save(portraits / f"flat-{number}.png")
        write(portraits / f"broken-{number}.jpg", str(number))
    return portraits


def test_identical_bytes(album, tmp_path):
    assert groups_of(dedup_images(album, tmp_path / "out", **HERE)) == [["eileen-collins.jpg", "same-bytes.jpg"]]


def test_near_copies_keep_the_best_and_can_be_skipped(album, tmp_path):
    before = sorted(album.iterdir())
    result = dedup_images(album, tmp_path / "out.jsonl", near=True, **HERE)
    copies = ["half.png", "q50.jpg", "retagged.jpg", "turned.jpg"]
    assert groups_of(result) == [["eileen-collins.jpg", "same-bytes.jpg"], ["grace-hopper.jpg", *copies]]
    assert len(result.table()) == len(before) and sorted(album.iterdir()) == before
    shards = run(Pack(), album, tmp_path / "shards", **HERE)
    kept = run(Pack(photos=WithoutCopies(tmp_path / "out.jsonl")), shards, tmp_path / "kept", **HERE)
    assert {path.name for path in before} - {key for key, _ in kept} == {"same-bytes.jpg", *copies}


def test_copies_of_real_photos_are_found_and_nothing_else(shared, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number, path in enumerate(sorted((shared / "data/lfw/photos").rglob("*.jpg"))[:200]):
        shutil.copy(path, photos / f"{number}-a.jpg")
        Image.open(path).resize((125, 125)).save(photos / f"{number}-half.jpg")
        Image.open(path).save(photos / f"{number}-q50.jpg", quality=50)
    groups = groups_of(dedup_images(photos, tmp_path / "out", near=True, **HERE))
    assert all(len({name.split("-")[0] for name in group}) == 1 for group in groups)
    assert sum(len(group) - 1 for group in groups) >= 0.98 * 400


def test_the_report_shows_hostile_names_as_text_in_a_browser(models, tmp_path):
    need(browser := shutil.which("chromium"), "chromium is not on the PATH")
    hostile = '"><img src=x onerror=document.title=1><script>document.title=1'
    write(tmp_path / f"photos/{hostile}.jpg", (SAMPLES / "grace-hopper.jpg").read_bytes())
    write(tmp_path / f"photos/broken {hostile}.jpg", "")
    shards = run(Pack(), tmp_path / "photos", tmp_path / "shards", **HERE)
    run(Faces(tmp_path / "photos"), shards, tmp_path / "faces", **HERE)
    write_report(tmp_path / "faces", tmp_path / "report.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run"
    flags += " --disable-background-networking --disable-component-update --disable-sync"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [
        browser,
        *flags.split(),
        offline,
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={tmp_path}/profile",
    ]
    page = subprocess.run(
        [*command, "--dump-dom", (tmp_path / "report.html").as_uri()], capture_output=True, text=True, timeout=90
    ).stdout
    elements = re.sub(r'="[^"]*"', lambda value: '="data"' if value[0].startswith('="data:image/jpeg') else "", page)
    assert "<title>faces" in page and "<script" not in elements and page.count("&lt;script&gt;") >= 5
    assert elements.count("<img") == elements.count('<img src="data"') == 2 and 'class="box named"' in page


def test_the_report_survives_photos_that_have_gone(portraits, tmp_path):
    run(Faces(), portraits, tmp_path / "faces.parquet", **HERE)
    (portraits / "grace-hopper.jpg").unlink()
    write_report(tmp_path / "faces.parquet", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 1 and "1 pictures are missing" in page


def test_the_tutorial(shared, models, tmp_path):
    lfw = shared / "data/lfw/photos"
    most, fewer = (
        sorted(lfw.glob(f"{name}/*"))
        for name in sorted(
            (p.name for p in lfw.iterdir()), key=lambda name: (-len(list((lfw / name).iterdir())), name)
        )[:2]
    )
    (photos := tmp_path / "photos").mkdir()
    for name, paths in ("ada", most), ("alan", fewer[:3]):
        for number, path in enumerate(paths):
            shutil.copy(path, photos / f"{name}-{number}.jpg")
    together = Image.new("RGB", (500, 250))
    together.paste(Image.open(most[0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT), (0, 0))
    together.paste(Image.open(fewer[0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT), (250, 0))
    together.save(photos / "together.jpg", quality=95)
    together.save(photos / "together-copy.jpg", quality=60)

    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL))
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert [line.split("\t")[0] for line in done.stdout.splitlines() if "\t" in line] == ["together.jpg"]
    assert all(
        heading in (tmp_path / "report.html").read_text()
        for heading in ("Ada Lovelace", "<h2>Groups", "<h2>Duplicates")
    )
