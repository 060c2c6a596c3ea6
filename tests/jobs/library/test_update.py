"""What an update finds, and what it costs."""

import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from libraries import MIDDLE, group_of, middle_face, named, names, retag
from PIL import Image
from support import HERE, cat, facereduce, json_lines, write

from facereduce import FacereduceError, Library, run
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.faces import Faces
from facereduce.jobs.library import scan, update
from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.updating import sole_update

ANNS = "a0 a1 a2 a3 a4 a5"


def test_the_commands_on_ray(lib):
    done = facereduce("library", "update", "new", "photos", "--gallery", "gallery")
    assert "biometric data" in done.stderr and os.path.abspath("new") in done.stderr
    assert "24 photos more" in done.stderr and "Waiting for review: 12 suggested names, and 2 groups" in done.stderr
    assert [path.name for path in Path("new").rglob("*") if path.stat().st_mode & 0o077] == []
    people = json_lines(facereduce("library", "people", "new", "--json").stdout)
    assert people[0] == {"name": "Ann Lee", "group": None, "photos": 6, "confirmed": 0, "suggested": 6}
    assert people[2] == {"name": None, "group": 1, "photos": 6, "confirmed": 0, "suggested": 0}
    said = facereduce("library", "name", "new", "Cy", "--photo", "photos/c0.jpg", "--at", "125,125").stderr
    assert "Confirmed 1 face as Cy, who is suggested in 5 more" in said
    listed = facereduce("library", "photos", "new", "--with", "cy", "--copy-to", "album").stdout.split()
    assert listed == [os.path.abspath(f"photos/c{number}.jpg") for number in range(6)] and len(os.listdir("album")) == 6
    assert "Took back naming a face as Cy" in facereduce("library", "undo", "new").stderr
    assert json_lines(facereduce("cat", "new").stdout) == list(lib.rows())
    assert "24 photos" in facereduce("status", "new").stdout


def test_its_rows_are_those_of_the_face_job(lib):
    write("photos/broken.jpg", b"not a photo")
    write("photos/notes.txt", "nor is this")
    write("later/a0.jpg", Path("later/a6.jpg").read_bytes())
    with zipfile.ZipFile("photos/old.zip", "w") as archive:
        archive.write("later/b6.jpg", "2019/b6.jpg")
    run(Pack(None, True, 1 << 20, None), "later/d6.jpg", "shards", **HERE)
    assert lib.update("later", "shards", **HERE)["errors"] == 1
    run(Faces("gallery"), ["photos", "later", "shards"], "faces", **HERE)

    def essence(rows):
        faces = lambda row: [(face["box"], face["score"], face["landmarks"]) for face in row["faces"]]  # noqa: E731
        return {row["image_id"]: row | {"faces": faces(row)} for row in rows}

    assert essence(lib.rows()) == essence(cat("faces")) and "later/a0.jpg" in essence(lib.rows())
    assert [each["key"] for each in lib.skipped()] == ["notes.txt"]
    assert lib.name("Bo Berg", photo="photos/old.zip/2019/b6.jpg", at=MIDDLE) == 1
    assert names(lib)["2019/b6"] == "Bo Berg!"


def test_with_no_change_it_starts_no_ray_and_loads_no_model(lib):
    write("photos/broken.jpg", b"not a photo")
    lib.update(**HERE)
    code = (
        "import sys, facereduce; facereduce.Library('lib').update(); print({'ray', 'torch', 'faiss'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_only_new_contents_are_detected(lib, detected):
    os.rename("photos/a0.jpg", "photos/renamed.jpg")
    shutil.copy("later/a6.jpg", "photos")
    with zipfile.ZipFile("photos/old.zip", "w") as archive:
        archive.write("photos/a1.jpg", "zipped.jpg")
    changed = lib.update(**HERE)["changed"]
    assert len(detected) == 1 and (changed["photos"], changed["copies"], changed["suggested"]) == (2, 1, 1)
    assert named(lib, "Ann Lee") == "a1 a2 a3 a4 a5 a6 renamed zipped"


def test_a_moved_folder_is_not_read(lib, monkeypatch):
    os.rename("photos", "elsewhere")
    monkeypatch.delattr(scan.ScanNewFiles, "__init__")
    assert lib.update("elsewhere", **HERE)["roots"] == [os.path.abspath("elsewhere")]
    assert lib.photos("Ann Lee")[0]["source"] == os.path.abspath("elsewhere/a0.jpg")


def test_an_unmounted_disk_keeps_its_names_and_goes_on_teaching(lib, detected, capsys):
    lib.name("Cy", group=group_of(lib, "c0"))
    before = names(lib)
    os.rename("photos", "away")
    os.mkdir("photos")
    lib.update("later", local=True)
    assert "photos is empty or cannot be reached" in capsys.readouterr().err
    assert named(lib, "Cy") == "c6 c7" and lib.person("Cy")["photos"] == 2 and lib.status()["absent"] == 24
    os.rename("away", "photos")
    lib.update(drop="later", **HERE)
    assert names(lib) == before and len(detected) == 8


def test_near_copies_count_once_and_share_their_verdicts(lib):
    lib.reject("a0.jpg", MIDDLE)
    for name in "a0", "a1":
        Image.open(f"photos/{name}.jpg").resize((180, 180), Image.Resampling.LANCZOS).save(
            f"photos/{name}s.jpg", quality=80
        )
    assert lib.update(**HERE)["copies"] == 2 and named(lib, "Ann Lee") == "a1 a1s a2 a3 a4 a5"
    lib.name("Ann Lee", photo="a1s.jpg", at=(90, 90))
    assert named(lib, "Ann Lee!") == "a1 a1s" and lib.person("Ann Lee")["photos"] == 5
    assert [row["image_id"] for row in lib.photos("Ann Lee")] == [f"a{number}.jpg" for number in range(1, 6)]


def test_a_decision_follows_its_pixels_and_no_others(lib):
    lib.reject("a0.jpg", MIDDLE), lib.reject("a1.jpg", MIDDLE), lib.name("Cy", photo="c0.jpg", at=MIDDLE)
    retag("photos/a0.jpg"), retag("photos/c0.jpg")
    os.rename("photos/c0.jpg", "photos/moved.jpg")
    shutil.copy("later/a6.jpg", "photos/a1.jpg")
    with pytest.raises(FacereduceError, match="Run `facereduce library update` first"):
        lib.reject("photos/a1.jpg", MIDDLE)
    lib.update(**HERE)
    assert (named(lib, "Ann Lee"), named(lib, "Cy!")) == ("a1 a2 a3 a4 a5", "moved")
    assert lib.undo() == "naming a face as Cy" and names(lib)["moved"] is None


def test_the_decisions_alone_make_it_again(lib):
    lib.name("Cy", group=group_of(lib, "c0")), lib.ignore(group=group_of(lib, "d0"))
    lib.reject("a0.jpg", MIDDLE), lib.rename("Bo Berg", "Bo")
    before = names(lib), lib.people()
    os.remove("lib/catalogue.sqlite"), shutil.rmtree("gallery"), retag("photos/a0.jpg")
    assert lib.status()["state"] == "abandoned"
    lib.update(**HERE)
    assert (names(lib), lib.people()) == before


def test_decisions_outlive_a_change_of_models(lib, weights):
    lib.name("Cy", group=group_of(lib, "c0")), lib.reject("a0.jpg", MIDDLE)
    with pytest.raises(FacereduceError, match="absent.pt"):
        lib.update(weights="absent.pt", **HERE)
    assert lib.status()["state"] == "finished"
    lib.update(weights=weights.path, **HERE)
    assert (lib.about()["model"]["name"], lib.about()["detector"]["name"]) == ("facenet", "mtcnn")
    assert named(lib, "Cy!") == "c0 c1 c2 c3 c4 c5" and names(lib)["a0"] is None and lib.person("Ann Lee")["photos"] > 2
    retag("photos/c0.jpg")
    lib.update(**HERE)
    assert names(lib)["c0"] == "Cy!"


def test_groups_keep_their_numbers_and_an_ignored_one_stays_hidden(lib):
    number = group_of(lib, "c0")
    lib.ignore(group=group_of(lib, "d0"))
    lib.update("later", **HERE)
    assert (group_of(lib, "c0"), group_of(lib, "c7"), group_of(lib, "d7")) == (number, number, None)
    lib.undo()
    assert len(lib.photos(group=group_of(lib, "d7"))) == 8


@pytest.mark.parametrize("release", ["this", "0.2.0"])
def test_a_scan_is_taken_in_without_detecting(lib, detected, release, request):
    variables = {"PYTHONPATH": str(request.getfixturevalue("second_release"))} if release != "this" else {}
    facereduce("faces", "photos", "-o", "scan", "--keep-embeddings", "--local", env=variables)
    shutil.copy("later/b6.jpg", "photos/a0.jpg")  # replaced since
    Library("new").update(scan="scan", gallery="gallery", **HERE)
    assert len(detected) == 1 and names(Library("new")) == names(lib) | {"a0": "Bo Berg"}


def test_it_works_in_batches_and_a_cut_zip_stops_nothing(lib, monkeypatch):
    monkeypatch.setattr(update, "BATCH_FILES", 3)
    with zipfile.ZipFile("whole.zip", "w") as archive:
        archive.write("gallery/Bo Berg.jpg", "one.jpg")
    write("later/0.zip", Path("whole.zip").read_bytes()[:-40])
    status = lib.update("later", **HERE)
    assert "0.zip" in status["damage"][0] and named(lib, "Ann Lee") == f"{ANNS} a6 a7"
    os.replace("whole.zip", "later/0.zip")
    assert lib.update(**HERE)["damage"] == [] and names(lib)["one"] == "Bo Berg"


def test_a_library_among_its_photos_and_odd_names(lib):
    shutil.copy("later/a6.jpg", os.fsdecode(b"photos/caf\xe9.jpg"))
    os.symlink("gone.jpg", "photos/link.jpg")
    inside = Library("photos/lib")
    inside.update("photos", gallery="gallery", **HERE)
    assert inside.update(**HERE)["errors"] == 1 and list(inside.skipped()) == []
    shutil.copy("later/a7.jpg", "photos/gone.jpg")
    assert inside.update(**HERE)["errors"] == 0 and named(inside, "Ann Lee") == f"{ANNS} caf\\xe9 gone link"
    inside.photos("Ann Lee", copy_to="album")
    assert len(os.listdir("album")) == 8 and os.path.exists(b"album/caf\xe9.jpg")


def test_a_second_update_is_refused_and_a_decision_is_not(lib, monkeypatch):
    with sole_update(Path("lib")), pytest.raises(FacereduceError, match="another update"):
        assert lib.status()["state"] == "running"
        lib.update(**HERE)
    scan_batch = scan.ScanNewFiles.scan_batch

    def deciding(job, batch):
        lib.name("Cy", photo="c0.jpg", at=MIDDLE)
        return scan_batch(job, batch)

    monkeypatch.setattr(scan.ScanNewFiles, "scan_batch", deciding)
    lib.update("later", **HERE)
    assert named(lib, "Cy") == "c1 c2 c3 c4 c5 c6 c7"


def test_unfit_places_are_refused_and_nothing_is_made(lib, monkeypatch, bucket):
    for folder, photos, cause in [
        (f"{bucket}/lib", "photos", "SQLite could lose"),
        ("photos", "later", "holds other files"),
        ("new", "absent", "does not exist"),
        ("new", [], "give its PHOTOS"),
        (".", "photos", "would lie in the library"),
    ]:
        with pytest.raises(FacereduceError, match=cause):
            Library(folder).update(photos, **HERE)
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4"), SimpleNamespace(mountpoint=os.getcwd(), fstype="nfs4")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    with pytest.raises(FacereduceError, match="nfs4"):
        Library("new").update("photos", **HERE)
    assert not os.path.exists("new") and len(os.listdir("photos")) == 24


def test_a_migration_is_backed_up_and_a_later_version_refused(lib, monkeypatch):
    before = names(lib)
    with monkeypatch.context() as later:
        later.setattr(Decisions, "migrations", [*Decisions.migrations, "ALTER TABLE people ADD COLUMN born"])
        assert names(lib) == before and Path("lib/decisions-2.backup").stat().st_mode & 0o777 == 0o600
        backup = sqlite3.connect("lib/decisions-2.backup")
        assert backup.execute("SELECT * FROM people").fetchall()[0] == (1, "Ann Lee", "ann lee", 0, None)
        lib.forget("Ann Lee", yes=True)
        assert not os.path.exists("lib/decisions-2.backup")
    with pytest.raises(FacereduceError, match="later release"):
        lib.people()


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_library_of_the_first_version_opens_whole(third_release, lib, monkeypatch, is_writable):
    script = """from facereduce import Library
import json
(old := Library("old")).update("photos", gallery="gallery", local=True, quiet=True)
old.name("Cy", group=1), old.rename("Bo Berg", "Bob"), old.reject("photos/a0.jpg", (125, 125))
print(json.dumps([list(old.rows()), old.people()]))"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": third_release})
    old, stored = Library("old"), Path("old/decisions.sqlite").read_bytes()
    if not is_writable:
        monkeypatch.setattr(os, "access", lambda *_: False)
    assert [list(old.rows()), old.people()] == json.loads(printed)
    if is_writable:
        assert (old.undo(), old.undo()) == ("rejecting a face as Ann Lee", "renaming Bo Berg to Bob")
        old.update(**HERE)
        assert crops_in("old") == crops_in("lib")
    else:
        with pytest.raises(FacereduceError, match="readonly"):
            old.undo()
        assert Path("old/decisions.sqlite").read_bytes() == stored


def crops_in(library):
    with Store.open(Library(library).location) as store:
        query = "SELECT digest, x1, jpeg FROM crops JOIN faces ON faces.id = face JOIN photos ON photos.id = photo"
        return {(digest, left): jpeg for digest, left, jpeg in store.catalogue.rows(query)}


def test_each_face_that_can_be_recognised_gets_its_own_crop_also_out_of_an_archive(lib):
    shutil.make_archive("photos/later", "zip", "later")
    lib.update(**HERE)
    crops = crops_in("lib")
    for row in lib.rows():
        path = Path("later" if row["source"].endswith(".zip") else "photos", Path(row["image_id"]).name)
        left, top, right, bottom = middle_face(row)["box"]
        x, y, reach = (left + right) / 2, (top + bottom) / 2, 0.62 * max(right - left, bottom - top)
        due = Image.open(path).crop((x - reach, y - reach, x + reach, y + reach))
        cut = Image.open(io.BytesIO(crops[row["digest"], left]))
        assert np.abs(np.subtract(*(np.asarray(each.resize((16, 16)), int) for each in (due, cut)))).mean() < 8


def test_restored_decisions_count_and_a_damaged_catalogue_says_what_to_do(lib):
    before = names(lib)
    shutil.copy("lib/decisions.sqlite", "backup")
    lib.name("Cy", group=group_of(lib, "c0")), lib.reject("a0.jpg", MIDDLE)
    shutil.copy("backup", "lib/decisions.sqlite")
    assert names(lib) == before
    write("lib/catalogue.sqlite", b"x" * 5000)
    with pytest.raises(FacereduceError, match="catalogue.sqlite.*Delete it"):
        lib.people()


def test_a_verdict_outlives_its_photo_in_a_near_copy(lib):
    for name in "a0", "c0":
        Image.open(f"photos/{name}.jpg").resize((375, 375), Image.Resampling.LANCZOS).save(f"photos/{name}big.jpg")
    lib.reject("a0.jpg", MIDDLE)
    lib.update(**HERE)
    lib.name("Cy", photo="c0big.jpg", at=(190, 190))
    os.remove("photos/a0.jpg"), os.remove("photos/c0big.jpg"), os.remove("lib/catalogue.sqlite")
    lib.update(**HERE)
    assert (names(lib)["a0big"], names(lib)["c0"]) == (None, "Cy!")
    assert lib.undo() == "naming a face as Cy" and names(lib)["c0"] is None


def test_gallery_photos_that_a_new_model_cannot_use_are_said_once(lib, weights, monkeypatch, capsys):
    from facereduce.jobs.faces.gallery import EmbedPortraits

    shutil.copytree("gallery", "more")
    shutil.copy("later/a6.jpg", "more/Ann Lee.jpg")
    write("gone/Cy.jpg", Path("later/c6.jpg").read_bytes())
    lib.update(gallery=["more", "gone"], **HERE)
    shutil.rmtree("gone")
    embed = EmbedPortraits.embed
    monkeypatch.setattr(EmbedPortraits, "embed", lambda job, files, *rest: embed(job, files[1:], *rest))
    lib.update(weights=weights.path, **HERE)
    assert "of its photos are not where they were" in capsys.readouterr().err
    lib.name("Ann Lee", photo="a0.jpg", at=MIDDLE)
    lib.update(**HERE)
    assert capsys.readouterr().err == "" and lib.person("Ann Lee")["suggested"] > 2


def test_paths_lead_into_archives_and_own_crops_are_no_photos(lib):
    for archive, photo in ("x.zip", "later/a6.jpg"), ("y.zip", "later/a7.jpg"):
        with zipfile.ZipFile(f"photos/{archive}", "w") as opened:
            opened.write(photo, "IMG.jpg")
    lib.export("crops", "photos/crops", **HERE)
    assert lib.update(**HERE)["photos"] == 26
    assert lib.photos("Ann Lee")[-1]["path"] == os.path.abspath("photos/y.zip/IMG.jpg")


def test_emptied_decisions_are_not_taken_for_a_new_library(lib):
    write("lib/decisions.sqlite", b"")
    with pytest.raises(FacereduceError, match="has lost its decisions.sqlite"):
        lib.people()


def test_a_scan_gives_a_new_library_its_options_and_must_have_an_old_ones(lib, detected):
    run(Faces(keep_embeddings=True, min_face="7%"), "later", "scan", **HERE)
    detected.clear()
    with pytest.raises(FacereduceError, match="--min-face 7%, and the library has 20"):
        lib.update(scan="scan", **HERE)
    Library("new").update(scan="scan", **HERE)
    lib.update(min_face=20.0, **HERE)
    assert Library("new").about()["min_face"] == "7%" and detected == []


def test_a_library_that_cannot_be_written_can_be_read(lib, monkeypatch):
    before = lib.people(), list(lib.rows())
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert (lib.people(), list(lib.rows())) == before
    with pytest.raises(FacereduceError, match="readonly"):
        lib.rename("Ann Lee", "Ann")
