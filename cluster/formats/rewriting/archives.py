"""A tar or a zip, with its order, headers and compression."""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any, BinaryIO

import pyarrow as pa

from facereduce.cluster.formats.archives import (
    CORRUPT,
    IS_UTF8,
    Member,
    open_zip,
    raise_if_storage_failed,
    tar_member,
    tar_members,
    zip_member,
)
from facereduce.cluster.formats.containers import Kind, sniff
from facereduce.cluster.formats.format import InputFile, Piece
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text.lines import compression_of

# For each file and link: True to keep it, False to leave it out, or its new content.
EditMember = Callable[[Member], bool | bytes]
MOST_HELD = 16 << 20  # of a member in memory


def rewrite_archive(file: InputFile, target: BinaryIO, edit: EditMember, tally: Tally) -> None:
    """Damage is reported, and what is whole is written."""
    (_rewrite_zip if sniff(file) is Kind.ZIP else _rewrite_tar)(file, target, edit, tally)


def _rewrite_tar(file: InputFile, target: BinaryIO, edit: EditMember, tally: Tally) -> None:
    left_out: dict[str, tarfile.TarInfo] = {}

    def write(source: tarfile.TarFile, info: tarfile.TarInfo) -> Iterator[int]:
        """Gives how many bytes. The content is read whole first, so that a cut leaves no header without it."""
        if info.islnk() and (original := left_out.get(info.linkname)):  # it now has to hold the content itself
            info.type, info.linkname, info.size, info.offset_data = (
                tarfile.REGTYPE,
                "",
                original.size,
                original.offset_data,
            )
        with tempfile.SpooledTemporaryFile(MOST_HELD) as content:
            if info.isfile() and (stored := source.extractfile(info)):
                shutil.copyfileobj(stored, content)
            member = tar_member(source, info)._replace(open=partial(_from_its_start, content))
            if (edited := info.isdir() or edit(member)) is False:
                left_out[info.name] = info
                return
            data: Any = content if edited is True else io.BytesIO(edited)
            stream.write(header := _tar_header(info, size := data.seek(0, io.SEEK_END)))
            data.seek(0)
            shutil.copyfileobj(data, stream)
        stream.write(padding := bytes(-size % tarfile.BLOCKSIZE))
        yield len(header) + size + len(padding)

    with _compressing(target, compression_of(file.head())) as stream:
        written, end = sum(tar_members(Piece.whole(file), tally, write)), 2 * tarfile.BLOCKSIZE
        stream.write(bytes(end + -(written + end) % tarfile.RECORDSIZE))


class _Borrowed(io.RawIOBase):
    """A stream that whoever uses it may close."""

    def __init__(self, stream: Any) -> None:
        self.read, self.write = stream.read, stream.write  # type: ignore[method-assign]


def _from_its_start(content: Any) -> _Borrowed:
    content.seek(0)
    return _Borrowed(content)


def _tar_header(info: tarfile.TarInfo, size: int) -> bytes:
    """PAX holds whatever the other kinds of header can."""
    info.size = size
    info.pax_headers = {
        k: v for k, v in info.pax_headers.items() if k not in ("size", "linkpath") and not k.startswith("GNU.sparse")
    }
    if info.issparse():
        info.type = tarfile.REGTYPE
    return info.tobuf(tarfile.PAX_FORMAT)


def _compressing(target: BinaryIO, compression: str | None) -> AbstractContextManager[Any]:
    """With no time or name in it, so that the same members give the same bytes."""
    if compression == "zstd":
        return pa.CompressedOutputStream(pa.PythonFile(_Borrowed(target), "w"), compression)
    if compression == "gzip":
        return gzip.GzipFile("", "wb", 6, target, mtime=0)
    return {"bz2": bz2.BZ2File, "xz": lzma.LZMAFile}[compression](target, "wb") if compression else nullcontext(target)


def _rewrite_zip(file: InputFile, target: BinaryIO, edit: EditMember, tally: Tally) -> None:
    """A member that stays is copied as it is stored, which is quick, and also suits one that is encrypted."""
    with file.open() as stream, zipfile.ZipFile(target, "w") as written:
        if not (source := open_zip(stream, Piece.whole(file), tally)):
            return
        written.comment, infos = source.comment, source.infolist()
        starts = sorted({source.start_dir, *(info.header_offset for info in infos)})
        ends = dict(pairwise(starts))
        for info in infos:
            try:
                edited = info.is_dir() or edit(zip_member(source, info))
            except (*CORRUPT, ValueError) as error:
                raise_if_storage_failed(error, tally)
                tally.report_damage(info.header_offset, f"{info.filename}: {error}")
                continue
            if edited is True:
                _append(written, _AsStored.of(info), stream, ends[info.header_offset])
            elif edited is not False:
                _append(written, *_zipped_alone(info, edited))


class _AsStored(zipfile.ZipInfo):
    """Python would write any name as UTF-8, whatever the member's own header says."""

    utf8_flag: int

    @classmethod
    def of(cls, info: zipfile.ZipInfo) -> "_AsStored":
        (same := cls()).utf8_flag = info.flag_bits & IS_UTF8
        for name in zipfile.ZipInfo.__slots__:
            setattr(same, name, getattr(info, name, None))
        return same

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        return self.orig_filename.encode("utf-8" if self.utf8_flag else "cp437"), self.flag_bits | self.utf8_flag


def _zipped_alone(info: zipfile.ZipInfo, data: bytes) -> tuple[zipfile.ZipInfo, BinaryIO, int]:
    """With the place at which it ends."""
    changed = _AsStored.of(info)
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as alone:
        alone.writestr(changed, data)
        return changed, stream, alone.start_dir


def _append(archive: zipfile.ZipFile, info: zipfile.ZipInfo, source: BinaryIO, end: int) -> None:
    assert archive.fp
    left, info.header_offset = end - source.seek(info.header_offset), archive.start_dir
    while left > 0 and (chunk := source.read(min(left, MOST_HELD))):
        left -= archive.fp.write(chunk)
    archive.filelist.append(info)
    archive.start_dir = archive.fp.tell()
