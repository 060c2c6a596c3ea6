"""corrections.csv, `FaceFinder`, `find`, and searching by date and folder."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import HERE, SAMPLES, cat, exiftool, facereduce, json_lines, names_in, write

from facereduce import FaceFinder, FacereduceError, run
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.find import find
from facereduce.jobs.faces.match import Match
from facereduce.jobs.index.build import build_index
from facereduce.jobs.index.search import Index
from facereduce.jobs.results.corrections import Corrections
from facereduce.jobs.results.corrections_file import Correction
from facereduce.toolkit import Location

LINES = "image_id,x,y,name\nan0.jpg,125,125,\nfo0.jpg,120,130,New Person\nfo1.jpg,120,130,ann lee\nfo2.jpg,1,1,Nobody\n"


def rerun(**options):
    return run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE | options)


def test_corrections_scan_nothing_and_can_be_taken_back(event, capsys):
    before = cat("faces")
    write("gallery/corrections.csv", LINES)
    rerun(quiet=False)
    said, expected = capsys.readouterr().err, {"an0.jpg": None, "fo0.jpg": "New Person", "fo1.jpg": "Ann Lee"}
    assert "25 from an earlier run" in said and "corrections.csv: no face is at 1, 1 in fo2.jpg" in said
    assert names_in("faces") == {row["image_id"]: row["faces"][0]["name"] for row in before} | expected
    Path("gallery/corrections.csv").unlink()
    assert names_in(rerun().location) == {row["image_id"]: row["faces"][0]["name"] for row in before}


def test_match_and_another_detector_obey_them_too(event):
    run(Match("faces", "gallery"), "faces", "named", **HERE)
    write("gallery/corrections.csv", LINES)
    run(Match("faces", "gallery"), "faces", "named", **HERE)
    run(Faces("gallery", detector="mtcnn"), "photos", "other", **HERE)
    for output in "named", "other":
        assert [names_in(output)[id] for id in ("an0.jpg", "fo0.jpg", "an1.jpg")] == [None, "New Person", "Ann Lee"]


def test_a_gallery_may_be_nothing_but_corrections(event):
    write("new/corrections.csv", LINES)
    run(Match("faces", "new"), "faces", "named", **HERE)
    assert {name for name in names_in("named").values() if name} == {"New Person", "ann lee"}


CLEAN = 'image_id,x,y,name\né/a.jpg,10.5,20,"Lee, Zoë"\n=b.jpg,1,2,\n'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig").replace(b"\n", b"\r\n") + b",,,\r\n",
        CLEAN.replace(",", "\t").replace("\t Z", ", Z").encode("utf-16"),
        "sep=;\nImage_ID; X; Y; Name; Note\né/a.jpg; 10,5; 20; Lee, Zoe\u0308 ; seen\n'=b.jpg; 1; 2".encode(),
        'name,y,x,image_id\n"Lee, Zoë",20.0,10.50,é/a.jpg\n"",2,1,=b.jpg'.encode(),
    ],
)
def test_as_spreadsheets_save_it(tmp_path, saved):
    write(tmp_path / "corrections.csv", saved)
    expected = [Correction("é/a.jpg", 10.5, 20, "Lee, Zoë"), Correction("=b.jpg", 1, 2, None)]
    assert Corrections([Location.parse(tmp_path)]).lines == expected


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("10.5", '"1,234"'), "'1,234' where a plain number"),
        (CLEAN.replace('"', ""), "more fields"),
        (CLEAN.replace(",y,", ",why,"), "y"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, saved, cause):
    write(tmp_path / "corrections.csv", saved)
    with pytest.raises(FacereduceError, match=f"corrections.csv.*{cause}"):
        Corrections([Location.parse(tmp_path)])


def test_the_finder_gives_the_jobs_own_results_for_any_form_of_image(event):
    write("gallery/corrections.csv", LINES)
    finder, rows = FaceFinder(gallery="gallery"), {row["image_id"]: row["faces"] for row in cat(rerun().location)}
    path = Path("photos/an1.jpg")
    (exif := Image.Exif())[0x0112] = 6
    Image.open(path).rotate(90).save(sideways := io.BytesIO(), "PNG", exif=exif)
    for image in (
        path,
        str(path),
        path.read_bytes(),
        Image.open(path),
        np.asarray(Image.open(path)),
        Image.open(sideways),
    ):
        for face, expected in zip(finder(image), rows["an1.jpg"], strict=True):
            assert (face.box, face.landmarks, face.name) == (expected["box"], expected["landmarks"], expected["name"])
            assert face.similarity == pytest.approx(expected["similarity"], abs=2e-4) and face.embedding is None
    found = finder.batch(["photos/fo0.jpg", np.zeros((50, 50, 3), np.uint8)])
    assert found[0][0].name == "New Person" and found[1] == [] and finder.batch([]) == []
    with pytest.raises(FacereduceError, match="image 1: it is not an image"):
        finder.batch([path, b"text"])


def test_find_ranks_the_photos_of_a_face(event):
    probe = next(Path("others/fourth").iterdir())
    found = json_lines(facereduce("find", "faces", probe, "--json").stdout)
    assert sorted(each["image_id"] for each in found) == [f"fo{number}.jpg" for number in range(5)]
    assert [each["similarity"] for each in found] == sorted((each["similarity"] for each in found), reverse=True)
    assert [each._asdict() for each in find("faces", probe, top=7)][:5] == found and len(find("faces", probe, 7)) == 7
    (both := Image.new("RGB", (500, 250))).save("none.png")
    for left in 0, 250:
        both.paste(Image.open(probe), (left, 0))
    both.save("two.png")
    for photo, message in ("none.png", "no face"), ("two.png", "faces is clearly the main one"):
        with pytest.raises(FacereduceError, match=message):
            find("faces", photo)


def test_search_by_date_folder_and_any_name(event):
    for folder, time in (
        ("2023/The Summit", "2023:06:01 09:30:00"),
        ("2023", "2023:07:02 10:00:00"),
        ("x", "0000:00:00 00:00:00"),
    ):
        (exif := Image.Exif()).get_ifd(0x8769)[0x9003] = time
        Path("photos", folder).mkdir(parents=True, exist_ok=True)
        Image.open(SAMPLES / "grace-hopper.jpg").save(f"photos/{folder}/a.jpg", exif=exif)
    taken = {row["image_id"]: row["taken"] for row in rerun().rows()}
    assert [taken[id] for id in ("2023/The Summit/a.jpg", "x/a.jpg", "an0.jpg")] == ["2023-06-01T09:30:00", None, None]
    index = Index(build_index("faces", "who", **HERE).location)

    def ids(query):
        return sorted(id for id, _ in index.search(query))

    assert ids("date:2023") == ids("folder:2023") == ["2023/The Summit/a.jpg", "2023/a.jpg"] and ids("2023") == []
    assert ids("date:2023-06") == ids('folder:"the summit"') == ids("date:2023-06-01") == ["2023/The Summit/a.jpg"]
    bo, quoted = [f"bo{number}.jpg" for number in range(5)], ['"B"', '\\"B\\"', '""B""']
    assert ids('Bo "B" O\'Neil') == bo
    for middle in quoted:
        assert ids(f'name:"Bo {middle} O\'Neil"') == bo
        assert len(ids(f'(name:"Bo {middle} O\'Neil" OR name:"Ann Lee") NOT date:2023')) == 10


def named_new(output="faces", photos="photos"):
    run(Faces("gallery", keep_embeddings=True), photos, output, **HERE)
    return sorted(id for id, name in names_in(output).items() if name == "New Person")


NEW = "image_id,x,y,name\n2019/a.jpg,120,130,New Person\n2019/b.jpg,120,130,new person\n"


@pytest.fixture
def corrected(event):
    Path("photos/2019").mkdir()
    for old, new in ("fo0", "a"), ("fo1", "b"):
        Path(f"photos/{old}.jpg").rename(f"photos/2019/{new}.jpg")
    rerun()
    write("gallery/corrections.csv", NEW)


@pytest.mark.parametrize("output", ["faces", "fresh"])
def test_a_correction_follows_its_photo_and_never_reaches_another(corrected, output, capsys):
    assert named_new() == ["2019/a.jpg", "2019/b.jpg"]
    assert named_new("subfolder", "photos/2019") == ["a.jpg", "b.jpg"]
    Path("photos/2019/a.jpg").rename("photos/renamed.jpg")
    Path("photos/fi0.jpg").rename("photos/2019/a.jpg")
    exiftool("-overwrite_original", "-Rating=5", "photos/renamed.jpg", "photos/2019/b.jpg")
    assert named_new(output) == ["2019/b.jpg", "renamed.jpg"]
    assert FaceFinder("gallery")("photos/2019/a.jpg")[0].name is None
    write("gallery/corrections.csv", NEW.replace("New Person", "Mended"))
    assert named_new(output) == [] and names_in(output)["renamed.jpg"] == "Mended"
    write("gallery/corrections.csv", NEW)
    named_new(output)
    Path("photos/fi1.jpg").rename("photos/2019/b.jpg")
    assert named_new(output) == ["renamed.jpg"] and "the picture that was 2019/b.jpg" in capsys.readouterr().err
    write("gallery/corrections.csv", NEW.replace("b.jpg,120", "b.jpg,121"))
    assert named_new(output) == ["2019/b.jpg", "renamed.jpg"]


def test_a_line_that_no_run_has_seen_is_about_the_result_that_it_was_written_from(corrected):
    Path("photos/2019/a.jpg").rename("photos/renamed.jpg")
    write("photos/2019/b.jpg", Path("photos/fi1.jpg").read_bytes())
    os.utime("gallery/corrections.csv", (0, 0))
    assert named_new() == ["renamed.jpg"]


def test_a_new_line_is_placed_from_another_root_unless_that_is_ambiguous(corrected, capsys):
    assert named_new("below", "photos/2019") == ["a.jpg", "b.jpg"]
    write("gallery/corrections.csv", "image_id,x,y,name\na.jpg,120,130,New Person\nb.jpg,120,130,New Person\n")
    write("photos/2020/a.jpg", Path("photos/fi0.jpg").read_bytes())
    assert named_new("above") == ["2019/b.jpg"] and "several photos are called a.jpg" in capsys.readouterr().err


def test_folders_that_differ_in_letter_case_are_one_person(event):
    shutil.copytree("gallery/Zoë", "gallery/ZOË")
    assert list(names_in(rerun().location).values()).count("ZOË") == 5
