"""The commands that take a library, and `forget`, which follows them."""

import os
import shutil
from pathlib import Path

import pytest
from libraries import MIDDLE, files_holding, group_of, named, names, retag
from support import HERE, cat, facereduce, json_lines, names_in, write

from facereduce import FaceFinder, FacereduceError, Library, run
from facereduce.jobs.export.blur import Blur
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.match import Match
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.updating import sole_update
from facereduce.toolkit import Location

LOCAL = "--local", "-q"


def test_find_cat_and_the_exports(lib):
    found = json_lines(facereduce("find", "lib", "later/c6.jpg", "--json").stdout)
    assert sorted(each["image_id"] for each in found) == [f"c{number}.jpg" for number in range(6)]
    assert json_lines(facereduce("cat", "lib", "--about").stdout)[0]["model"]["name"] == "sface"
    write("rows.jsonl", facereduce("cat", "lib").stdout)
    facereduce("export", "faces", "rows.jsonl", "-o", "again.csv", *LOCAL)
    for _ in range(2):
        facereduce("export", "crops", "lib", "-o", "crops", *LOCAL)
        lib.export("faces", "faces.csv", **HERE)
        assert {row["name"] for row in cat("faces.csv")} - {None} == set(os.listdir("crops")) - {
            "_facereduce",
            "_SUCCESS",
        }
        lib.name("Cy", photo="c0.jpg", at=MIDDLE)
    assert len(os.listdir("crops/Cy")) == 6
    assert "would lie in the library" in facereduce("export", "crops", "lib", "-o", "lib/crops", status=1).stderr


def test_a_face_that_only_a_tag_shows_is_exported_too(shared, models, tmp_path):
    (lib := Library(tmp_path / "lib")).update(shared / "data/tagged", **HERE)
    lib.export("crops", tmp_path / "crops", **HERE), lib.export("faces", tmp_path / "faces.csv", **HERE)
    lib.report(tmp_path / "report.html")
    assert len(os.listdir(tmp_path / "crops/Joe")) == 1 and "Joe" in (tmp_path / "report.html").read_text()
    assert ">NaN" not in (tmp_path / "report.html").read_text() and "nan" not in (tmp_path / "faces.csv").read_text()
    assert len(lib.find(shared / "data/tagged/windows-gallery.jpg")) == 1


def test_it_serves_as_a_gallery_with_its_decisions(lib):
    lib.name("Cy: the/third", group=group_of(lib, "c0")), lib.reject("a0.jpg", MIDDLE)
    write("others/Di.jpg", Path("photos/d0.jpg").read_bytes())
    galleries = "--gallery", "lib:cy: the/third", "--gallery", "others", "--gallery", "lib:Ann Lee"
    facereduce("faces", "later", "photos/a0.jpg", "-o", "out", *galleries, *LOCAL)
    found = names_in("out")
    assert [found[f"{each}.jpg"] for each in ("a0", "a6", "b6", "c6", "d6")] == [
        None,
        "Ann Lee",
        None,
        "Cy: the/third",
        "Di",
    ]
    assert FaceFinder("lib")("later/b6.jpg")[0].name == "Bo Berg"
    run(Blur(except_gallery="lib:Ann Lee"), ["photos/a0.jpg", "photos/a1.jpg", "photos/b0.jpg"], "public", **HERE)
    assert {row["image_id"] for row in cat("public") if row["clear"]} == {"a1.jpg"}
    with pytest.raises(FacereduceError, match="nobody in .* is called 'Eve'"):
        Faces("lib:Eve")


def test_match_learns_as_a_library_does(shared, models, tmp_path):
    people = sorted((shared / "data/cfp/gallery").iterdir())[:6]
    for person in people:
        shutil.copytree(person, tmp_path / "gallery" / person.name)
        shutil.copytree(shared / "data/cfp/photos" / person.name, tmp_path / "photos" / person.name)
    faces = run(Faces(keep_embeddings=True), tmp_path / "photos", tmp_path / "faces", **HERE)
    right = []
    for learn in False, True:
        run(Match(faces, tmp_path / "gallery", learn=learn), faces, tmp_path / "named", **HERE)
        given = names_in(tmp_path / "named")
        assert all(name in (None, id.split("/")[0]) for id, name in given.items())
        right.append(sum(map(bool, given.values())))
    (lib := Library(tmp_path / "lib")).update(scan=tmp_path / "faces", gallery=tmp_path / "gallery", **HERE)
    assert (
        right[1] > right[0]
        and {row["image_id"]: row["faces"][0]["name"] for row in lib.rows() if row["faces"]} == given
    )


def test_forget_leaves_no_byte_in_the_library_or_its_exports(lib, capsys):
    lib.name("Ann Lee", photo="a0.jpg", at=MIDDLE), lib.name("Cy", photo="c0.jpg", at=MIDDLE)
    lib.export("xmp", "photos", **HERE), lib.export("crops", "crops", **HERE)
    lib.rename("Ann Lee", "Annabel Quill")
    lib.export("faces", "faces.csv", **HERE), lib.report("report.html"), lib.find("later/a6.jpg")
    facereduce("faces", "later", "-o", "out.jsonl", "--gallery", "lib", "--keep-embeddings", *LOCAL)
    with Store.open(lib.location) as store:
        vectors = store.catalogue.vectors_of(
            store.catalogue.column(
                "SELECT faces.id FROM faces JOIN places USING (photo) WHERE person AND key LIKE 'a%'"
            )
        )
        secrets = [vector.tobytes()[:24] for vector in vectors] + [
            store.decisions.value("SELECT embedding FROM portraits WHERE person = 1")[:64]
        ]
    assert len(secrets) == 7 and all(files_holding("lib", each) for each in secrets)
    lib.forget("Annabel Quill")
    assert "With --yes" in capsys.readouterr().out and lib.person("Annabel Quill")["photos"] == 6

    lib.forget("annabel quill", yes=True)
    for secret in b"Ann Lee", b"ann lee", b"Quill", b"quill", *secrets:
        assert files_holding(".", secret) == []
    assert not os.path.exists("crops/Ann Lee") and len(os.listdir("crops/Bo Berg")) == 6
    assert [row["faces"][0]["embedding"] is None for row in cat("out.jsonl")] == [True] * 2 + [False] * 6
    assert lib.find("later/a6.jpg") == [] and group_of(lib, "a1") is None

    with pytest.raises(FacereduceError, match="cannot be undone"):
        lib.undo()
    assert lib.undo() == "naming a face as Cy"
    os.remove("lib/catalogue.sqlite"), retag("photos/a1.jpg")
    lib.update(gallery="gallery", **HERE)
    assert not any(files_holding("lib", each) for each in [b"Ann Lee", *secrets]) and names(lib)["a1"] is None
    assert named(lib, "Bo Berg") == "b0 b1 b2 b3 b4 b5"


def test_forget_reaches_an_export_that_was_away_when_it_is_run_again(lib, capsys):
    lib.export("crops", "disk/crops", **HERE)
    lib.export("xmp", "disk/xmp", **HERE)
    facereduce("index", "lib", "-o", "disk/who", *LOCAL)
    lib.rename("Ann Lee", "Ann Roe")
    os.rename("disk", "away")
    lib.forget("Ann Roe", yes=True)
    assert "disk/crops, which is not there" in capsys.readouterr().out
    os.rename("away", "disk")
    lib.forget("Ann Roe", yes=True)
    assert facereduce("search", "disk/who", 'name:"Ann Lee"').stdout == ""
    assert sorted(os.listdir("disk/crops")) == ["Bo Berg", "_SUCCESS", "_facereduce"] and not files_holding(
        "disk", b"Ann Lee"
    )


def test_a_forgotten_name_does_not_come_back_from_tags(shared, models, tmp_path):
    (lib := Library(tmp_path / "lib")).update(shared / "data/tagged", **HERE)
    lib.forget("Marie Curie", yes=True)
    os.remove(tmp_path / "lib/catalogue.sqlite")
    lib.update(**HERE)
    lib.export("xmp", tmp_path / "sidecars", **HERE)
    assert files_holding(tmp_path, b"Marie Curie") == [] != files_holding(tmp_path / "sidecars", b"Pierre Curie")


def test_forget_spares_whoever_now_has_a_former_name(lib):
    lib.name("Di", group=group_of(lib, "c0")), lib.rename("Di", "Cy"), lib.name("Di", group=group_of(lib, "d0"))
    lib.export("xmp", "sidecars", **HERE), lib.export("crops", "crops", **HERE)
    lib.forget("Cy", yes=True)
    lib.export("xmp", "new", **HERE)
    assert (
        len(os.listdir("crops/Di"))
        == len(files_holding("sidecars", b">Di<"))
        == len(files_holding("new", b">Di<"))
        == 6
    )


@pytest.mark.parametrize("name", ["AC/DC Band", "This|That", "Plain Name"])
def test_a_name_that_was_exported_and_undone_can_be_forgotten(lib, name):
    lib.name(name, group=group_of(lib, "c0"))
    lib.export("xmp", "photos", **HERE), lib.export("faces", "faces.csv", **HERE)
    lib.undo()
    lib.forget(name, yes=True)
    assert files_holding(".", name[-7:].split("|")[-1].encode() + b"<") == files_holding(".", name.encode()) == []


def test_forget_brings_no_overruled_name_back(lib):
    lib.name("Mistake", photo="c0.jpg", at=MIDDLE), lib.name("Zed", photo="c0.jpg", at=MIDDLE)
    lib.reject("c0.jpg", MIDDLE)
    lib.forget("Zed", yes=True)
    assert lib.person("Mistake")["photos"] == 0


def test_what_was_in_use_during_forget_is_erased_afterwards(lib, monkeypatch, capsys):
    monkeypatch.setattr("facereduce.jobs.library.forgetting.SCRUB_SECONDS", 0.1)
    Library("other").update(gallery="lib:Ann Lee", **HERE)
    write("lib/scans/part.parquet", "Ann Lee")
    next(rows := lib.rows())
    with sole_update(Path("lib")):
        lib.forget("Ann Lee", yes=True)
    said = capsys.readouterr().out
    assert "another command is using" in said and "other, a library that took people" in said
    rows.close()
    lib.status()
    assert sorted(os.listdir("lib")) == ["catalogue.sqlite", "decisions.sqlite"]


def test_one_person_of_a_library_takes_no_name_from_another_gallery(lib):
    lib.name("Bo Berg", photo="b0.jpg", at=MIDDLE)
    os.remove("gallery/Ann Lee.jpg")
    assert FaceFinder(["lib:Ann Lee", "gallery"])("photos/b0.jpg")[0].name == "Bo Berg"


def test_a_forgotten_name_that_is_given_again_lets_no_gallery_back_and_can_be_forgotten_again(lib):
    lib.forget("Ann Lee", yes=True)
    lib.name("Ann Lee", photo="c0.jpg", at=MIDDLE), lib.undo()
    lib.update("later", gallery="gallery", **HERE)
    assert names(lib)["a6"] is None
    lib.name("Ann Lee", photo="c0.jpg", at=MIDDLE)
    lib.export("xmp", "sidecars", **HERE)
    assert len(files_holding("sidecars", b">Ann Lee<")) == 8
    lib.forget("Ann Lee", yes=True)
    assert files_holding(".", b"Ann Lee") == []


def test_forget_cleans_a_bucket_and_goes_on_past_one_that_cannot_be_reached(lib, bucket, monkeypatch, capsys):
    lib.export("crops", f"{bucket}/crops", **HERE), lib.export("faces", "faces.csv", **HERE)
    is_folder = Location.is_folder

    def unreachable(location):
        if location.root:
            raise OSError("no route")
        return is_folder(location)

    with monkeypatch.context() as outage:
        outage.setattr(Location, "is_folder", unreachable)
        lib.forget("Ann Lee", yes=True)
    assert "cannot be reached (no route)" in capsys.readouterr().out and files_holding(".", b"Ann Lee") == []
    lib.forget("Ann Lee", yes=True)
    assert sorted(Location.parse(f"{bucket}/crops").names()) == ["Bo Berg", "_SUCCESS", "_facereduce"]
