"""`filter`."""

import base64
import gzip
import io
import os
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from photo_files import shard_of, tar_of, zip_of
from PIL import Image, ImageFilter
from support import HERE, cat, facereduce, files_in, write
from training_sets import contents_of, in_tar, members_of, parquet_of, write_each_format

from facereduce import FacereduceError, Library, Result
from facereduce.jobs.datasets import command, rewriting
from facereduce.jobs.datasets.filtering import DecideWhatStays
from facereduce.jobs.duplicates.command import dedup_images

ENGINE = "overwrite", "limit", "split_size"


def filtered(inputs="in", output="out", **options):
    engine = {name: options.pop(name) for name in ENGINE if name in options}
    return command.filter_photos(DecideWhatStays(**options), inputs, str(output), **HERE | engine)


def reasons(output="out"):
    return {row["image_id"]: row["reason"] for row in cat(output)}


def encoded(image, form="JPEG", **options):
    image.save(stream := io.BytesIO(), form, **options)
    return stream.getvalue()


BLANK = encoded(Image.new("L", (64, 64)), "PNG")


def test_each_format_comes_back_as_if_it_had_been_written_without_them(photos):
    write_each_format("in", photos | {"broken": photos["c1"][:900]})
    write_each_format("due", {key: photo for key, photo in photos.items() if key[0] != "a"})
    result = filtered(without="optout", split_size=20_000)
    assert contents_of("out") == contents_of("due")
    counters, rows = result.counters, cat("out")
    assert (counters["kept"], counters["dropped"], counters["errors"]) == (6 * 8, 3 * 8, 8) and counters[
        "records_in"
    ] == 80
    assert Counter((row["kept"], bool(row["reason"]), bool(row["error"])) for row in rows) == {
        (True, False, False): 48,
        (False, True, False): 24,
        (False, True, True): 8,
    }
    assert len({row["image_id"] for row in rows}) == 80 and len(list(result.errors())) == 8
    assert not [path for path in Path("_out.work").rglob("*") if path.is_file() and b"Ann Lee" in path.read_bytes()]


@pytest.mark.parametrize("keep_embeddings", [False, True])
def test_when_one_more_person_opts_out_only_their_shards_are_written(photos, detected, monkeypatch, keep_embeddings):
    for letter in "abc":
        write(f"in/{letter}.tar", tar_of(members_of({key: each for key, each in photos.items() if key[0] == letter})))
    options, written, write_one = (
        {"without": "optout", "keep_embeddings": keep_embeddings, "split_size": 1},
        [],
        rewriting.Rewrite._write,
    )
    monkeypatch.setattr(
        rewriting.Rewrite, "_write", lambda job, file: written.append(file.name) or write_one(job, file)
    )
    filtered(**options)
    shutil.copy("later/Bo Berg.jpg", "optout")
    written.clear(), detected.clear()
    filtered(**options)
    assert (written, len(detected)) == (["b.tar"], 0 if keep_embeddings else 9)
    assert [len(in_tar(f"out/{letter}.tar")) for letter in "abc"] == [0, 0, 9] and sorted(os.listdir("out")) == [
        "a.tar",
        "b.tar",
        "c.tar",
    ]
    written.clear(), detected.clear()
    filtered(**options)
    assert written == detected == []

    def holds_embeddings():
        scans = list(Path("_out.work").rglob("scan-*"))
        return any("embedding" in str(pq.read_schema(path)) and path.stat().st_mode & 0o777 == 0o600 for path in scans)

    assert holds_embeddings() == keep_embeddings
    facereduce("forget", "later/Bo Berg.jpg", "out", "--yes")
    assert not holds_embeddings() and filtered(**options).counters["kept"] == 3
    with pytest.raises(FacereduceError, match="would now be back: 2"):
        filtered(min_faces=1)


def test_where_it_is_in_doubt_it_drops(photos):
    cy, ann = (Image.open(io.BytesIO(photos[key])) for key in ("c1", "a1"))
    members = {
        "clear.jpg": photos["c1"],
        "no face.png": BLANK,
        "soft.jpg": encoded(cy.filter(ImageFilter.GaussianBlur(4))),
        "pages.tif": encoded(cy, "TIFF", save_all=True, append_images=[ann]),
        "corrected.jpg": photos["c2"],
        ".hidden.jpg": photos["a2"],
        "@eaDir/a.jpg/thumbnail.jpg": photos["a2"],
        "inner.zip": zip_of({"a.jpg": photos["a3"]}),
        "ann.jpg": photos["a1"],
        "__MACOSX/._ann.jpg": b"\0\5\x16\7",
        "ann.mask.png": BLANK,
        "notes.txt": b"of no photo",
        "arrays.npz": zip_of({"a.npy": bytes(99)}),
        "shard": shard_of({"a": photos["a1"]}),
        "set.tfrecord": bytes(40) + photos["a1"],
        "x.jpg.gz": gzip.compress(photos["a1"]),
        "inner.tar.gz": tar_of(photos, "w:gz"),
        "set.tsv": b"0\t" + base64.b64encode(photos["a1"]),
        "table": parquet_of(pa.table({"image": [photos["a1"]]})),
    }
    write("in/a.zip", zip_of(members))
    write("optout/corrections.csv", "image_id,x,y,name\ncorrected.jpg,125,125,Ann Lee\n")
    write("in/listed.parquet", parquet_of(pa.table({"images": [[photos["a1"]]]})))
    write("in/labels.parquet", parquet_of(pa.table({"label": [1], "md5": [bytes(16)]}))), write("in/labels.json", "{}")
    odd = pa.array([photos["a1"]], pa.binary_view()), pa.array([photos["a1"]]).dictionary_encode()
    for number, column in enumerate([*odd, [base64.b64encode(photos["a1"]).decode()]]):
        write(f"in/{number}.parquet", parquet_of(pa.table({"image": column})))
    filtered(without="optout")
    assert [name for name, _ in contents_of("out")["a.zip"]] == ["clear.jpg", "no face.png", "notes.txt", "arrays.npz"]
    assert sorted(os.listdir("out")) == ["a.zip", "labels.json", "labels.parquet"]
    words = {
        "soft.jpg": "too poor",
        "pages.tif": "more pages",
        ".hidden.jpg": "not looked at",
        "inner.zip": "not looked at",
    }
    words |= {
        "ann.mask.png": "in one sample with ann.jpg",
        "listed.parquet": "in its column images",
        "corrected.jpg": "may show",
    }
    assert all(text in reasons()[id] for id, text in words.items())

    os.mkdir("optout/Nobody")
    with pytest.raises(FacereduceError, match="Nobody holds no photo"):
        filtered(without="optout")
    write("optout/Nobody/0.png", BLANK)
    with pytest.raises(FacereduceError, match="no usable photo of Nobody, who would not be dropped"):
        filtered(without="optout")


def test_by_people_by_number_of_faces_and_as_copies(photos, detected):
    (pair := Image.new("RGB", (500, 250))).paste(Image.open(io.BytesIO(photos["b1"])))
    pair.paste(Image.open(io.BytesIO(photos["a1"])), (250, 0))
    members = {
        "0.jpg": photos["b2"],
        "0.mask.png": BLANK,
        "1.jpg": encoded(pair),
        "1.mask.png": BLANK,
        "2.png": BLANK + b"2",
    }
    write("in/0.tar", tar_of(members | {"3.jpg": photos["c1"], "4.jpg": photos["b2"], "4.txt": b""}))

    def kept(**options):
        filtered(overwrite=True, **options)
        return "".join(name[0] for name in in_tar("out/0.tar"))

    assert kept(with_="later") == "001144" and reasons()["3.jpg"] == "it shows nobody in --with"
    assert kept(with_="later", without="optout") == "0044"
    assert kept(min_faces=1) == "0011344" and "fewer faces" in reasons()["2.png"]
    assert kept(max_faces=0) == "2" and "more faces" in reasons()["1.jpg"]
    dedup_images("in", "copies", **HERE)
    detected.clear()
    assert kept(skip_copies="copies") == "001123" and reasons()["4.jpg"] == "it is a copy of 0.jpg" and not detected


def test_names_with_dots_are_one_sample_only_where_that_is_meant(photos):
    write("in/photo.jpg", photos["c1"]), write("in/photo.2.jpg", photos["a1"]), write("in/photo.2.txt", "of Ann")
    series = {f"img.{number:03}.jpg": photos["a1" if number == 5 else "c1"] for number in range(20)}
    write("in/0.tar", tar_of(series | {"pair.0.jpg": photos["a2"], "pair.1.jpg": photos["c2"], "pair.txt": b""}))
    filtered(without="optout")
    assert sorted(os.listdir("out")) == ["0.tar", "photo.jpg"] and series.keys() - in_tar("out/0.tar").keys() == {
        "img.005.jpg"
    }
    filtered(with_="optout", overwrite=True)
    assert sorted(os.listdir("out")) == ["0.tar", "photo.2.jpg", "photo.2.txt"] and list(in_tar("out/0.tar")) == [
        "img.005.jpg"
    ]


def test_a_metadata_file_finds_its_photos_however_accents_are_stored_or_says_why_not(photos):
    write("in/Zoe\u0308.jpg", photos["a1"]), write("in/c.jpg", photos["c1"])
    write("in/metadata.csv", "file_name,text\nZo\xeb.jpg,Ann\nc.jpg,Cy\n")
    filtered(without="optout")
    assert Path("out/metadata.csv").read_text() == "file_name,text\nc.jpg,Cy\n"
    for text in "file_name;text\nc.jpg;Cy\n", "A title\nfile_name,text\nc.jpg,Cy\n", "file_name,text\rc.jpg,Cy\r":
        write("in/metadata.csv", text)
        with pytest.raises(FacereduceError, match="metadata.csv is not in UTF-8 with commas"):
            filtered(without="optout")


def test_a_refused_run_costs_no_kept_scan(photos, detected):
    write("in/0.tar", tar_of(members_of(photos)))
    filtered(without="optout", keep_embeddings=True)
    with pytest.raises(FacereduceError, match="a trial would drop"):
        filtered(without="optout", limit=1)
    detected.clear()
    filtered(without="optout", keep_embeddings=True)
    assert not detected and len(list(Path("_out.work").rglob("decided-*"))) == 1


def test_a_library_says_who_is_to_go(photos):
    write("in/0.seq", shard_of(photos))
    Library("lib").update("in", gallery=["optout", "later"], **HERE)
    facereduce("filter", "in/0.seq", "-o", "out", "--without", "lib:Bo Berg", "--local")
    assert {id[0] for id, reason in reasons().items() if reason} == {"b"}


def test_keys_that_repeat_links_and_rows_with_several_pictures(photos):
    write("in/0.seq", shard_of([("x", photos["a1"]), ("x", photos["c1"]), ("x", b"broken"), ("x", photos["c1"])]))
    with tarfile.open(
        write("in/1.tar", tar_of({"x.jpg": photos["a1"], "x.cls": b"7", "y.jpg": photos["c1"]})), "a"
    ) as archive:
        for name, target in ("z.jpg", "x.jpg"), ("w.jpg", "y.jpg"), ("y.cls", "x.cls"):
            (link := tarfile.TarInfo(name)).type, link.linkname = tarfile.LNKTYPE, target
            archive.addfile(link)
    first, second = (
        [photos[key] if key else None for key in keys] for keys in (["c1", "c2", "c3"], ["a1", None, "b1"])
    )
    write(
        "in/2.parquet",
        parquet_of(pa.table({"image": first, "photo": second, "row": pa.array("012", pa.string_view())})),
    )
    result = filtered(without="optout")
    assert contents_of("out")["0.seq"] == [[{"key": "x", "value": photos["c1"]}] * 2]
    with tarfile.open("out/1.tar") as archive:
        assert archive.getnames() == ["y.jpg", "w.jpg", "y.cls"] and archive.extractfile("y.cls").read() == b"7"
    assert pq.read_table("out/2.parquet")["row"].to_pylist() == ["1", "2"] and result.counters["records_in"] == 12


def test_damage_a_trial_and_a_file_that_changes_meanwhile(photos, monkeypatch):
    write("in/0.tar", whole := tar_of(members_of(photos))), write("in/1.tar", whole)
    trial = filtered(without="optout", limit=3)
    assert (
        trial.limit == 3
        and os.listdir("out") == ["0.tar"]
        and {name[:2] for name in in_tar("out/0.tar")} == {"b1", "c1"}
    )
    write("in/1.tar", whole[:50_000])
    with pytest.raises(FacereduceError, match="1.tar is damaged"):
        filtered(without="optout")
    assert 0 < len(in_tar("out/1.tar")) < len(in_tar("out/0.tar")) == 18 and not Path("_out.work/_SUCCESS").exists()

    write("in/1.tar", whole)
    plan, before = command.with_decisions, files_in("out")
    swapped = tar_of(members_of(photos | {"c1": photos["a1"]}))
    monkeypatch.setattr(command, "with_decisions", lambda *given: write("in/1.tar", swapped) and plan(*given))
    with pytest.raises(FacereduceError, match="has changed during the run.*\n.* may show people"):
        filtered(without="optout")
    assert files_in("out") == before
    assert "out is incomplete" in facereduce("blur", "out", "-o", "public", "--same-format", "--local", status=1).stderr


def test_the_users_own_files_and_other_outputs_are_safe(photos, detected):
    write("in/0.tar", tar_of(members_of(photos))), write("other/0.tar", tar_of({})), write("mine/notes.txt", "mine")
    facereduce("blur", "optout", "-o", "blurred", "--local")
    for inputs, output, words in [
        (["in", "other"], "out", "would both be written as 0.tar"),
        ("in", "in", "no run of facereduce accounts for"),
        ("in", "mine", "no run of facereduce accounts for"),
        ("in", "blurred", "another job"),
    ]:
        with pytest.raises(FacereduceError, match=words):
            filtered(inputs, output, without="optout")
    assert not detected
    filtered(output="in/clean", without="optout")
    Path("in/clean/0.tar").write_bytes(edited := Path("in/clean/0.tar").read_bytes() + bytes(512))
    for without, is_there in ("optout", True), (["optout", "later"], False):
        with pytest.raises(FacereduceError, match="0.tar is not as this run would write it"):
            filtered(output="in/clean", without=without)
        assert Path("in/clean/0.tar").exists() == is_there
    shutil.copy("in/0.tar", "mine")
    with pytest.raises(FacereduceError, match="0.tar is not as this run would write it"):
        filtered("in/0.tar", "mine", without="optout", overwrite=True)
    assert not os.listdir("in/clean") and Path("in/_clean.work/moved-out/0.tar").read_bytes() == edited


def test_it_resumes_and_works_on_a_store(photos, bucket, detected, monkeypatch):
    for number in range(3):
        write(f"{bucket}/in/{number}.tar", tar_of(members_of(photos)))
    written, write_one = [], rewriting.Rewrite._write

    def dying(job, file):
        written.append(file.name)
        if written == ["0.tar", "1.tar"]:
            raise KeyboardInterrupt
        return write_one(job, file)

    monkeypatch.setattr(rewriting.Rewrite, "_write", dying)
    arguments = f"{bucket}/in", f"{bucket}/out"
    with pytest.raises(KeyboardInterrupt):
        filtered(*arguments, without="optout", split_size=1)
    assert not files_in(arguments[1])
    detected.clear()
    filtered(*arguments, without="optout", split_size=1)
    assert (written[2:], detected) == (["1.tar", "2.tar"], []) and Result(arguments[1]).counters["kept"] == 18
    due = tar_of(members_of({key: photo for key, photo in photos.items() if key[0] != "a"}))
    assert files_in(arguments[1]) == {f"{number}.tar": due for number in range(3)}


def test_on_lfw_fifty_people_go_and_the_others_stay(shared, models, lfw_photos, tmp_path):
    people = sorted(os.listdir(shared / "data/lfw/gallery"))[::2]
    for name in people:
        shutil.copytree(shared / "data/lfw/gallery" / name, tmp_path / "optout" / name)
    for number in range(4):
        write(
            tmp_path / f"in/{number}.tar",
            tar_of({f"{p.parent.name}/{p.name}": p.read_bytes() for p in lfw_photos[number::4]}),
        )
    facereduce("filter", tmp_path / "in", "-o", tmp_path / "out", "--without", tmp_path / "optout")
    left = Counter(name.partition("/")[0] in people for shard in (tmp_path / "out").iterdir() for name in in_tar(shard))
    before = Counter(path.parent.name in people for path in lfw_photos)
    assert left[True] <= 0.01 * before[True] and left[False] >= 0.97 * before[False]
