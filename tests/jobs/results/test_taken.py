"""When a photo was taken, and which way up it is, by its tags and the files beside it."""

import io
import json
import shutil
import tarfile

import pytest
from photo_files import zip_of
from PIL import Image
from support import HERE, SAMPLES, cat, exiftool, files_in, write

from facereduce import run
from facereduce.cluster.formats.photos.sidecars import sidecars_among
from facereduce.jobs.export.blur import Blur
from facereduce.jobs.export.crops import ExportCrops
from facereduce.jobs.faces import Faces
from facereduce.models.images.decode import Photo
from facereduce.models.images.tags import as_time

HOPPER = (SAMPLES / "grace-hopper.jpg").read_bytes()
EDITED = "-ModifyDate=2022:02:02 09:00:00", "-XMP:CreateDate=2022:02:02 09:00:00"
TAKEOUT = json.dumps({"photoTakenTime": {"timestamp": "1405425600"}})


@pytest.mark.parametrize(
    ("tags", "taken"),
    [
        ([], None),
        (
            ["-EXIF:DateTimeOriginal=2001:02:03 04:05:06", "-XMP:DateTimeOriginal=1999:01:02 03:04"],
            "2001-02-03T04:05:06",
        ),
        (
            ["-XMP-photoshop:DateCreated=1994:07:15 12:30+02:00", "-EXIF:CreateDate=2020:01:02 03:04:05"],
            "1994-07-15T12:30:00",
        ),
        (["-XMP-photoshop:DateCreated=1994"], "1994"),
        (["-IPTC:DateCreated=1961:05:04", "-IPTC:TimeCreated=10:11:12+01:00"], "1961-05-04T10:11:12"),
        (["-EXIF:DateTimeOriginal=1970:01:01 00:00:00", "-EXIF:CreateDate=2020:01:02 03:04:05"], "2020-01-02T03:04:05"),
    ],
)
def test_by_the_tags_in_a_photo(tmp_path, tags, taken):
    exiftool(*EDITED, *tags, write(tmp_path / "a.jpg", HOPPER))
    (photo := Photo((tmp_path / "a.jpg").read_bytes())).decode(8)
    assert photo.taken == taken


@pytest.mark.parametrize(
    "text",
    [
        "",
        "    :  :     :  :  ",
        "0000:00:00 00:00:00",
        "0001:01:01 00:00:00",
        "4501-01-01",
        "1904-01-01T00:00",
        "1969:12:31 16:00:00",
    ],
)
def test_a_placeholder_is_no_date(text):
    assert as_time(text) is None and as_time("1961:05:00") == "1961-05"


def test_which_files_belong_to_a_photo():
    long = "Screenshot_20190101-120000_Some_Application.jpg"
    expected = {
        "a/1.JPG": ["a/1.jpg.xmp", "a/1.XMP", "a/1.MOV"],
        "a/2.cr2": ["a/2.xmp"],
        "t/x(1).jpg": ["t/x.jpg.supplemental-metadata(1).json"],
        "t/x-edited.jpg": ["t/x.jpg.json"],
        f"t/{long}": [f"t/{long[:46]}.json"],
    }
    unrelated = ["a/2.jpg", "b/1.jpg", "a/3.jpg", "a/3.png", "a/3.xmp", "a/4.jpg", "a/4.json"]
    assert sidecars_among([*expected, *sum(expected.values(), []), *unrelated]) == expected


def test_a_sidecars_date_is_of_its_own_file_and_only_while_it_is_there(tmp_path):
    def taken():
        return {row["image_id"]: row["taken"] for row in run(Faces(), tmp_path / "in", tmp_path / "out", **HERE).rows()}

    write(tmp_path / "in/a.jpg", HOPPER)
    assert taken() == {"a.jpg": None}
    exiftool("-o", tmp_path / "in/a.xmp", "-DateTimeOriginal=1984:01:20 12:00:00")
    assert taken() == {"a.jpg": "1984-01-20T12:00:00"}
    write(tmp_path / "in/b.zip", zip_of({"b.jpg": HOPPER, "c.jpg.json": TAKEOUT.encode(), "c.jpg": HOPPER}))
    write(tmp_path / "loose/d.jpg", HOPPER), write(tmp_path / "loose/d.jpg.json", TAKEOUT)
    with tarfile.open(tmp_path / "in/d.tgz", "w:gz") as archive:
        archive.add(tmp_path / "loose", "Takeout")
    (tmp_path / "in/a.xmp").unlink()
    assert taken() == {"a.jpg": None, "b.jpg": None} | dict.fromkeys(["c.jpg", "Takeout/d.jpg"], "2014-07-15T12:00:00")


@pytest.mark.parametrize("keep_embeddings", [False, True])
def test_a_turn_in_the_sidecar_is_obeyed_by_every_command(models, portraits, tmp_path, keep_embeddings):
    (photos := tmp_path / "in").mkdir()
    Image.open(io.BytesIO(HOPPER)).transpose(Image.Transpose.ROTATE_90).save(photos / "a.jpg")
    shutil.copy(photos / "a.jpg", photos / "bare.jpg")
    exiftool("-o", photos / "a.jpg.xmp", "-XMP-tiff:Orientation#=6", "-DateTimeOriginal=1984:01:20 12:00:00")
    run(Faces(portraits, keep_embeddings=keep_embeddings), photos, faces := tmp_path / "faces", **HERE)
    turned, bare = cat(faces)
    assert (turned["width"], bare["width"], turned["faces"][0]["name"]) == (512, 600, "grace-hopper")
    assert not list(run(ExportCrops(faces), faces, tmp_path / "crops", **HERE).errors()) and files_in(
        tmp_path / "crops"
    )
    run(Blur(), photos / "a.jpg", tmp_path / "public", **HERE)
    assert Image.open(tmp_path / "public/a.jpg").size == (512, 600)
    exiftool("-overwrite_original", "-XMP-tiff:Orientation#=1", photos / "a.jpg.xmp")
    run(Faces(portraits, keep_embeddings=keep_embeddings), photos, faces, **HERE)
    assert [(row["width"], row["taken"]) for row in cat(faces)] == [(600, "1984-01-20T12:00:00"), (600, None)]
    (photos / "a.jpg.xmp").unlink()
    run(Faces(portraits, keep_embeddings=keep_embeddings), photos, faces, **HERE)
    assert [row["taken"] for row in cat(faces)] == [None, None]
