"""The files in a tar or a zip. A piece owns those whose headers start in it."""

import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any, BinaryIO, NamedTuple, TypeVar

from facereduce.cluster.core.errors import BadRecord, TransientError
from facereduce.cluster.formats.containers import Kind, sniff
from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text import lines
from facereduce.cluster.storage.location import printable
from facereduce.cluster.storage.remote import is_storage_failure

T = TypeVar("T")
IS_UTF8, _IS_ENCRYPTED = 0x800, 0x1  # a zip member's flags
CORRUPT = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, OSError)


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]  # raises `BadRecord` if it cannot be unpacked
    link: str | None = None  # if it is one, the member that it leads to, or nothing if that is not known


def members_of(piece: Piece, tally: Tally, read: Callable[[Member], Iterator[T]]) -> Iterator[T]:
    """What `read` makes of each. Damage that it meets is reported here."""
    return (_in_zip if sniff(piece.file) is Kind.ZIP else _in_tar)(piece, tally, read)


def _in_tar(piece: Piece, tally: Tally, read: Callable[[Member], Iterator[T]]) -> Iterator[T]:
    return tar_members(
        piece, tally, lambda archive, info: read(tar_member(archive, info)) if info.isfile() else iter(())
    )


def tar_member(archive: tarfile.TarFile, info: tarfile.TarInfo) -> Member:
    name = printable(info.name).removeprefix("./")
    target = posixpath.join(posixpath.dirname(name), info.linkname) if info.issym() else info.linkname
    link = posixpath.normpath(printable(target)) if info.issym() or info.islnk() else None
    return Member(name, info.size, partial(archive.extractfile, info), link)


def tar_members(
    piece: Piece, tally: Tally, read: Callable[[tarfile.TarFile, tarfile.TarInfo], Iterator[T]]
) -> Iterator[T]:
    """Folders and links too."""
    whole, offset = piece == Piece.whole(piece.file), 0
    with piece.file.open() as stream:
        is_gzip = lines.compression_of(piece.file.head()) == "gzip"
        try:
            with tarfile.open(fileobj=stream, mode="r:gz" if is_gzip else "r:*") as archive:
                while (member := archive.next()) and (whole or member.offset < piece.end):
                    offset = member.offset
                    archive.members.clear()  # type: ignore[attr-defined]
                    if offset >= piece.start:
                        yield from read(archive, member)
                if member is None:
                    # tarfile takes a corrupt header for the end of the archive.
                    archive.fileobj.seek(offset := archive.offset)
                    if archive.fileobj.read(512) != bytes(512):
                        raise EOFError("a header is corrupt or missing")
        except CORRUPT as error:
            raise_if_storage_failed(error, tally)
            if whole or piece.start <= min(offset, piece.file.size - 1) < piece.end:
                tally.report_damage(offset, str(error).splitlines()[0])


def _in_zip(piece: Piece, tally: Tally, read: Callable[[Member], Iterator[T]]) -> Iterator[T]:
    with piece.file.open() as stream:
        if not (archive := open_zip(stream, piece, tally)):
            return
        owned = (
            member
            for member in archive.infolist()
            if piece.start <= min(max(0, member.header_offset), piece.file.size - 1) < piece.end
        )
        for info in sorted(owned, key=lambda member: member.header_offset):
            if (member := zip_member(archive, info)).name.endswith("/") or member.link is not None:
                continue
            try:
                yield from read(member)
            except (*CORRUPT, ValueError) as error:  # unlike a tar's, the other members can still be found
                raise_if_storage_failed(error, tally)
                tally.reject_unread(member.name, f"it is damaged inside the zip: {error}")


def open_zip(stream: BinaryIO, piece: Piece, tally: Tally) -> zipfile.ZipFile | None:
    """None if it is damaged, which the first piece reports."""
    try:
        return zipfile.ZipFile(stream)
    except (*CORRUPT, NotImplementedError, ValueError) as error:
        raise_if_storage_failed(error, tally)
        if piece.start == 0:
            tally.report_damage(0, f"its list of files is missing or corrupt, as when a download is cut ({error})")
        return None


def zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Member:
    is_link = stat.S_ISLNK(info.external_attr >> 16)
    return Member(_zipped_name(info), info.file_size, partial(_unzip, archive, info), "" if is_link else None)


def _unzip(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.flag_bits & _IS_ENCRYPTED:
        raise BadRecord("it is encrypted: unpack the zip first")
    try:
        return archive.open(member)
    except NotImplementedError:
        method = zipfile.compressor_names.get(member.compress_type, member.compress_type)  # type: ignore[attr-defined]
        raise BadRecord(f"it is compressed with {method}, which Python cannot read: unpack the zip first") from None


def _zipped_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & IS_UTF8:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./")


def raise_if_storage_failed(error: Exception, tally: Tally) -> None:
    if any(map(is_storage_failure, [error, error.__cause__, error.__context__])):
        raise TransientError(f"{tally.source}: {error}") from error
