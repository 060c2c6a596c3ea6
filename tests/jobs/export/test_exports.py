"""The flat table and crops."""

import csv
import io
import os
import shutil
from pathlib import Path

from support import HERE, cat, facereduce, files_in, names_in, write

from facereduce import FaceFinder, run
from facereduce.jobs.export.crops import ExportCrops
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.export.table import ExportFaces
from facereduce.jobs.export.xmp import ExportXmp
from facereduce.jobs.faces import Faces


def test_the_flat_table(event):
    write("gallery/corrections.csv", "image_id,x,y,name\nfo0.jpg,125,125,'=1+1\n")
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    facereduce("export", "faces", "faces", "-o", "flat.csv", "--local")
    expected = [
        (row["image_id"], at, face["name"], *face["box"])
        for row in cat("faces")
        for at, face in enumerate(row["faces"])
    ]
    flat = cat(run(ExportFaces(), "faces", "flat.parquet", **HERE).location)
    assert [tuple(row[key] for key in ("image_id", "face", "name", "x1", "y1", "x2", "y2")) for row in flat] == expected
    rows = list(csv.DictReader(io.StringIO(Path("flat.csv").read_text())))
    assert len(rows) == len(flat) and "'=1+1" in [row["name"] for row in rows] and "embedding" not in rows[0]
    write("flat.csv", "my notes")
    assert "edited" in facereduce("export", "faces", "faces", "-o", "flat.csv", "--overwrite", status=1).stderr
    assert Path("flat.csv").read_text() == "my notes"


def test_crops_come_from_shards_make_a_gallery_and_follow_a_correction(event):
    shards = run(Pack(), "photos", "shards", **HERE)
    run(Faces("gallery"), shards, "named", **HERE)
    run(ExportCrops("named"), "named", "crops", **HERE)
    assert {name: len(os.listdir(f"crops/{name}")) for name in os.listdir("gallery")} == dict.fromkeys(
        os.listdir("gallery"), 5
    )
    assert FaceFinder("crops")("photos/zo1.jpg")[0].name == "Zoë"
    write("gallery/corrections.csv", "image_id,x,y,name\nan0.jpg,125,125,../A/B\n")
    run(Faces("gallery"), shards, "named", **HERE)
    run(ExportCrops("named"), "named", "crops", **HERE)
    assert (len(os.listdir("crops/Ann Lee")), len(os.listdir("crops/%2E.%2FA%2FB"))) == (4, 1)


def test_a_photo_that_has_changed_gives_no_crop_until_it_is_back(event):
    original = Path("photos/an0.jpg").read_bytes()
    shutil.copy("photos/fo0.jpg", "photos/an0.jpg")
    (error,) = run(ExportCrops("faces"), "faces", "crops", **HERE).errors()
    assert "has changed" in error["reason"] and len(os.listdir("crops/Ann Lee")) == 4
    write("photos/an0.jpg", original)
    assert (
        not list(run(ExportCrops("faces"), "faces", "crops", **HERE).errors()) and len(os.listdir("crops/Ann Lee")) == 5
    )


def test_exports_of_the_first_releases_results(first_release, weights, portraits, tmp_path):
    model = "--weights", weights.path
    options = "--gallery", portraits, *model, "--keep-embeddings", "--local"
    facereduce("faces", portraits, "-o", old := tmp_path / "old", *options, env={"PYTHONPATH": str(first_release)})
    assert len(cat(run(ExportFaces(), old, tmp_path / "flat.csv", **HERE).location)) == 2
    for job in ExportCrops(old), ExportXmp(old):
        run(job, old, output := tmp_path / type(job).__name__, **HERE)
        assert len(files_in(output)) == 2
    assert facereduce("find", old, portraits / "grace-hopper.jpg", *model).stdout.startswith("grace-hopper.jpg\t0\t")
    facereduce("forget", portraits / "grace-hopper.jpg", old, "--yes", *model)
    facereduce("faces", portraits, "-o", old, *options)
    assert names_in(old) == {"eileen-collins.jpg": "eileen-collins", "grace-hopper.jpg": None}


def test_photos_that_cannot_be_reached_keep_their_crops_and_deleted_ones_do_not(event):
    def export(**options):
        run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
        return run(ExportCrops("faces"), "faces", "crops", **HERE | options)

    Path("photos/disk").mkdir()
    for name in "an0.jpg", "an1.jpg":
        Path("photos", name).rename(f"photos/disk/{name}")
    shutil.copy("photos/disk/an1.jpg", "photos/twin.jpg")
    export()
    before = files_in("crops")
    Path("photos/disk").rename("unmounted")
    Path("photos/disk").mkdir()
    for overwrite in False, True:
        assert len(export(overwrite=overwrite).spared) == 2 and files_in("crops") == before
    Path("unmounted").rename("photos/disk")
    Path("photos/disk/an0.jpg").unlink()
    assert not export().spared and len(os.listdir("crops/Ann Lee")) == 5
