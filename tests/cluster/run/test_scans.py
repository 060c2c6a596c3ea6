"""A content is scanned once, wherever it lies and whatever it is called."""

import os
import shutil

import pytest
from photo_files import JPEG, Sizes, shard_of, tar_of, zip_of
from support import HERE, write

from facereduce import BadRecord, FacereduceError, Result, run
from facereduce.toolkit import Location

PHOTOS = {f"{number}.jpg": JPEG + bytes(number) for number in range(12)}


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in PHOTOS.items():
        write(f"in/roll/{name}", data)


def scanned(source="in", kind=Sizes, output="out", **options):
    run(job := kind(), source, output, **HERE | {"split_size": 40_000} | options)
    return job.seen


def test_copies_in_one_run_are_scanned_once_and_each_has_a_row():
    write("in/all.zip", zip_of(PHOTOS))
    shutil.copytree("in/roll", "in/again")
    assert sorted(scanned()) == list(PHOTOS.values()) and len(list(Result("out"))) == 36


@pytest.mark.parametrize(("name", "packed"), [("a.zip", zip_of), ("a.tar", tar_of), ("a.seq", shard_of)])
def test_packed_anew_they_are_neither_lost_nor_scanned(name, packed):
    scanned()
    for more in {}, {"new.jpg": JPEG + b"new"}:
        write(f"packed/{name}", packed(more | PHOTOS))
        assert scanned("packed") == list(more.values()) and len(list(Result("out"))) == 12 + len(more)
    with pytest.raises(FacereduceError, match="would be dropped"):
        scanned(write("other/a.jpg", JPEG + b"other"))
    assert not Result("out").is_behind


def test_only_new_and_renamed_files_are_read_even_after_a_move(monkeypatch):
    scanned()
    os.rename("in", "moved")
    os.rename("moved/roll/3.jpg", "moved/roll/renamed.jpg")
    opened, read = set(), Location.read
    monkeypatch.setattr(Location, "read", lambda file, *size: read(file, *size) + (opened.add(file.name) or b""))
    assert scanned("moved") == [] and {name for name in opened if name.endswith(".jpg")} == {"renamed.jpg"}


class Picky(Sizes):
    def scan_batch(self, batch):
        rows = super().scan_batch(batch)
        if JPEG in batch["value"].to_pylist():
            raise BadRecord("too short")
        return rows


def test_a_content_that_failed_is_listed_under_each_id_and_not_tried_again():
    scanned(kind=Picky)
    write("in/roll/00.jpg", JPEG)
    assert scanned(kind=Picky) == []
    assert [(each["key"], each["reason"]) for each in Result("out").errors()] == [
        (f"roll/{name}.jpg", "too short") for name in ("0", "00")
    ]


def test_a_photo_that_changes_between_listing_and_scan_is_not_taken_for_what_it_was():
    class Meanwhile(Sizes):
        def setup(self):
            if os.path.getsize("in/roll/1.jpg") != 99:
                write("in/roll/1.jpg", JPEG.ljust(99))

    scanned(kind=Meanwhile)
    assert [(each["key"], each["reason"][:10]) for each in Result("out").errors()] == [("roll/1.jpg", "it changed")]
    assert scanned(kind=Meanwhile) == [JPEG.ljust(99)] and not list(Result("out").errors())


def test_on_a_store_a_first_run_reads_each_photo_once_and_the_next_scans_only_what_is_new(bucket, monkeypatch):
    for name, data in PHOTOS.items():
        write(f"{bucket}/in/{name}", data)
    opened, open_file = [], Location.open
    monkeypatch.setattr(Location, "open", lambda file: opened.append(file.name) or open_file(file))
    assert len(scanned(f"{bucket}/in")) == sum(name.endswith(".jpg") for name in opened) == 12
    write(f"{bucket}/in/a.zip", zip_of(PHOTOS | {"new.jpg": JPEG + b"new"}))
    assert scanned(f"{bucket}/in") == [JPEG + b"new"] and len(list(Result("out"))) == 25
