import gzip
import os
import random
import re

import pytest
from photo_files import JPEG, tar_of
from support import HERE, write

from facereduce import FacereduceError, Job, Records, run
from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.text import lines
from facereduce.cluster.inputs.listing import list_inputs
from facereduce.jobs.export.pack import Pack


def test_photos_are_told_from_what_lies_beside_them(tmp_path):
    photos = ["_DSC0001.JPG", "_2019 trip/a [1].jpeg", "no suffix", "wrong.txt", 'quo"te\n.png']
    clutter = [".DS_Store", "._a.jpg", "@eaDir/thumb.jpg", "__MACOSX/a.jpg", "clip.THM"]
    for name in photos + clutter:
        write(tmp_path / "in" / name, JPEG)
    for name in "a.xmp", "a.jpg.json", "Thumbs.db", "_SUCCESS":
        write(tmp_path / "in" / name, "text")
    write(tmp_path / "in/raw.NEF", b"II*\0")
    write(tmp_path / "in" / os.fsdecode(b"caf\xe9.jpg"), JPEG)
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    result = run(Pack(), tmp_path / "in", tmp_path / "out", **HERE)
    assert dict(result) == dict.fromkeys([*photos, "caf\\xe9.jpg"], JPEG) | {"raw.NEF": b"II*\0"}
    assert [each["key"] for each in result.skipped()] == ["Thumbs.db", "a.jpg.json"]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_tar_shards_split_and_report_a_cut(tmp_path, mode):
    photos = {f"roll/{number}.jpg": JPEG + os.urandom(2000) for number in range(40)}
    data = tar_of(photos | {"roll/0.json": b"{}"}, mode)
    name = "shard.tar.gz" if mode == "w:gz" else "shard"
    assert list(run(Pack(), write(tmp_path / name, data), tmp_path / "out", **HERE, split_size=9000)) == list(
        photos.items()
    )
    with pytest.raises(FacereduceError, match="damaged at byte"):
        run(Pack(), write(tmp_path / name, data[: len(data) // 2]), tmp_path / "out", **HERE, split_size=9000)


def test_shards_that_are_added_or_removed_by_hand_count(tmp_path):
    for name in "ab":
        run(Pack(), write(tmp_path / f"{name}.jpg", JPEG), tmp_path / name, **HERE)
    (own,), (other,) = (tmp_path.glob(f"{name}/part-*") for name in "ab")
    other.rename(tmp_path / "a/extra.seq")
    assert [key for key, _ in run(Pack(), tmp_path / "a", tmp_path / "out", **HERE)] == ["b.jpg", "a.jpg"]
    own.unlink()
    assert [key for key, _ in run(Pack(), tmp_path / "a", tmp_path / "out", **HERE)] == ["b.jpg"]


def test_globs_and_repeats(tmp_path):
    for name in "a.txt", "b.md", "deep/er/c.txt", "_skip.txt":
        write(tmp_path / name, "x")

    def names(*sources):
        return [file.name for file in list_inputs([f"{tmp_path}/{source}" for source in sources], Records())]

    assert (
        names("*.txt") == ["a.txt"]
        and names("**/*.txt") == ["a.txt", "deep/er/c.txt"]
        and names("d*") == ["deep/er/c.txt"]
    )
    assert names("b.md", "") == ["b.md", "a.txt", "deep/er/c.txt"]
    for source, message in ("*.png", "no file matches"), ("absent", "does not exist"):
        with pytest.raises(FacereduceError, match=message):
            names(source)


@pytest.mark.parametrize("seed", range(20))
def test_any_tiling_and_block_size_gives_each_line_once(tmp_path, seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(["a", "é", "😀", "\n", "\r", "\r\n", "\u2028"], k=80))
    (file,) = list_inputs(write(tmp_path / "in", "\ufeff" * (seed % 2) + text), Records())
    edges = [0, *sorted(chance.sample(range(1, file.size), 12 if seed % 4 else 60)), file.size]
    blocks = [
        b
        for span in zip(edges, edges[1:], strict=False)
        for b in lines.blocks(Piece(file, *span), "utf-8", size=chance.randrange(1, 40))
    ]
    expected = re.split("\r\n|\r|\n", text)
    assert [line for block in blocks for line in block.text().to_pylist()] == (
        expected if expected[-1] else expected[:-1]
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused_by_name_or_read_on_request(tmp_path, encoding):
    source = write(tmp_path / "old.txt.gz", gzip.compress("Zoë\nand more\n".encode(encoding)))
    with pytest.raises(FacereduceError, match="old.txt.gz is not UTF-8.*--encoding"):
        run(Job(), source, tmp_path / "out", **HERE)
    (job := Job()).input_format = Records(encoding)
    assert [line for _, line in run(job, source, tmp_path / "out", **HERE)] == ["Zoë", "and more"]


def test_a_cut_gzip_file_is_an_error(tmp_path):
    with pytest.raises(FacereduceError, match="a.gz is damaged"):
        run(
            Job(),
            write(tmp_path / "a.gz", gzip.compress(os.urandom(9000).hex().encode())[:4000]),
            tmp_path / "out",
            **HERE,
        )
