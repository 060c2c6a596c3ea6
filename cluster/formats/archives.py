"""The files in a tar or a zip. A piece owns those whose headers start in it."""

import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, NamedTuple

from facereduce.cluster.core.errors import BadRecord, TransientError
from facereduce.cluster.formats.format import HEAD_BYTES, Piece
from facereduce.cluster.formats.hadoop.sequencefile import MAX_BYTES
from facereduce.cluster.formats.photos.kinds import is_clutter, is_photo
from facereduce.cluster.formats.tally import Tally
from facereduce.cluster.formats.text import lines
from facereduce.cluster.storage.location import printable
from facereduce.cluster.storage.remote import is_storage_failure

TOO_LARGE = f"the file is larger than the limit of {MAX_BYTES >> 20} MiB"
NOT_A_PHOTO = "it is not a photo"
_IS_UTF8, _IS_ENCRYPTED = 0x800, 0x1  # a zip member's flags
_CORRUPT = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, OSError)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def tar_photos(piece: Piece, tally: Tally) -> Iterator[tuple[str, bytes]]:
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
                        if _is_wanted(name, piece):
                            opener = partial(archive.extractfile, member)
                            yield from _photo_in(_Member(name, member.size, opener), tally)
                if member is None:
                    # tarfile takes a corrupt header for the end of the archive.
                    archive.fileobj.seek(offset := archive.offset)
                    if archive.fileobj.read(512) != bytes(512):
                        raise EOFError("a header is corrupt or missing")
        except _CORRUPT as error:
            _raise_if_storage_failed(error, tally)
            if whole or piece.start <= min(offset, piece.file.size - 1) < piece.end:
                tally.report_damage(offset, str(error).splitlines()[0])


def zip_photos(piece: Piece, tally: Tally) -> Iterator[tuple[str, bytes]]:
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
            if name.endswith("/") or stat.S_ISLNK(member.external_attr >> 16) or not _is_wanted(name, piece):
                continue
            try:
                yield from _photo_in(_Member(name, member.file_size, partial(_unzip, archive, member)), tally)
            except (*_CORRUPT, ValueError) as error:  # unlike a tar's, the other members can still be found
                _raise_if_storage_failed(error, tally)
                tally.reject_unread(name, f"it is damaged inside the zip: {error}")


def _is_wanted(name: str, piece: Piece) -> bool:
    return piece.file.wanted is None or name.lstrip("/") in piece.file.wanted


def _photo_in(member: _Member, tally: Tally) -> Iterator[tuple[str, bytes]]:
    """Of a video, only the first bytes are read."""
    if any(map(is_clutter, member.name.split("/"))):
        tally.skip(member.name, "it is hidden, a sidecar or a system's own file")
        return
    try:
        stream = member.open()
    except BadRecord as error:
        (tally.reject_unread if is_photo(member.name, b"") else tally.skip)(member.name, str(error))
        return
    assert stream
    with stream:
        if not is_photo(member.name, head := stream.read(HEAD_BYTES)):
            tally.skip(member.name, NOT_A_PHOTO)
        elif member.size > MAX_BYTES:
            tally.reject_unread(member.name, TOO_LARGE)
        else:
            yield member.name, head + stream.read(member.size)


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
