"""Photos in zips, Parquet and odd SequenceFiles, and what is skipped."""

import base64
import io
import os
import re
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from photo_files import JPEG, shard_of, tar_of, zip_of
from support import HERE, cat, facereduce, json_lines, write

from facereduce import FacereduceError, run
from facereduce.cluster.formats.hadoop import writables
from facereduce.cluster.formats.photos import reader
from facereduce.jobs.export.pack import Pack

PHOTOS = {f"roll/{number:02d}.jpg": JPEG + os.urandom(9000) for number in range(40)}


def packed(tmp_path, source, **options):
    return run(Pack(), source, tmp_path / "out", **HERE | {"split_size": 20_000} | options)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_is_read_as_a_tar_is(tmp_path, method):
    others = {"roll/": b"", "roll/00.jpg.json": b"{}", "__MACOSX/roll/._00.jpg": JPEG, "clip.mp4": b"video"}
    write(tmp_path / "in/takeout.zip", zip_of(PHOTOS | others, method))
    write(tmp_path / "in/letter.docx", zip_of({"word/media/logo.jpg": JPEG}))
    result = packed(tmp_path, tmp_path / "in")
    assert list(result) == list(PHOTOS.items()) and len(result.parts()) > 5
    assert [each["key"] for each in result.skipped()] == ["letter.docx", *list(others)[1:]]


def test_names_in_a_zip_as_windows_and_macos_write_them(tmp_path):
    data = zip_of({"Zo__.jpg": JPEG, "Zo_.jpg": JPEG, "trip\\a.jpg": JPEG})
    data = data.replace(b"Zo__", "Zoé".encode()).replace(b"Zo_", "Zoë".encode("cp437"))
    assert list(dict(packed(tmp_path, write(tmp_path / "a.zip", data)))) == ["Zoé.jpg", "Zoë.jpg", "trip/a.jpg"]


def test_a_bad_member_of_a_zip_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", 1000)
    members = {
        "big.jpg": JPEG * 100,
        "flipped.jpg": JPEG + b"XXXX",
        "good.jpg": JPEG,
        "locked.jpg": JPEG,
        "odd.jpg": JPEG,
    }
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
        archive.getinfo("locked.jpg").flag_bits |= 1
        archive.getinfo("odd.jpg").compress_type = 9
    result = packed(tmp_path, write(tmp_path / "a.zip", stream.getvalue().replace(b"XXXX", b"YYYY")))
    reasons = [error["reason"] for error in result.errors()]
    assert list(dict(result)) == ["good.jpg"]
    assert all(word in reason for word, reason in zip(["limit", "CRC", "encrypted", "deflate64"], reasons, strict=True))


def test_a_cut_zip_is_damage_and_is_reported_once(tmp_path):
    with pytest.raises(FacereduceError, match="a.zip is damaged") as caught:
        packed(tmp_path, write(tmp_path / "a.zip", zip_of(PHOTOS)[:200_000]))
    assert str(caught.value).count("is damaged") == 1


TABLES = {
    "Hugging Face": {"label": range(40), "image": [{"bytes": data, "path": name} for name, data in PHOTOS.items()]},
    "img2dataset": {"caption": ["x"] * 40, "key": list(PHOTOS), "sha256": [b"x"] * 40, "jpg": list(PHOTOS.values())},
    "any other": {"id": list(PHOTOS), "content": pa.array(PHOTOS.values(), pa.large_binary())},
}


@pytest.mark.parametrize("rows_in_a_group", [3, 100])
@pytest.mark.parametrize("writer", TABLES)
def test_parquet_with_an_image_column(tmp_path, writer, rows_in_a_group):
    pq.write_table(pa.table(TABLES[writer]), tmp_path / "a.parquet", row_group_size=rows_in_a_group)
    result = packed(tmp_path, tmp_path / "a.parquet")
    assert list(result) == list(PHOTOS.items()) and len(result.parts()) > 5


def test_rows_without_a_name_or_without_bytes(tmp_path):
    cells = [{"bytes": JPEG, "path": None}, None, {"bytes": None, "path": "elsewhere.jpg"}]
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet")
    result = packed(tmp_path, tmp_path / "a.parquet")
    assert list(dict(result)) == ["a.parquet/0"]
    assert [error["key"] for error in result.errors()] == ["a.parquet/1", "elsewhere.jpg"]


def parquet_of(columns):
    pq.write_table(pa.table(columns), stream := io.BytesIO(), row_group_size=3)
    return stream.getvalue()


CUSTOM = writables.Writable("com.example.ImageWritable", pa.binary(), bytes, writables.BYTES.encode)
UNUSABLE = {
    "a.parquet": (parquet_of({"noise": [os.urandom(9000) for _ in range(40)]}), "no column of photos.*noise"),
    "cut.parquet": (parquet_of(TABLES["img2dataset"])[:-9], "not a whole Parquet file"),
    "custom.seq": (shard_of(PHOTOS, CUSTOM), "com.example.ImageWritable"),
    "words.seq": (shard_of(dict.fromkeys(PHOTOS, b"word " * 2000), writables.TEXT), "hadoop.io.Text"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_a_file_that_cannot_be_used_is_one_error(tmp_path, name):
    write(tmp_path / "in" / name, UNUSABLE[name][0])
    write(tmp_path / "in/good.jpg", JPEG)
    (error,) = packed(tmp_path, tmp_path / "in").errors()
    assert error["key"] == name and re.search(UNUSABLE[name][1], error["reason"])


def test_the_tables_beside_img2datasets_tars_are_no_errors(tmp_path):
    write(tmp_path / "in/00000.tar", tar_of(PHOTOS))
    write(tmp_path / "in/00000.parquet", parquet_of({"url": ["u"], "key": ["k"], "status": ["success"]}))
    counters = packed(tmp_path, tmp_path / "in").counters
    assert (counters["records_done"], counters["errors"], counters["files_skipped"]) == (40, 0, 1)


@pytest.mark.parametrize("encode", [bytes, base64.b64encode, base64.encodebytes])
def test_photos_in_text_values(tmp_path, encode):
    source = write(tmp_path / "a.seq", shard_of({name: encode(data) for name, data in PHOTOS.items()}, writables.TEXT))
    assert dict(packed(tmp_path, source)) == PHOTOS
    assert encode is not bytes or [row["value"] for row in cat(source)] == list(PHOTOS.values())


def test_no_message_advises_an_option_that_the_command_lacks(tmp_path):
    source = write(tmp_path / "old.txt", "Zoë".encode("cp1252"))
    assert "--encoding" in facereduce("wordcount", source, "-o", tmp_path / "out", "--local", status=1).stderr
    write(tmp_path / "job.py", "from facereduce import Job\nclass Own(Job): pass")
    for command in ["cat", source], ["run", f"{tmp_path}/job.py:Own", source, "-o", tmp_path / "own"]:
        said = facereduce(*command, status=1).stderr
        assert "old.txt is not UTF-8" in said and "--encoding" not in said


def test_skipped_files_are_counted_by_suffix_and_can_be_listed(tmp_path):
    for name in "a.jpg", "1.MOV", "2.mov", "3.mp4", "README":
        write(tmp_path / "in" / name, JPEG if name == "a.jpg" else "other")
    for command in "pack", "dedup-images":
        said = facereduce(command, tmp_path / "in", "-o", tmp_path / command, "--local").stderr
        assert "Skipped: 2 .mov, 1 .mp4, 1 with no suffix." in said
        listed = json_lines(facereduce("cat", "--skipped", tmp_path / command).stdout)
        assert len(listed) == 4
        assert listed[0] == {"key": "1.MOV", "source": str(tmp_path / "in/1.MOV"), "reason": "it is not a photo"}


def test_what_the_first_release_passed_over_is_read_on_a_rerun(first_release, portraits, tmp_path):
    photo = (portraits / "grace-hopper.jpg").read_bytes()
    write(portraits / "takeout.zip", zip_of({"zipped.jpg": photo}))
    write(portraits / "no-end.jpg", photo[:-2])
    facereduce("faces", portraits, "-o", tmp_path / "out", "--local", env={"PYTHONPATH": str(first_release)})
    facereduce("faces", portraits, "-o", tmp_path / "out", "--local")
    assert [len(row["faces"]) for row in cat(tmp_path / "out")] == [1] * 4
