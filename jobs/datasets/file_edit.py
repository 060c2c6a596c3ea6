"""One input file and the decisions about its photos: what becomes of each of its members, records or rows."""

import io
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import compress
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from facereduce import BadRecord, FacereduceError
from facereduce.jobs.datasets.after_blur import refreshed_json, refreshed_rows
from facereduce.jobs.datasets.blurring import blurred_again
from facereduce.jobs.datasets.decisions import Decision
from facereduce.jobs.datasets.indexes import Index, is_metadata
from facereduce.jobs.datasets.samples import Samples, is_kept, reason_to_drop
from facereduce.jobs.results.fetch import content_with
from facereduce.toolkit import (
    SEARCHED_BYTES,
    HiddenPictures,
    InputFile,
    Member,
    PhotoCell,
    Tally,
    is_table_without_photos,
    may_hold_pictures,
    photo_digest,
    rewrite_table,
    rows_that_stay,
)

Outcome = tuple[Decision, str | None]  # with the reason why it is dropped
NOT_LOOKED_AT = "it is or holds a picture that was not looked at, as when it is hidden or in a format that is not read"
# After a blur, these would still give a photo's place and its people's names, or show the same faces.
_TAGS = re.compile(r".*\.(xmp|exif|exif\.json)", re.IGNORECASE | re.DOTALL)
_CLIP = re.compile(r".*\.(mov|mp4?|m4v|3gp)", re.IGNORECASE | re.DOTALL)
_IN_A_TAKEOUTS_JSON = b'"photoTakenTime"'


class Work(NamedTuple):
    file: InputFile
    tally: Tally
    blurs: bool
    is_trial: bool  # in which most photos have no decision, and are left out


class ByName:
    """For the members of an archive, and for loose files. Their names say which sample each is in."""

    def __init__(self, work: Work, samples: Samples[Decision]) -> None:
        self._work, self._samples = work, samples
        self._unexamined: list[Decision] = []  # files that are left out, though the first job has passed over them

    def outcomes(self) -> list[Outcome]:
        decided = [(photo, reason_to_drop(photo, sample)) for sample in self._samples for photo in sample]
        return decided + [(each, each.error) for each in self._unexamined]

    def edit(self, member: Member) -> bool | bytes:
        if not is_kept(sample := self._samples.of(member.name)):
            return False
        if member.link is not None:
            leads_nowhere = not is_kept(self._samples.of(member.link))
            return self._leave_out(member.name, "it is a link to a file that is dropped") if leads_nowhere else True
        if own := [photo for photo in sample if member.name in (photo.key, photo.source)]:
            data = _content_of(member)
            return True if (new := new_picture(self._work.file, member.name, own, data)) is data else new
        if self._work.is_trial and not sample and not is_metadata(member.name):
            return False
        try:
            return self._edit_other(member, sample)
        except BadRecord as error:
            return self._leave_out(member.name, str(error))
        except HiddenPictures:
            return self._leave_out(member.name, NOT_LOOKED_AT)

    def write_index(self, name: str, table: InputFile, target: BinaryIO) -> None:
        rewrite_table(table, target, lambda rows, _: self._index(name).edited_rows(rows), self._work.tally)

    def _edit_other(self, member: Member, sample: list[Decision]) -> bool | bytes:
        name, start = member.name, _content_of(member, SEARCHED_BYTES)
        if start.startswith(b"PAR1"):
            table = self._work.file._replace(size=member.size, start=_content_of(member))
            if not is_table_without_photos(table):
                raise HiddenPictures
            self.write_index(name, table, edited := io.BytesIO())
            return edited.getvalue()
        if self._work.blurs and (
            _TAGS.fullmatch(name) or _IN_A_TAKEOUTS_JSON in start or (sample and _CLIP.fullmatch(name))
        ):
            self._work.tally.counters["sidecars_left_out"] += 1
            return False
        if not _TAGS.fullmatch(name) and not _CLIP.fullmatch(name) and may_hold_pictures(name, start):
            raise HiddenPictures
        if is_metadata(name):
            return b"".join(self._index(name).edited_lines(io.BytesIO(_content_of(member))))
        if self._work.blurs and name.lower().endswith(".json"):
            return True if (new := refreshed_json(data := _content_of(member), sample)) is data else new
        return True

    def _index(self, name: str) -> Index:
        return Index(name, self._samples, self._work.blurs, self._work.is_trial)

    def _leave_out(self, name: str, reason: str) -> bool:
        source = str(self._work.file.location)
        id = self._work.file.id if name == source else name
        self._unexamined.append(Decision(id, source, id, error=reason))
        return False


def _content_of(member: Member, most: int = -1) -> bytes:
    with member.open() as stream:
        return stream.read(most)


class ByRecord:
    """For a SequenceFile or a table, in which a record or a row is a sample, and keys may repeat."""

    def __init__(self, work: Work, photos: Sequence[Decision]) -> None:
        self.outcomes: list[Outcome] = []
        self._file, self._blurs, self._is_trial = work.file, work.blurs, work.is_trial
        self._waiting: dict[tuple[str, str | None], deque[Decision]] = defaultdict(deque)  # by key and digest
        for photo in photos:
            self._waiting[photo.key, photo.digest].append(photo)

    def edit_photo(self, key: str, data: bytes) -> bytes | None:
        sample = self._take([("", key, data)])
        return new_picture(self._file, key, sample, data) if sample and is_kept(sample) else None

    def edit_rows(self, rows: pa.Table, cells: list[list[PhotoCell]]) -> pa.Table:
        samples = list(map(self._take, cells))
        stays = [sample is not None and is_kept(sample) for sample in samples]
        rows, kept = rows_that_stay(rows, stays), [each or [] for each in compress(samples, stays)]
        new: dict[str, dict[int, bytes]] = defaultdict(dict)  # by column and row
        for row, (own, sample) in enumerate(zip(compress(cells, stays), kept, strict=True)):
            for (column, _, data), photo in zip(own, sample, strict=True):
                if photo.hashes and data:
                    new[column][row] = blurred_again(data, photo)
        for column, pictures in new.items():
            rows = _with_pictures(rows, column, pictures)
        return refreshed_rows(rows, kept) if self._blurs else rows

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
