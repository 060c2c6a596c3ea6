"""Containers and camera files made to order, and a job that shows which photos it was given."""

import io
import struct
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce import Photos
from facereduce.cluster.formats.hadoop import sequencefile, writables
from facereduce.toolkit import ScanJob

JPEG = b"\xff\xd8\xff and so on"


class Sizes(ScanJob):
    """`seen` has each content that it scans."""

    input_format = Photos()
    scan_columns = ("size",)

    def __init__(self):
        self.seen, self.setups = [], []

    def fingerprint_fields(self):
        return {}

    def setup(self):
        self.setups.append(1)

    def scan_batch(self, batch):
        self.seen += batch["value"].to_pylist()
        return pa.table({"digest": batch["key"], "size": pc.binary_length(batch["value"])})

    def map_batch(self, batch):
        return pa.table({"id": batch["key"], "source": batch["source"], "size": batch["size"]})


def pairs(members):
    return members.items() if isinstance(members, dict) else members


def tar_of(members, mode="w"):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as archive:
        for name, data in pairs(members):
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, data in pairs(members):
            archive.writestr(name, data)
    return stream.getvalue()


def shard_of(members, value=writables.BYTES):
    writer = sequencefile.Writer(stream := io.BytesIO(), writables.TEXT, value)
    for name, data in pairs(members):
        writer.append(name.encode(), data)
    return stream.getvalue()


def dng(image, orientation=1):
    """As cameras write it: a thumbnail first, and the sensor's mosaic in a sub-image."""
    linear = (np.asarray(image) / 255) ** 2.2 * 65535
    mosaic = linear[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = linear[::2, ::2, 0], linear[1::2, 1::2, 2]
    thumbnail, mosaic = image.resize((32, 32)).tobytes(), mosaic.astype("<u2").tobytes()

    def directory(tags):
        entries = (
            struct.pack("<HHI4s", tag, 1, 4, value)
            if isinstance(value, bytes)
            else struct.pack("<HHII", tag, 4, 1, value)
            for tag, value in sorted(tags.items())
        )
        pattern = struct.pack("<HHII", 33421, 4, 1, 0), struct.pack("<HHIHH", 33421, 3, 2, 2, 2)
        return (struct.pack("<H", len(tags)) + b"".join(entries).replace(*pattern) + bytes(4)).ljust(500, b"\0")

    first = {254: 1, 256: 32, 257: 32, 258: 8, 259: 1, 262: 2, 273: 1008, 274: orientation, 277: 3, 279: len(thumbnail)}
    sensor = {254: 0, 256: image.width, 257: image.height, 258: 16, 259: 1, 262: 32803, 277: 1, 279: len(mosaic)}
    sensor |= {273: 1008 + len(thumbnail), 33421: 0, 33422: b"\0\1\1\2"}
    return (
        b"II*\0\x08\0\0\0" + directory(first | {330: 508, 50706: b"\1\4\0\0"}) + directory(sensor) + thumbnail + mosaic
    )
