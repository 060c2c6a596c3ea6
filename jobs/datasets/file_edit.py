"""One input file and the decisions about its photos: what becomes of each of its members, records or rows."""

import io
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import compress

import pyarrow as pa

from facereduce import BadRecord, FacereduceError
from facereduce.jobs.datasets import indexes
from facereduce.jobs.datasets.blurring import blurred_again
from facereduce.jobs.datasets.decisions import Decision
from facereduce.jobs.datasets.records import refreshed_json, refreshed_rows
from facereduce.jobs.datasets.samples import Samples, is_kept, reason_to_drop
from facereduce.jobs.results.fetch import content_with
from facereduce.toolkit import InputFile, Member, PhotoCell, is_photo, photo_digest

HEAD_BYTES = 64
Outcome = tuple[Decision, str | None]  # with the reason why it is dropped
_ARCHIVE = re.compile(r".*\.(zip|tar|tgz|txz|tar\.\w+|seq|7z|rar)", re.IGNORECASE | re.DOTALL)
# They hold a photo's place and its people's names, or show the same faces.
_NOT_BESIDE_A_BLUR = re.compile(r".*\.(xmp|mov|mp4)", re.IGNORECASE | re.DOTALL)


class ByName:
    """For the members of an archive, and for loose files. Their names say which sample each is in."""

    def __init__(self, file: InputFile, photos: Sequence[tuple[str, Decision]], is_tar: bool, is_trial: bool) -> None:
        self.unexamined: list[tuple[str, str]] = []  # pictures that the first job has passed over, and why they go
        self.sidecars_left_out = 0
        self._file, self._is_trial, self._samples = file, is_trial, Samples(photos, is_webdataset=is_tar)
        self._has_gone: set[str] = set()

    def outcomes(self) -> list[Outcome]:
        return [(photo, reason_to_drop(photo, sample)) for sample in self._samples for photo in sample]

    def sample_below(self, folder: str) -> indexes.SampleOf:
        return lambda name: self._samples.of(posixpath.normpath(posixpath.join(folder, name.replace("\\", "/"))))

    def edit(self, member: Member) -> bool | bytes:
        if not is_kept(sample := self._samples.of(member.name)) or member.link in self._has_gone:
            edited: bool | bytes = False
        elif member.link is not None:
            edited = True
        elif own := [photo for photo in sample if member.name in (photo.key, photo.source)]:
            data = _content_of(member)
            edited = True if (new := new_picture(self._file, member.name, own, data)) is data else new
        elif self._is_trial and not sample:
            edited = False
        else:
            edited = self._edit_other(member, sample)
        if edited is False:
            self._has_gone.add(member.name)
        return edited

    def _edit_other(self, member: Member, sample: list[Decision]) -> bool | bytes:
        name = member.name
        try:
            head = _content_of(member, HEAD_BYTES)
        except BadRecord as error:
            return self._leave_out(name, str(error))
        if is_photo("", head):
            return self._leave_out(name, "it is a picture that was not looked at, as when it is hidden")
        if _ARCHIVE.fullmatch(name):
            return self._leave_out(name, "it is an archive, whose photos were not looked at")
        if indexes.is_metadata(name) and not name.endswith(".parquet"):
            lines = io.BytesIO(_content_of(member))
            return b"".join(indexes.edited_lines(name, lines, self.sample_below(posixpath.dirname(name))))
        if not (sample and sample[0].hashes):
            return True
        data = _content_of(member) if name.lower().endswith(".json") else b""
        if _NOT_BESIDE_A_BLUR.fullmatch(name) or b'"photoTakenTime"' in data:  # as a Takeout's JSON has
            self.sidecars_left_out += 1
            return False
        return True if (new := refreshed_json(data, sample)) is data else new

    def _leave_out(self, name: str, reason: str) -> bool:
        self.unexamined.append((name, reason))
        return False


def _content_of(member: Member, most: int = -1) -> bytes:
    with member.open() as stream:
        return stream.read(most)


class ByRecord:
    """For a SequenceFile or a table, in which a record or a row is a sample, and keys may repeat."""

    def __init__(self, file: InputFile, photos: Sequence[Decision], is_trial: bool) -> None:
        self.outcomes: list[Outcome] = []
        self._file, self._is_trial = file, is_trial
        self._waiting: dict[tuple[str, str | None], deque[Decision]] = defaultdict(deque)  # by key and digest
        for photo in photos:
            self._waiting[photo.key, photo.digest].append(photo)

    def edit_photo(self, key: str, data: bytes) -> bytes | None:
        sample = self._take([("", key, data)])
        return new_picture(self._file, key, sample, data) if sample and is_kept(sample) else None

    def edit_rows(self, rows: pa.Table, cells: list[list[PhotoCell]]) -> pa.Table:
        samples = list(map(self._take, cells))
        stays = [sample is not None and is_kept(sample) for sample in samples]
        rows, kept = rows.filter(pa.array(stays, pa.bool_())), [each or [] for each in compress(samples, stays)]
        new: dict[str, dict[int, bytes]] = defaultdict(dict)  # by column and row
        for row, (own, sample) in enumerate(zip(compress(cells, stays), kept, strict=True)):
            for (column, _, data), photo in zip(own, sample, strict=True):
                if photo.hashes and data:
                    new[column][row] = blurred_again(data, photo)
        for column, pictures in new.items():
            rows = _with_pictures(rows, column, pictures)
        return refreshed_rows(rows, kept)

    def _take(self, cells: list[PhotoCell]) -> list[Decision] | None:
        """None if they lie past the end of a trial."""
        sample = []
        for _, key, data in cells:
            if waiting := self._waiting.get((key, photo_digest(data or b""))) or self._waiting.get((key, None)):
                sample.append(waiting.popleft())
            elif self._is_trial:
                return None
            else:
                raise changed(self._file, key)
        self.outcomes += [(photo, reason_to_drop(photo, sample)) for photo in sample]
        return sample


def _with_pictures(rows: pa.Table, column: str, pictures: dict[int, bytes]) -> pa.Table:
    cells, at = rows[column].to_pylist(), rows.schema.get_field_index(column)
    for row, data in pictures.items():
        cells[row] = cells[row] | {"bytes": data} if isinstance(cells[row], dict) else data
    return rows.set_column(at, rows.schema[at], pa.array(cells, rows.schema[at].type))


def new_picture(file: InputFile, key: str, candidates: Sequence[Decision], data: bytes) -> bytes:
    """`data` itself, unless it is to be blurred. It must be what one of the decisions is about."""
    for photo in candidates:
        if content := content_with(photo.digest, data):
            return blurred_again(content, photo) if photo.hashes else data
    raise changed(file, key)


def changed(file: InputFile, key: str) -> FacereduceError:
    return FacereduceError(f"{file.location} has changed during the run, at {key}. Run it again.")
