"""One id for each photo, and one photo for each id, wherever the archive lies."""

import io
import os
import random
import shutil

import pytest
from photo_files import JPEG, Sizes, shard_of, tar_of, zip_of
from PIL import Image
from support import HERE, SAMPLES, cat, facereduce, write

from facereduce import FacereduceError, Job, Photos, Result, run
from facereduce.cluster.formats.ids import Claimant, distinct_ids
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.results.fetch import Original
from facereduce.jobs.results.thumbnails import Picture, cut_pictures
from facereduce.toolkit import photo_digest


def sizes(result):
    rows = list(result.rows())
    assert len({row["id"] for row in rows}) == len(rows)
    return {row["id"]: row["size"] - len(JPEG) for row in rows}


def photo(size):
    return JPEG + bytes(size)


class Lengths(Job):
    input_format = Photos()

    def map(self, id, data):
        yield id, len(data) - len(JPEG)

    def reduce(self, id, lengths):
        yield id, sum(lengths)


@pytest.mark.parametrize("split_size", [None, 600])
def test_ids_that_clash_get_enough_of_their_path_and_the_others_stay(tmp_path, split_size):
    write(tmp_path / "card1/DCIM/1.jpg", photo(1))
    write(tmp_path / "card1/DCIM/2.jpg", photo(2))
    write(tmp_path / "card2/DCIM/1.jpg", photo(3))
    write(tmp_path / "web/a.tar", tar_of([("k.jpg", photo(4)), ("twice.jpg", photo(5)), ("twice.jpg", photo(6))]))
    write(tmp_path / "web/b.zip", zip_of({"k.jpg": photo(7), "only.jpg": photo(8)}))
    expected = {"card1/DCIM/1.jpg": 1, "DCIM/2.jpg": 2, "card2/DCIM/1.jpg": 3, "a.tar/k.jpg": 4, "twice.jpg": 5}
    expected |= {"twice#2.jpg": 6, "b.zip/k.jpg": 7, "only.jpg": 8}
    inputs, options = [tmp_path / name for name in ("card1", "card2", "web")], HERE | {"split_size": split_size}
    assert sizes(run(Sizes(), inputs[::-1], tmp_path / "sizes", **options)) == expected
    assert dict(run(Lengths(), inputs, tmp_path / "lengths", **options)) == expected
    shards = run(Pack(), inputs, tmp_path / "shards", **options)
    assert sizes(run(Sizes(), shards, tmp_path / "from shards", **options)) == expected


def test_a_second_card_renames_the_first_ones_row_without_mapping_it_again(tmp_path):
    first, second = (write(tmp_path / f"card{size}/a.jpg", photo(size)).parent for size in (1, 2))
    write(first / "b.jpg", photo(3))
    run(Sizes(), first, tmp_path / "out", **HERE)
    result = run(job := Sizes(), [first, second], tmp_path / "out", **HERE)
    assert sizes(result) == {"card1/a.jpg": 1, "b.jpg": 3, "card2/a.jpg": 2} and len(job.seen) == 1
    assert sizes(run(job := Sizes(), first, tmp_path / "out", **HERE)) == {"a.jpg": 1, "b.jpg": 3} and not job.setups


def test_shards_from_two_packs_are_told_apart_by_their_folders(tmp_path):
    packs = [run(Pack(), write(tmp_path / f"{n}/a.jpg", photo(n)), tmp_path / f"shards{n}", **HERE) for n in (1, 2)]
    assert sizes(run(Sizes(), packs, tmp_path / "out", **HERE)) == {"shards1/a.jpg": 1, "shards2/a.jpg": 2}


@pytest.mark.parametrize("seed", range(30))
def test_a_new_id_never_takes_another_photos(seed):
    chance = random.Random(seed)

    def path(longest):
        return "/".join(chance.choices("ab", k=chance.randint(1, longest)))

    claimants = [Claimant(path(3) + chance.choice(["", "#2"]), f"/{path(2)}.tar") for _ in range(25)]
    claimants += [Claimant("a.tar/a", "/c.tar"), Claimant("a", "/a.tar"), Claimant("a", "/b.tar")]
    keys = [claimant.key for claimant in claimants]
    ids = distinct_ids(claimants, lambda texts: [text in keys for text in texts])
    assert len(set(ids)) == len(ids) and all(
        id == key for id, key in zip(ids, keys, strict=True) if keys.count(key) == 1
    )


def test_the_picture_of_a_renamed_photo_is_its_own(tmp_path):
    def square(grey):
        Image.new("L", (20, 20), grey).save(stream := io.BytesIO(), "PNG")
        return stream.getvalue()

    write(tmp_path / "in/a.seq", shard_of([("x.png", square(10)), ("x.png", square(60)), ("sub/x.png", square(110))]))
    write(tmp_path / "in/b.zip", zip_of({"x.png": square(160)}))
    write(tmp_path / "in/x.png", square(210))
    rows = list(run(Sizes(), tmp_path / "in", tmp_path / "out", **HERE).rows())
    digests = [photo_digest(square(grey)) for grey in (10, 60, 110, 160, 210)]
    jpegs = cut_pictures(
        [(Original(row["source"], row["id"], each), Picture(20)) for row, each in zip(rows, digests, strict=True)]
    )
    assert [Image.open(io.BytesIO(jpegs[number])).getpixel((0, 0))[0] for number in range(5)] == [10, 60, 110, 160, 210]


def test_a_file_with_two_paths_is_one_photo_under_its_real_one(tmp_path):
    real = write(tmp_path / "in/z/real.jpg", photo(1))
    outside = write(tmp_path / "outside.jpg", photo(2))
    for link, target in {"a.jpg": real, "album": real.parent, "b.jpg": outside, "c.jpg": outside}.items():
        (tmp_path / "in" / link).symlink_to(target)
    (tmp_path / "door").symlink_to("in")
    result = run(Sizes(), [tmp_path / "door", tmp_path / "in", real], tmp_path / "out", **HERE)
    assert sorted((row["id"], row["source"]) for row in result.rows()) == [
        ("b.jpg", str(outside)),
        ("z/real.jpg", str(real)),
    ]


@pytest.fixture
def archive(tmp_path):
    for number in range(12):
        write(tmp_path / f"old/photos/{number % 3}/{number}.jpg", photo(number))
    write(tmp_path / "old/photos/a.tar", tar_of({f"{number}.jpg": photo(9000) for number in range(9)}))
    write(tmp_path / "old/photos/clip.mov", "video")
    write(tmp_path / "old/photos/table.parquet", "unusable")
    return tmp_path / "old/photos"


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree], ids=["moved", "mounted twice"])
def test_a_moved_archive_is_not_done_again_and_all_paths_follow_it(archive, tmp_path, move):
    before = run(Sizes(), archive, tmp_path / "out", **HERE, split_size=40_000)
    rows, counters = list(before.rows()), before.counters
    shards = run(Pack(), archive / "0", tmp_path / "shards", **HERE).parts()
    move(archive, moved := tmp_path / "new disk")
    result = run(job := Sizes(), moved, tmp_path / "out", **HERE)
    assert not job.setups and result.counters == counters
    assert list(result.rows()) == [row | {"source": row["source"].replace(str(archive), str(moved))} for row in rows]
    assert [each["source"] for each in (*result.errors(), *result.skipped())] == [
        str(moved / name) for name in ("table.parquet", "clip.mov")
    ]
    for _ in range(2):
        assert run(Pack(), moved / "0", tmp_path / "shards", **HERE).parts() == shards


def test_an_archive_that_moved_and_changed_does_only_the_difference(archive, tmp_path):
    run(Sizes(), archive, tmp_path / "out", **HERE, split_size=70_000)
    moved = archive.rename(tmp_path / "new")
    write(moved / "1/1.jpg", photo(99))
    write(moved / "1/new.jpg", photo(98))
    result = run(job := Sizes(), moved, tmp_path / "out", **HERE, split_size=70_000)
    assert sorted(job.seen) == [photo(98), photo(99)]
    assert list(result.rows()) == list(run(Sizes(), moved, tmp_path / "fresh", **HERE).rows())


def test_another_folder_with_the_same_names_sizes_and_times_is_no_move(tmp_path):
    for name, data in ("a", b"1"), ("b", b"2"):
        os.utime(write(tmp_path / name / "x.jpg", JPEG + data), (1, 1))
    run(Pack(), tmp_path / "a", tmp_path / "out", **HERE)
    assert dict(run(Pack(), tmp_path / "b", tmp_path / "out", **HERE)) == {"x.jpg": JPEG + b"2"}
    with pytest.raises(FacereduceError, match="would be dropped"):
        run(Pack(), write(tmp_path / "c/x.jpg", JPEG).parent, tmp_path / "out", **HERE)


def test_a_run_that_is_killed_while_it_follows_a_move_loses_no_work(archive, tmp_path):
    class Dies(Sizes):
        def map_batch(self, batch):
            if self.last in batch["key"].to_pylist():
                raise KeyboardInterrupt
            return super().map_batch(batch)

    def attempt(folder, last=None):
        (job := Dies()).last = last
        run(job, folder, tmp_path / "out", **HERE, split_size=40_000)
        return job.seen

    attempt(archive)
    with pytest.raises(KeyboardInterrupt):
        attempt(moved := archive.rename(tmp_path / "new"), last="1/7.jpg")
    assert attempt(moved) == [] and len(sizes(Result(tmp_path / "out"))) == 21


def test_the_first_releases_output_follows_a_move_and_loses_its_clashes(first_release, tmp_path):
    for card, name in ("a", "grace-hopper.jpg"), ("b", "eileen-collins.jpg"):
        write(tmp_path / "old" / card / "1.jpg", (SAMPLES / name).read_bytes())
    facereduce("faces", "old/a", "old/b", "-o", "out", "--local", cwd=tmp_path, env={"PYTHONPATH": str(first_release)})
    (tmp_path / "old").rename(tmp_path / "new")
    facereduce("faces", "new/a", "new/b", "-o", "out", "--local", cwd=tmp_path)
    assert [(row["image_id"], row["source"]) for row in cat(tmp_path / "out")] == [
        (f"{card}/1.jpg", f"{tmp_path}/new/{card}/1.jpg") for card in "ab"
    ]
    facereduce("report", "out", "-o", "report.html", cwd=tmp_path)
    assert (tmp_path / "report.html").read_text().count('<img src="data') == 2
