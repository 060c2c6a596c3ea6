"""`blur --same-format`, and both commands' files as other programs read them."""

import hashlib
import importlib.util
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import training_sets
from photo_files import dng, tar_of, zip_of
from PIL import Image
from support import HERE, ROOT, cat, facereduce, files_in, json_lines, need, write
from training_sets import contents_of, in_tar, members_of, parquet_of, record_of, with_data_libraries, write_each_format

from facereduce import FacereduceError, run
from facereduce.jobs.datasets import blurring
from facereduce.jobs.datasets.blurring import DecideWhatToBlur
from facereduce.jobs.datasets.command import blur_in_same_format, filter_photos
from facereduce.jobs.datasets.filtering import DecideWhatStays
from facereduce.jobs.export.blur import Blur

AS_LOADERS_READ = """
import glob, hashlib, json, sys
import datasets, webdataset

def plain(value):
    data = value.tobytes() if hasattr(value, "tobytes") else value
    return hashlib.sha256(data).hexdigest() if isinstance(data, bytes) else data

def read(folder):
    kinds = {"hub": "parquet", "img2dataset": "parquet", "imagefolder": "imagefolder", "csv": "imagefolder"}
    sets = {k: datasets.load_dataset(kind, data_dir=f"{folder}/{k}", split="train") for k, kind in kinds.items()}
    features = [repr(each.features) for each in sets.values()]
    sets["wds"] = webdataset.WebDataset(glob.glob(f"{folder}/wds/*.tar"), shardshuffle=False)
    rows = {k: [{c: plain(row[c]) for c in row if c == "__key__" or c[0] != "_"} for row in sets[k]] for k in sets}
    return [features, rows]

print(json.dumps([read(folder) for folder in sys.argv[1:]]))
"""


def test_each_format_gets_the_copies_that_blur_makes_and_loses_its_exif(photos, monkeypatch):
    photos = {key: photos[key] for key in ("a1", "b1")}
    for key, photo in photos.items():
        write(f"loose/{key}", photo)
    run(Blur(except_gallery="optout"), "loose", "copies", **HERE)
    write_each_format("in", photos | {"broken": b"no photo"})
    result = blur_in_same_format(DecideWhatToBlur(except_gallery="optout"), "in", "out", **HERE)

    with_exif = training_sets.record_of
    monkeypatch.setattr(training_sets, "record_of", lambda *given: with_exif(*given) | {"exif": "{}"})
    write_each_format("due", copies := dict(sorted(files_in("copies").items())))
    assert contents_of("out") == contents_of("due") and copies["b1"] != photos["b1"]
    assert (result.counters["kept"], result.counters["errors"]) == (16, 8)
    assert all(row["blurred"] for row in cat("out") if "b1" in row["image_id"])


def test_exif_and_hashes_in_other_shapes_and_what_else_would_give_a_face_away(photos):
    old, xmp = photos["b1"], b"<x:xmpmeta xmlns:x='adobe:ns:meta/'/>"
    record = {"MD5": hashlib.md5(old).hexdigest(), "camera": {"EXIF": {"Make": "X"}}, "caption": "Zoë"}
    sidecars = {
        "b.jpg.xmp": xmp,
        "b.mov": b"clip",
        "b.jpg.json": b'{"photoTakenTime": {}, "geoData": {}}',
        "b.cls": b"7",
    }
    write(
        "in/0.tar", tar_of({"b.jpg": old, "b.json": json.dumps(record, ensure_ascii=False).encode() + b"\n"} | sidecars)
    )
    columns = {"jpg": [old], "json": [record], "metadata": [json.dumps(record)], "exif": [b"raw"], "sha1": [bytes(20)]}
    write("in/1.parquet", parquet_of(pa.table(columns)))
    facereduce("blur", "in", "-o", "out", "--same-format", "--local")
    members, [row] = in_tar("out/0.tar"), pq.read_table("out/1.parquet").to_pylist()
    due = record | {"MD5": hashlib.md5(new := members["b.jpg"]).hexdigest(), "camera": {"EXIF": {}}}
    assert list(members) == ["b.jpg", "b.json", "b.cls"] and new != old
    assert (
        members["b.json"] == json.dumps(due, ensure_ascii=False).encode() + b"\n" and json.loads(row["metadata"]) == due
    )
    assert (row["jpg"], row["exif"], row["sha1"]) == (new, None, hashlib.sha1(new).digest())
    assert row["json"] == due | {"camera": {"EXIF": {"Make": None}}}


def test_tables_beside_and_inside_archives_lose_their_dropped_rows_and_then_all_exif(photos):
    two = {key: photos[key] for key in ("a1", "c1")}
    records = [
        record_of(*each) | {"image_file_name": f"{each[0]}.jpg", "info": '{"Exif": "GPS"}'} for each in two.items()
    ]
    records.append(records[0] | {"key": "lost", "image_file_name": "lost.jpg"})
    table, pictures = parquet_of(pa.Table.from_pylist(records)), {f"{key}.jpg": each for key, each in two.items()}
    write("in/1.tar.gz", tar_of(pictures, "w:gz")), write("in/1.parquet", table)
    lines = "".join(f"{json.dumps(each)}\n" for each in records).encode()
    write("in/2.zip", zip_of(pictures | {"metadata.parquet": table, "metadata.jsonl": lines, "alone.xmp": b"GPS"}))
    write("in/3.tar", tar_of({"c.png": photos["c2"], "c.jpg": two["c1"], "c.json": json.dumps(records[1]).encode()}))
    write("in/raw.dng", dng(Image.open(io.BytesIO(two["c1"]))))
    filter_photos(DecideWhatStays(without="optout"), "in", "clean", **HERE)
    for kept_clear in "later", "optout":  # another gallery needs no --overwrite
        result = blur_in_same_format(DecideWhatToBlur(except_gallery=kept_clear), "clean", "out", **HERE)
    zipped, tarred = dict(contents_of("out")["2.zip"]), in_tar("out/3.tar")
    due = [records[1] | {"sha256": hashlib.sha256(zipped["c1.jpg"]).hexdigest()}, records[2]]
    due = [each | {"exif": "{}", "info": '{"Exif": "{}"}'} for each in due]
    tables = (pq.read_table(each).to_pylist() for each in ("out/1.parquet", io.BytesIO(zipped["metadata.parquet"])))
    assert [*tables, json_lines(zipped["metadata.jsonl"].decode())] == [due] * 3 and "alone.xmp" not in zipped
    assert json.loads(tarred["c.json"]) == due[0] and ["RAW" in each["reason"] for each in result.errors()] == [True]


def test_a_picture_that_comes_out_differently_the_second_time_is_not_written(photos, monkeypatch):
    write("in/a.jpg", photos["a1"])
    monkeypatch.setattr(blurring, "redacted", lambda *_: ("", b"other"))
    with pytest.raises(FacereduceError, match="encoded differently"):
        blur_in_same_format(DecideWhatToBlur(), "in", "out", **HERE)


def test_webdataset_datasets_and_hadoop_read_the_same_if_nothing_is_dropped_and_the_rest_otherwise(photos, shared):
    write_each_format("in", photos)
    filter_photos(DecideWhatStays(min_faces=1), "in", "all", **HERE)
    filter_photos(DecideWhatStays(without="optout"), "in", "some", **HERE)
    before, everything, (features, some) = with_data_libraries(AS_LOADERS_READ, "in", "all", "some")
    assert everything == before and features == before[0] and "Image" in features[0]
    assert some == {
        name: [row for row in rows if not re.search(r"of\s+a|'a\d'", repr(row).replace("\\r\\n", " "))]
        for name, rows in before[1].items()
    }
    assert {len(rows) for rows in some.values()} == {6}

    need(shutil.which("java") and importlib.util.find_spec("pyspark"), "real Hadoop needs a JDK and pyspark")
    command = ["bash", shared / "hadoop/seqtool", "dump", *(f"{each}/hadoop/part-00000" for each in ("all", "some"))]
    dump = subprocess.check_output(command, env=os.environ | {"PYSPARK_PYTHON": sys.executable}, text=True)
    due = [(key, hashlib.sha256(photo).hexdigest()) for key, photo in photos.items()]
    assert [(row["key"], row["sha256"]) for row in json_lines(dump)] == due + [
        each for each in due if each[0][0] != "a"
    ]


def test_the_manuals_commands(photos):
    write("shards/0.tar", tar_of(members_of({key: photos[key] for key in ("a1", "b1", "c1")})))
    os.rename("optout", "opted-out")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/datasets.md").read_text(), re.DOTALL))
    write("new/Bo Berg.jpg", Path("later/Bo Berg.jpg").read_bytes())
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert [row["kept"] for row in json_lines(done.stdout)] == [False, True, True]
    assert list(in_tar("clean/0.tar")) == list(public := in_tar("public/0.tar")) == ["c1.json", "c1.jpg", "c1.txt"]
    assert public["c1.jpg"] != photos["c1"] and os.listdir("public") == ["0.tar"]
