"""What decisions teach, and where a library gets its first names."""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from libraries import MIDDLE, group_of, middle_face, named, names, retag
from PIL import Image
from support import HERE, exiftool, write

from facereduce import FacereduceError, Library


def test_a_name_teaches_at_once_and_next_month(lib):
    lib.name("Cy", photo="photos/c0.jpg", at=MIDDLE)
    assert (named(lib, "Cy!"), named(lib, "Cy"), group_of(lib, "c1")) == ("c0", "c1 c2 c3 c4 c5", None)
    lib.update("later", **HERE)
    assert named(lib, "Cy") == "c1 c2 c3 c4 c5 c6 c7"


def test_a_rejection_holds_through_more_evidence_and_a_merge(lib):
    assert lib.reject("a0.jpg", MIDDLE) == "Ann Lee"
    shutil.copy("photos/a0.jpg", "later/again.jpg")
    lib.name("Annie", photo="a1.jpg", at=MIDDLE)
    assert lib.rename("Annie", "ann  lee") is True
    lib.update("later", gallery="gallery", **HERE)
    assert (named(lib, "Ann Lee"), named(lib, "Ann Lee!")) == ("a2 a3 a4 a5 a6 a7", "a1")
    lib.name("Ann Lee", photo="a0.jpg", at=MIDDLE)
    assert named(lib, "Ann Lee!") == "a0 a1 again"


def test_two_people_merge_and_split_again(lib):
    lib.rename("Bo Berg", "Ann Lee")
    assert lib.person("Ann Lee")["photos"] == 12
    for photo in "b0.jpg", "b1.jpg", "b2.jpg":
        lib.name("Bob", photo=photo, at=MIDDLE)
    assert named(lib, "Ann Lee").startswith("a0 a1 a2 a3 a4 a5") and len(named(lib, "Bob").split()) >= 2


def test_each_decision_can_be_undone(lib):
    decisions = [
        lambda: lib.name("Cy", group=group_of(lib, "c0")),
        lambda: lib.reject("c1.jpg", MIDDLE),
        lambda: lib.ignore(group=group_of(lib, "d0")),
        lambda: lib.rename("Cy", "CY"),
        lambda: lib.rename("CY", "Ann Lee"),
        lambda: lib.name("Cy", photo="a0.jpg", at=MIDDLE),
        lambda: lib.rename("Ann Lee", "Ann"),
    ]
    states = []
    for decide in decisions:
        states.append((list(lib.rows()), lib.people()))
        decide()
        assert (list(lib.rows()), lib.people()) != states[-1]
    for state in reversed(states):
        lib.undo()
        assert (list(lib.rows()), lib.people()) == state
    with pytest.raises(FacereduceError, match="no decision to undo"):
        lib.undo()


def test_mistakes_are_explained_and_change_nothing(lib):
    before = lib.people()
    for mistake, cause in [
        (lambda: lib.name(" \u200b", group=1), "a name has from"),
        (lambda: lib.name("Cy", group=99), "no group 99"),
        (lambda: lib.name("bad\udcff", group=1), "not UTF-8"),
        (lambda: lib.photos("bad\udcff"), "nobody in"),
        (lambda: lib.name("Cy"), "either --group"),
        (lambda: lib.name("Cy", photo="c0.jpg", at=(1, 1)), r"Its faces are at 1\d\d,1\d\d"),
        (lambda: lib.name("Cy", photo="absent.jpg", at=MIDDLE), "no photo absent.jpg"),
        (lambda: lib.reject("c0.jpg", MIDDLE), "has no name"),
        (lambda: lib.rename("Ann Le", "A"), "Did you mean Ann Lee"),
        (lambda: lib.photos(date="June"), "such as 2023-06"),
        (lambda: Library("photos").people(), "not a library"),
    ]:
        with pytest.raises(FacereduceError, match=cause):
            mistake()
    assert lib.people() == before


def test_photos_by_people_date_and_folder(lib):
    both, exif = Image.new("RGB", (500, 250)), Image.Exif()
    both.paste(Image.open("later/a6.jpg")), both.paste(Image.open("later/b6.jpg"), (250, 0))
    exif.get_ifd(0x8769)[0x9003] = "2023:06:09 12:00:00"
    os.mkdir("photos/Trip 100%")
    both.save("photos/Trip 100%/a0.jpg", exif=exif)
    lib.update(**HERE)
    for wanted in {"with_people": ["Ann Lee", "bo berg"]}, {"date": "2023-06"}, {"folder": "trip 100%"}:
        assert [row["image_id"] for row in lib.photos(**wanted)] == ["Trip 100%/a0.jpg"]
    assert lib.photos(date="2023-07") == lib.photos(folder="a0") == []
    write("album/a1.jpg", "mine")
    for _ in range(2):
        lib.photos("Ann Lee", copy_to="album")
    assert len(os.listdir("album")) == 8 and Path("album/a1.jpg").read_text() == "mine"
    assert Path("album/a1#2.jpg").read_bytes() == Path("photos/a1.jpg").read_bytes()


def test_a_gallery_brings_its_corrections_and_can_be_mended(lib, capsys):
    lib.rename("Ann Lee", "Ann")
    write("gallery/corrections.csv", "image_id,x,y,name\nc0.jpg,125,125,Cy\na0.jpg,125,125,\nnone.jpg,1,1,X\n")
    os.rename("gallery/Bo Berg.jpg", "gallery/Bob.jpg")
    lib.update(gallery="gallery", **HERE)
    assert "none.jpg" in capsys.readouterr().err and "Bo Berg" not in [row["name"] for row in lib.people()]
    assert Counter(names(lib).values()) == {"Ann": 5, "Bob": 6, "Cy!": 1, "Cy": 5, None: 7}
    lib.name("Ann", photo="a0.jpg", at=MIDDLE)
    lib.update(gallery="gallery", **HERE)
    assert names(lib)["a0"] == "Ann!"


def test_tags_become_confirmed_names(shared, models, tmp_path):
    (lib := Library(tmp_path / "lib")).update(shared / "data/tagged", **HERE)
    rows = {row["image_id"]: row for row in lib.rows()}
    confirmed = {
        id: {face["name"]: face["box"] for face in row["faces"] if face["confirmed"]} for id, row in rows.items()
    }
    for id in "digikam-curies.jpg", "curies-turned-3.jpg", "curies-turned-6.jpg", "curies-turned-8.jpg":
        assert len(rows[id]["faces"]) == 2
        assert (
            confirmed[id]["Marie Curie"][0] < 310 < confirmed[id]["Marie Curie"][2] < confirmed[id]["Pierre Curie"][0]
        )
    assert [*confirmed["windows-gallery.jpg"]] == ["Bill Murray"] and confirmed["apple-unnamed.heic"] == {}
    assert confirmed["mirrored-5.jpg"]["Joe"] == pytest.approx([467, 1089, 590, 1222], abs=1)  # which no detector finds


def tag(photo, name):
    region = f"{{RegionList=[{{Name={name},Type=Face,Area={{X=0.5,Y=0.52,W=0.4,H=0.45,Unit=normalized}}}}]}}"
    exiftool("-overwrite_original", f"-XMP-mwg-rs:RegionInfo={region}", photo)


def test_a_changed_tag_counts_unless_the_user_has_decided(lib):
    tag("photos/c0.jpg", "Cy"), tag("photos/d0.jpg.xmp", "Di")
    lib.update(**HERE)
    assert Counter(names(lib).values()) == {"Ann Lee": 6, "Bo Berg": 6, "Cy": 5, "Cy!": 1, "Di": 5, "Di!": 1}
    lib.reject("c0.jpg", MIDDLE), lib.rename("Di", "Diana")
    retag("photos/c0.jpg"), tag("photos/d0.jpg.xmp", "Dee"), tag("photos/d1.jpg", "Di")
    lib.update(**HERE)
    assert [names(lib)[each] for each in ("c0", "d0", "d1")] == [None, "Dee!", "Diana!"]


def test_exported_names_do_not_come_back_as_confirmed(lib, detected):
    lib.export("xmp", "photos", **HERE)
    edited = Path("photos/b0.jpg.xmp")
    edited.write_text(edited.read_text().replace("<mwg-rs:Name>Bo Berg", "<mwg-rs:Name>Bob"))
    exiftool("-overwrite_original", "-xmp<=photos/a1.jpg.xmp", "photos/a1.jpg")  # as a photo manager may
    lib.update(**HERE)
    assert {id: name for id, name in names(lib).items() if name and name.endswith("!")} == {"b0": "Bob!"}
    assert len(detected) == 1


@pytest.mark.parametrize(("data", "frontal", "profile"), [("cfp", 0.95, 0.6), ("lfw", 0.983, None)])
def test_the_archive_teaches(shared, models, tmp_path, data, frontal, profile):
    folder, outcomes = shared / "data" / data, {False: [], True: []}
    (lib := Library(tmp_path / "lib")).update(folder / "photos", gallery=folder / "gallery", quiet=True)
    wrong = 0
    for row in lib.rows():
        person, faces = row["image_id"].split("/")[0], row["faces"]
        name = (middle_face(row) if len(faces) > 1 else faces[0])["name"] if faces else None
        wrong += name not in (None, person)
        if (folder / "gallery" / person).exists():
            outcomes["profile" in row["image_id"]].append(name == person)
    assert sum(outcomes[False]) >= frontal * len(outcomes[False]) and wrong <= 1
    assert not profile or sum(outcomes[True]) >= profile * len(outcomes[True]) > 0


def test_a_correction_counts_before_a_tag_after_any_rescan(lib):
    tag("photos/a1.jpg.xmp", "Wrong Tag")
    write("gallery/corrections.csv", "image_id,x,y,name\na1.jpg,125,125,Ann Lee\n")
    lib.update(gallery="gallery", **HERE)
    os.remove("lib/catalogue.sqlite")
    lib.update(**HERE)
    assert names(lib)["a1"] == "Ann Lee!"


def test_one_person_under_several_names_does_not_raise_the_threshold(lib):
    for photo in "a0", "a1", "a2", "b0", "b1", "b2":
        lib.name(f"Other {photo}", photo=f"{photo}.jpg", at=MIDDLE)
    lib.name("Cy", photo="c0.jpg", at=MIDDLE)
    assert named(lib, "Cy") == "c1 c2 c3 c4 c5"


def test_the_last_correction_counts_for_all_copies(lib):
    Image.open("photos/c0.jpg").resize((375, 375), Image.Resampling.LANCZOS).save("photos/big.jpg")
    on_original, on_copy = "c0.jpg,125,125,", "big.jpg,190,190,"
    for lines in [on_original + "A", on_copy + "B"], [on_original + "A"], [on_original + "B"], [on_copy + "A"]:
        write("fixes/corrections.csv", "\n".join(["image_id,x,y,name", *lines]))
        for _ in range(2):
            lib.update(gallery="fixes", **HERE)
            assert named(lib, f"{lines[-1][-1]}!") == "big c0"
