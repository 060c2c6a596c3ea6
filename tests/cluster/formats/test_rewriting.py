"""Each container written again, with seeded contents and edits, as read by its own library."""

import base64
import datetime
import decimal
import io
import random
import subprocess
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from photo_files import JPEG, tar_of, zip_of
from support import SAMPLES, write

from facereduce import FacereduceError
from facereduce.cluster.formats.hadoop import writables
from facereduce.cluster.formats.hadoop.codecs import CODECS
from facereduce.cluster.formats.hadoop.sequencefile import Reader, Writer
from facereduce.cluster.formats.rewriting import tables
from facereduce.toolkit import InputFile, Location, Tally, rewrite_archive, rewrite_shard, rewrite_table

SEEDS = pytest.mark.parametrize("seed", range(25))


class Unseekable(io.RawIOBase):
    def __init__(self):
        self.data = bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.data += data
        return len(data)

    def tell(self):
        return len(self.data)


@pytest.fixture
def rewritten(tmp_path):
    def rewritten(rewrite, name, data, edit, damage=0):
        location, target, tally = Location.parse(write(tmp_path / name, data)), Unseekable(), Tally()
        rewrite(InputFile.alone(location, location.stat()), target, edit, tally)
        assert len(tally.damage) == damage
        return bytes(target.data)

    return rewritten


def some_members(draw):
    """By name: the content, and True to keep it, False to drop it, or its new content."""
    names = (draw.choice(["", "Zoë/", "deep/" * 40]) + f"{number}.bin" for number in range(draw.randrange(1, 15)))
    sizes = 0, 1, 511, 512, 513, 70_000
    return {name: (draw.randbytes(draw.choice(sizes)), some_edit(draw)) for name in names}


def some_edit(draw):
    return draw.choice([True, True, False, JPEG + draw.randbytes(draw.randrange(2000))])


def after(members):
    return [(name, data if edit is True else edit) for name, (data, edit) in members.items() if edit is not False]


@SEEDS
def test_a_tar(rewritten, seed):
    members, compression = some_members(draw := random.Random(seed)), draw.choice(["", "gz", "bz2", "xz"])
    form = draw.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=f"w:{compression}", format=form) as archive:
        (folder := tarfile.TarInfo("Zoë")).type = tarfile.DIRTYPE
        (link := tarfile.TarInfo("link")).type, link.linkname = tarfile.SYMTYPE, "0.bin"
        archive.addfile(folder), archive.addfile(link)
        for name, (data, _) in members.items():
            (info := tarfile.TarInfo(name)).size, info.mtime = len(data), draw.choice([1e9, 1e9 + 0.5])
            info.mode, info.uid, info.uname = draw.choice([0o444, 0o755]), draw.choice([7, 1 << 30]), "ann"
            info.pax_headers = {"SCHILY.xattr.user.note": "kept"}
            archive.addfile(info, io.BytesIO(data))

    def read(data):
        with tarfile.open(fileobj=io.BytesIO(data), mode=f"r:{compression}") as archive:
            headers = {
                i.name: (
                    i.type,
                    i.mode,
                    i.mtime,
                    i.uid,
                    i.uname,
                    i.linkname,
                    i.pax_headers.get("SCHILY.xattr.user.note"),
                )
                for i in archive
            }
            return headers, [(info.name, archive.extractfile(info).read()) for info in archive if info.isfile()]

    def edit(member):
        assert member.link == "0.bin" or member.open().read() == members[member.name][0]
        return member.link is not None or members[member.name][1]

    headers, contents = read(new := rewritten(rewrite_archive, "a.tar", stream.getvalue(), edit))
    assert (
        contents == after(members)
        and headers.items() <= read(stream.getvalue())[0].items()
        and {"link", "Zoë"} <= {*headers}
    )
    assert new == rewritten(rewrite_archive, "a.tar", stream.getvalue(), edit)


@SEEDS
def test_a_zip(rewritten, seed):
    members = some_members(draw := random.Random(seed))
    with (
        zipfile.ZipFile(stream := Unseekable(), "w")
        if seed % 2
        else zipfile.ZipFile(stream := io.BytesIO(), "w") as archive
    ):
        archive.comment = b"of the zip"
        archive.mkdir("Zoë")
        for name, (data, _) in members.items():
            info = zipfile.ZipInfo(name, (1999, 1, 2, 3, 4, 6))
            info.comment, info.external_attr, info.extra = b"of a member", 0o100640 << 16, b"\xfe\xca\x01\x00!"
            archive.writestr(info, data, draw.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA]))
    stored = bytes(stream.data) if seed % 2 else stream.getvalue()

    def read(data):
        archive = zipfile.ZipFile(io.BytesIO(data))
        infos = archive.infolist()
        headers = {i.filename: (i.date_time, i.compress_type, i.comment, i.external_attr, i.extra) for i in infos}
        return headers | {"": archive.comment}, [(i.filename, archive.read(i)) for i in infos if not i.is_dir()]

    headers, contents = read(rewritten(rewrite_archive, "a.zip", stored, lambda member: members[member.name][1]))
    assert contents == after(members) and headers.items() <= read(stored)[0].items() and "Zoë/" in headers
    assert rewritten(rewrite_archive, "a.zip", stored, lambda _: True) == stored


def test_a_zips_names_keep_their_bytes_and_a_tar_from_python_keeps_all_of_its_own(rewritten, tmp_path):
    from_a_mac = (
        zip_of({"Zo??.jpg": JPEG, "caf?.jpg": JPEG}).replace(b"Zo??", "Zoë".encode()).replace(b"caf?", b"caf\x82")
    )
    new = rewritten(rewrite_archive, "a.zip", from_a_mac, lambda member: member.name == "Zoë.jpg" or b"new")
    assert (
        new.count("Zoë".encode()) == new.count(b"caf\x82") == 2
        and zipfile.ZipFile(io.BytesIO(new)).read("café.jpg") == b"new"
    )
    assert (
        rewritten(rewrite_archive, "a.tar", stored := tar_of({"a.jpg": JPEG, "a.txt": b""}), lambda _: True) == stored
    )


def test_of_a_cut_tar_the_whole_members_are_written(rewritten, tmp_path):
    cut = tar_of({"a.jpg": JPEG, "b.jpg": bytes(5000)})[:3000]
    new = rewritten(rewrite_archive, "a.tar", cut, lambda _: True, damage=1)
    assert subprocess.check_output(["tar", "t"], input=new) == b"a.jpg\n"


@SEEDS
def test_a_sequence_file(rewritten, seed):
    draw = random.Random(seed)
    own_class = writables.by_java_class("org.example.Own")
    key_class, key_for = draw.choice(
        [
            (writables.TEXT, lambda n: b"\xff%d" % (n // 2)),
            (writables.by_arrow_type(pa.int64()), int),
            (own_class, lambda n: bytes([0, n])),
        ]
    )
    value_class, wrap = draw.choice(
        [(writables.BYTES, bytes), (writables.TEXT, bytes), (writables.TEXT, base64.b64encode)]
    )
    layout = key_class, value_class, draw.choice([None, *CODECS.values()]), draw.random() < 0.5, {"made by": "Zoë"}
    records = [
        (key_for(n), JPEG + bytes([n]) + draw.randbytes(draw.choice([0, 90_000])), some_edit(draw)) for n in range(20)
    ]
    writer = Writer(stream := io.BytesIO(), *layout)
    for key, photo, _ in records:
        writer.append(key, wrap(photo))
    writer.flush()
    edits = {photo: edit for _, photo, edit in records}

    new = rewritten(
        rewrite_shard,
        "a.seq",
        stream.getvalue(),
        lambda _, photo: photo if edits[photo] is True else edits[photo] or None,
    )
    reader, stored = Reader(io.BytesIO(new), len(new)), stream.getvalue()
    assert reader.header == Reader(io.BytesIO(stored), len(stored)).header
    due = [(key, wrap(photo if edit is True else edit)) for key, photo, edit in records if edit]
    assert list(reader.records(0, len(new), pytest.fail)) == due
    assert rewritten(rewrite_shard, "a.seq", stored, lambda _, photo: photo) == stored


@SEEDS
def test_parquet(rewritten, monkeypatch, seed):
    draw, count = random.Random(seed), seed * 13 % 300
    monkeypatch.setattr(tables, "MOST_GROUP_BYTES", draw.choice([1000, 1 << 26]))
    photos = [JPEG + b"%d" % row for row in range(count)]
    struct = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    columns = {
        "image": pa.array([{"bytes": each, "path": None} for each in photos], struct)
        if seed % 2
        else pa.array(photos, pa.large_binary()),
        "label": pa.array([draw.choice(["a", "b", None]) for _ in photos], pa.string()).dictionary_encode(),
        "boxes": pa.array([[[0.5] * 4] * draw.randrange(3) for _ in photos], pa.list_(pa.list_(pa.float32(), 4))),
        "when": pa.array([datetime.datetime(2020, 1, 1)] * count, pa.timestamp("ms", "Europe/Oslo")),
        "price": pa.array([decimal.Decimal("1.10")] * count, pa.decimal128(5, 2)),
        "tags": pa.array([{"a": b"b"}] * count, pa.map_(pa.string(), pa.binary())),
        "row": pa.array(range(count), pa.uint16()),
    }
    schema = pa.schema(
        [pa.field(name, each.type, name != "row", {"of": name}) for name, each in columns.items()],
        {"huggingface": "{}"},
    )
    options = {"compression": draw.choice(["none", "snappy", "zstd", "lz4"]), "use_compliant_nested_type": seed % 3 > 0}
    with pq.ParquetWriter(stream := io.BytesIO(), schema, **options) as writer:
        writer.write_table(pa.table(columns, schema), draw.choice([7, 100, 1000]))
        writer.add_key_value_metadata({"made by": "Zoë"})
    stays = [draw.random() < draw.choice([0.1, 1]) for _ in photos]

    def edit(rows, cells):
        assert [data for [(_, _, data)] in cells] == [photos[row] for row in rows["row"].to_pylist()]
        return rows.filter([stays[row] for row in rows["row"].to_pylist()])

    old, new = (
        pq.ParquetFile(io.BytesIO(each))
        for each in (stream.getvalue(), rewritten(rewrite_table, "a.parquet", stream.getvalue(), edit))
    )
    assert new.read().to_pylist() == old.read().filter(pa.array(stays, pa.bool_())).to_pylist()
    assert new.schema_arrow.equals(old.schema_arrow, check_metadata=True) and new.schema.equals(old.schema)
    assert new.metadata.metadata[b"made by"] == "Zoë".encode()
    if any(stays):
        assert len({each.metadata.row_group(0).column(1).compression for each in (old, new)}) == 1


def test_pictures_that_cannot_be_looked_at_are_not_passed_on(rewritten):
    pq.write_table(
        pa.table({"image": [JPEG], "more": [[{"bytes": (SAMPLES / "grace-hopper.jpg").read_bytes()}]]}),
        stream := io.BytesIO(),
    )
    with pytest.raises(FacereduceError, match="pictures in its column more"):
        rewritten(rewrite_table, "a.parquet", stream.getvalue(), lambda rows, _: rows)
