"""After `forget`, no byte of an output holds the person, and everyone else is as they were."""

import io
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import HERE, cat, exiftool, facereduce, names_in, write

from facereduce import FacereduceError, Result, run
from facereduce.cluster.output import publishing
from facereduce.jobs.export.crops import ExportCrops, export_groups
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.export.table import ExportFaces
from facereduce.jobs.export.xmp import ExportXmp
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.group import Group
from facereduce.jobs.faces.match import Match
from facereduce.jobs.forget.command import forget
from facereduce.jobs.index.build import build_index
from facereduce.jobs.index.search import Index
from facereduce.jobs.report.page import write_report

OUTPUTS = ["faces", "named.jsonl", "groups", "unsorted", "who", "flat.csv", "crops", "photos", "report.html"]


def chain(**options):
    options = HERE | options
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **options)
    run(Match("faces", "gallery", keep_embeddings=True), "faces", "named.jsonl", **options)
    run(Group("faces"), "faces", "groups", **options)
    build_index("named.jsonl", "who", **options)
    run(ExportFaces(), "faces", "flat.csv", **options)
    run(ExportCrops("faces"), "faces", "crops", **options)
    run(ExportXmp("faces"), "faces", "photos", **options)


@pytest.fixture
def outputs(event):
    write("gallery/Ann Lee/broken.jpg", "")  # whose warning names her
    chain(overwrite=True)
    export_groups(Result("groups"), "faces", "unsorted", **HERE)
    write_report("faces", "report.html")
    return OUTPUTS


def every_byte():
    """Also of what Parquet has compressed."""
    for path in Path().rglob("*"):
        if path.is_file() and path.parts[0] not in ("gallery", "others"):
            yield path, str(path).encode() + path.read_bytes()
            if path.read_bytes().startswith(b"PAR1"):
                pq.write_table(pq.read_table(path), plain := io.BytesIO(), compression="none", use_dictionary=False)
                yield path, plain.getvalue()


def traces_of(prefix, name):
    vectors = [row["faces"][0]["embedding"] for row in cat("faces") if row["image_id"].startswith(prefix)]
    marks = [mark for vector in vectors for mark in (np.float32(vector[:4]).tobytes(), str(vector[:3])[1:-1].encode())]
    return lambda: {
        path.parts[0] for path, data in every_byte() if any(m in data for m in marks) or name in data.lower()
    }


def test_a_named_person_leaves_no_byte_and_no_rerun_brings_them_back(outputs):
    traces, before = traces_of("an", b"ann lee"), cat("faces")
    assert traces() >= {
        "faces",
        "named.jsonl",
        "_named.jsonl.work",
        "who",
        "flat.csv",
        "crops",
        "photos",
        "report.html",
    }
    untouched = dict(every_byte())
    shown = facereduce("forget", "gallery/Ann Lee", *outputs).stdout
    assert "faces: 5 faces' names and embeddings" in shown and "sent on" in shown and dict(every_byte()) == untouched

    forget("gallery/Ann Lee", outputs, yes=True)
    assert traces() == set() and not list(Path().rglob("shuffle-*"))
    for row in before:
        if row["image_id"].startswith("an"):
            row["faces"][0] |= {"name": None, "similarity": None, "embedding": None, "recognisable": False}
    assert cat("faces") == before and Result("faces").counters["faces_named"] == 10
    assert Index("who").search("Ann Lee") == [] and len(Index("who").search("Zoë")) == 5
    assert all(path.stat().st_mode & 0o077 == 0 for path in [*Path("faces").glob("part-*"), Path("named.jsonl")])

    shutil.copy("photos/an0.jpg", "photos/an-new.jpg")
    chain()
    assert traces() == set()
    shutil.rmtree("gallery/Ann Lee")
    chain(overwrite=True)
    assert traces() == set() and names_in("faces")["zo0.jpg"] == "Zoë"


def test_a_stranger_is_known_by_their_face_alone(outputs):
    traces, groups = traces_of("fo", b"no name"), cat("groups")
    assert len(list(Path("unsorted").glob("*/*.jpg"))) == 10
    forget(str(next(Path("others/fourth").iterdir())), outputs, yes=True)
    assert traces() == set() and len(list(Path("unsorted").glob("*/*.jpg"))) == 5
    assert cat("groups") == [row for row in groups if not (row["image_id"].startswith("fo") and row["face"] == 0)]


@pytest.mark.parametrize("step", [0, 1, 3, 5])
def test_it_can_be_killed_and_run_again(outputs, monkeypatch, step):
    traces, real, calls = traces_of("an", b"ann lee"), publishing._move, []

    def dies(*arguments):
        real(*arguments)
        if len(calls) == step:
            raise SystemExit
        calls.append(1)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(publishing, "_move", dies)
        forget("gallery/Ann Lee", outputs, yes=True)
    with pytest.raises(FacereduceError, match="did not finish|incomplete"):
        chain()
    forget("gallery/Ann Lee", outputs, yes=True)
    assert traces() == set()
    chain()


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_merged_file_on_its_own_and_a_store(event, bucket, suffix):
    for output in f"alone.{suffix}", f"{bucket}/faces":
        run(Match("faces", "gallery", keep_embeddings=True), "faces", output, **HERE)
    shutil.rmtree(f"_alone.{suffix}.work")
    forget("gallery/Zoë", [f"alone.{suffix}", f"{bucket}/faces"], yes=True)
    assert cat(f"alone.{suffix}") == cat(f"{bucket}/faces")
    assert [name for name in names_in(f"alone.{suffix}").values() if name].count("Zoë") == 0
    assert list(names_in(f"alone.{suffix}").values()).count("Ann Lee") == 5


def test_it_reaches_the_sidecar_of_a_photo_that_was_renamed(outputs):
    Path("photos/an0.jpg").rename("photos/renamed.jpg")
    chain()
    assert b"Ann Lee" in Path("photos/an0.jpg.xmp").read_bytes()
    forget("gallery/Ann Lee", ["faces", "photos"], yes=True)
    assert not [path for path in Path("photos").glob("*.xmp") if b"Ann Lee" in path.read_bytes()]


def test_the_gallerys_embeddings_go_when_the_output_starts_afresh(outputs):
    assert list(Path("faces").rglob("gallery.rows"))
    run(Pack(), "photos", "faces", overwrite=True, **HERE)
    assert not list(Path("faces").rglob("gallery.rows"))


@pytest.mark.parametrize("enrolled", [["Jeb", "George"], ["George"]])
def test_a_brother_is_kept(shared, models, tmp_path, monkeypatch, capsys, enrolled):
    monkeypatch.chdir(tmp_path)
    for path in (shared / "faults/photos/brothers").glob("*.jpg"):
        person = path.name.partition("_")[0]
        home = f"{'gallery' if person in enrolled else 'asked'}/{person}" if int(path.stem[-4:]) < 3 else "photos"
        write(f"{home}/{path.name}", path.read_bytes())
    run(Faces(keep_embeddings=True), "photos", "unnamed", **HERE)
    run(Match("unnamed", "gallery", keep_embeddings=True), "unnamed", "named", **HERE)
    before = {output: cat(output) for output in ("unnamed", "named")}
    forget("gallery/Jeb" if "Jeb" in enrolled else "asked/Jeb", list(before), yes=True)
    said = capsys.readouterr().out
    assert "Removing Jeb from" in said and "of George" in said.partition("Kept:")[2]
    for output, rows in before.items():
        for earlier, row in zip(rows, cat(output), strict=True):
            has_gone = row["faces"][0]["embedding"] is None
            assert has_gone if row["image_id"].startswith("Jeb") else row["faces"][0] == earlier["faces"][0]


def test_a_brother_whose_name_most_of_their_faces_got_is_kept(shared, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (shared / "faults/photos/brothers").glob("*.jpg"):
        person, is_portrait = path.name.partition("_")[0], int(path.stem[-4:]) < 3
        write(f"{person.replace('Jeb', 'gallery/Jeb') if is_portrait else 'photos'}/{path.name}", path.read_bytes())
    run(Faces("gallery", keep_embeddings=True, threshold=0.3), "photos", "named", **HERE)
    assert set(names_in("named").values()) == {"Jeb"}
    forget("George", ["named"], yes=True)
    assert all(name == ("Jeb" if id.startswith("Jeb") else None) for id, name in names_in("named").items())


def test_a_confirmed_face_is_kept_and_doubtful_ones_are_shown_apart(event, capsys):
    write("gallery/corrections.csv", "image_id,x,y,name\nfo0.jpg,125,125,Her Twin\n")
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    forget("others/fourth", ["faces"], threshold=0.62)
    sure, _, doubtful = capsys.readouterr().out.partition("Doubtful:")
    assert sorted(re.findall(r"fo\d", sure + doubtful)) == ["fo1", "fo2", "fo3", "fo4"] and "(cosine 0." in doubtful
    forget("others/fourth", ["faces"], yes=True)
    assert [row["image_id"] for row in cat("faces") if row["faces"][0]["embedding"] is None] == [
        f"fo{number}.jpg" for number in range(1, 5)
    ]


@pytest.mark.parametrize("keep_embeddings", [False, True])
def test_a_face_that_the_gallery_took_for_theirs_is_kept_once_it_is_corrected(event, capsys, keep_embeddings):
    def rerun():
        run(Faces("gallery", keep_embeddings=keep_embeddings), "photos", "out", **HERE)
        return cat("out")[0]["faces"][0]

    rerun()
    run(ExportXmp("out"), "out", "photos", **HERE)
    write("gallery/corrections.csv", "image_id,x,y,name\nan0.jpg,125,125,Her Twin\n")
    before = rerun()
    forget("gallery/Ann Lee", ["out"], yes=True)
    assert "Sure: 4 faces" in capsys.readouterr().out
    write("gallery/corrections.csv", "image_id,x,y,name\nan0.jpg,125,126,Her Twin\n")
    assert rerun()["name"] == "Her Twin" and rerun().get("embedding") == before.get("embedding")


def test_it_is_known_under_another_name_and_after_an_edit_of_tags(event):
    shutil.copy("photos/an0.jpg", "Annie.jpg")
    forget("Annie.jpg", ["faces"], yes=True)
    assert "Ann Lee" not in names_in("faces").values()
    exiftool("-overwrite_original", "-Rating=5", Path("photos/an1.jpg").rename("photos/renamed.jpg"))
    shutil.copy("photos/fo0.jpg", "photos/an2.jpg")
    shutil.rmtree("gallery/Ann Lee")
    rows = run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE).rows()
    gone = [row["image_id"] for row in rows if row["faces"][0]["embedding"] is None]
    assert gone == ["an0.jpg", "an3.jpg", "an4.jpg", "renamed.jpg"]


def test_only_crops_as_they_were_written_are_deleted_and_the_rest_is_listed(outputs, capsys):
    edited, moved, *_ = sorted(Path("crops/Ann Lee").iterdir())
    write(edited, edited.read_bytes() + b"retouched")
    moved.rename("crops/Zoë/misfiled.jpg")
    shutil.copy("photos/an0.jpg", "unsorted/group-0001/only copy.jpg")
    write("gallery/corrections.csv", "image_id,x,y,name\nan0.jpg,125,125,Ann Lee\n")
    exiftool("-o", "photos/old/gone.xmp", "-PersonInImage=Ann Lee", "-XMP:Description=Ann Lee at sea")
    write("photos/an0.jpg.xmp_original", "Ann Lee")
    write("flat.csv", Path("flat.csv").read_text() + "my notes")
    forget("gallery/Ann Lee", outputs, yes=True)
    left = capsys.readouterr().out.partition("left to you")[2]
    assert all(
        text in left for text in (edited.name, "only copy.jpg", "gone.xmp", "xmp_original", "flat.csv", "1 lines of")
    )
    assert list(Path("crops/Ann Lee").iterdir()) == [edited] and not Path("crops/Zoë/misfiled.jpg").exists()
    assert Path("unsorted/group-0001/only copy.jpg").exists()
    assert Path("photos/old/gone.xmp").read_text().count("Ann Lee") == 1
    write_report("faces", "report.html")
    assert "Ann Lee" not in Path("report.html").read_text()


def test_two_at_once_take_turns(event):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: facereduce("forget", f"gallery/{name}", "faces", "--yes"), ["Ann Lee", "Zoë"]))
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", overwrite=True, **HERE)
    assert not {"Ann Lee", "Zoë"} & set(names_in("faces").values())


def test_another_archives_photo_with_the_same_id_keeps_its_crop(event):
    write("second/an0.jpg", Path("photos/zo0.jpg").read_bytes())
    run(Faces("gallery"), "second", "more", **HERE)
    run(ExportCrops("more"), "more", "crops", **HERE)
    forget("gallery/Ann Lee", ["faces", "more", "crops"], yes=True)
    assert len(cat("crops")) == len(list(Path("crops/Zoë").iterdir())) == 1


def test_a_first_export_does_not_bring_the_name_from_a_photos_own_tags(event):
    Image.open("photos/zo0.jpg").save("photos/tagged.jpg", quality=95)
    exiftool("-overwrite_original", "-Subject=Ann Lee", "-Subject=Rome", "photos/tagged.jpg")
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    forget("gallery/Ann Lee", ["faces"], yes=True)
    run(ExportXmp("faces"), "faces", "photos", **HERE)
    assert "Rome" in (sidecar := Path("photos/tagged.jpg.xmp").read_text()) and "Ann Lee" not in sidecar


def test_the_second_releases_group_crops_go_and_a_photo_among_them_stays(second_release, event):
    facereduce(
        "faces", "photos", "-o", "old", "--keep-embeddings", "--local", env=(old := {"PYTHONPATH": str(second_release)})
    )
    facereduce("group", "old", "-o", "groups", "--export", "unsorted", "--local", env=old)
    os.utime(write(Path("unsorted/Ann/1.jpg"), Path("photos/an0.jpg").read_bytes()), (0, 0))
    forget("gallery/Ann Lee", ["old", "unsorted"], yes=True)
    assert len(list(Path("unsorted").glob("group-*/*.jpg"))) == 20 and Path("unsorted/Ann/1.jpg").exists()
