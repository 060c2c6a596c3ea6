"""The files in a tar or a zip. A piece owns those whose headers start in it."""

import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple, TypeVar

from facereduce.cluster.core.errors import BadRecord, TransientError
from facereduce.cluster.formats.containers import Kind, sniff
from facereduce.cluster.formats.format import Piece
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text import lines
from facereduce.cluster.storage.location import printable
from facereduce.cluster.storage.remote import is_storage_failure

T = TypeVar("T")
_IS_UTF8, _IS_ENCRYPTED = 0x800, 0x1  # a zip member's flags
_CORRUPT = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, OSError)


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]  # raises `BadRecord` if it cannot be unpacked


def members_of(piece: Piece, tally: Tally, read: Callable[[Member], Iterator[T]]) -> Iterator[T]:
    """What `read` makes of each. Damage that it meets is reported here."""
    return (_in_zip if sniff(piece.file) is Kind.ZIP else _in_tar)(piece, tally, read)


def _in_tar(piece: Piece, tally: Tally, read: Callable[[Member], Iterator[T]]) -> Iterator[T]:
    whole, offset = piece == Piece.whole(piece.file), 0
    with piece.file.open() as stream:
        is_gzip = lines.compression_of(piece.file.head()) == "gzip"
        try:
            with tarfile.open(fileobj=stream, mode="r:gz" if is_gzip else "r:*") as archive:
                while (member := archive.next()) and (whole or member.offset < piece.end):
                    offset = member.offset
                    archive.members.clear()  # type: ignore[attr-defined]
                    if member.isfile() and offset >= piece.start:
                        name = printable(member.name).removeprefix("./")
                        yield from read(Member(name, member.size, partial(archive.extractfile, member)))
                if member is None:
                    # tarfile takes a corrupt header for the end of the archive.
                    archive.fileobj.seek(offset := archive.offset)
                    if archive.fileobj.read(512) != bytes(512):
                        raise EOFError("a header is corrupt or missing")
        except _CORRUPT as error:
            _raise_if_storage_failed(error, tally)
            if whole or piece.start <= min(offset, piece.file.size - 1) < piece.end:
                tally.report_damage(offset, str(error).splitlines()[0])


def _in_zip(piece: Piece, tally: Tally, read: Callable[[Member], Iterator[T]]) -> Iterator[T]:
    with piece.file.open() as stream:
        try:
            archive = zipfile.ZipFile(stream)
        except (*_CORRUPT, NotImplementedError, ValueError) as error:
            _raise_if_storage_failed(error, tally)
            if piece.start == 0:
                tally.report_damage(0, f"its list of files is missing or corrupt, as when a download is cut ({error})")
            return
        owned = (
            member
            for member in archive.infolist()
            if piece.start <= min(max(0, member.header_offset), piece.file.size - 1) < piece.end
        )
        for member in sorted(owned, key=lambda member: member.header_offset):
            name = _zipped_name(member)
            if name.endswith("/") or stat.S_ISLNK(member.external_attr >> 16):
                continue
            try:
                yield from read(Member(name, member.file_size, partial(_unzip, archive, member)))
            except (*_CORRUPT, ValueError) as error:  # unlike a tar's, the other members can still be found
                _raise_if_storage_failed(error, tally)
                tally.reject_unread(name, f"it is damaged inside the zip: {error}")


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
    if not member.flag_bits & _IS_UTF8:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./")


def _raise_if_storage_failed(error: Exception, tally: Tally) -> None:
    if any(map(is_storage_failure, [error, error.__cause__, error.__context__])):
        raise TransientError(f"{tally.source}: {error}") from error
