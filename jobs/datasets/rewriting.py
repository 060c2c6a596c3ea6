"""The second job: it writes each input file again, under its own name, as the first has decided."""

import shutil
from collections.abc import Generator, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa

from facereduce.jobs.datasets.decisions import Decision
from facereduce.jobs.datasets.file_edit import ByName, ByRecord, Outcome, Work
from facereduce.jobs.datasets.indexes import folder_described_by, is_metadata
from facereduce.jobs.datasets.samples import Samples
from facereduce.toolkit import (
    Format,
    HiddenPictures,
    InputFile,
    Kind,
    Member,
    Output,
    Piece,
    Spared,
    SplitJob,
    Tally,
    WrittenFiles,
    batched,
    is_clutter,
    is_table_without_photos,
    rewrite_archive,
    rewrite_shard,
    rewrite_table,
    sniff,
)

SCHEMA = pa.schema(
    {"image_id": pa.string(), "source": pa.string(), "kept": pa.bool_(), "reason": pa.string()}
    | {"error": pa.string(), "blurred": pa.list_(pa.list_(pa.float64()))}
)


class WholeFiles(Format):
    """The job reads each file itself, and counts its photos."""

    record_name = "photos"

    def __init__(self, trial_limit: int | None = None) -> None:
        self.trial_limit = trial_limit

    def skips(self, name: str) -> bool:
        return is_clutter(name) and (name.startswith(".") or not name.lower().endswith(".xmp"))

    def cuts(self, piece: Piece, wanted: list[int]) -> list[int]:
        return []

    def read(self, piece: Piece, tally: Tally) -> Iterator[pa.Table]:
        return iter(())


class Rewrite(SplitJob):
    """Its rows say what has become of each photo."""

    blurs: bool
    writes_files = True
    output_settings = Output(public=True)
    input_format = WholeFiles()

    def __init__(self) -> None:
        self.about: dict[str, Any] = {}  # of the first job

    def map_split(self, pieces: Iterator[tuple[Piece, Iterator[pa.Table]]]) -> Generator[pa.Table, None, None]:
        for piece, _ in pieces:
            self.tally.source = source = str(piece.file.location)
            outcomes = [each for each in self._write(piece.file) if each[0].source == source]
            if outcomes and outcomes[0][0].key != piece.file.id and all(reason for _, reason in outcomes):
                self.increment("files_emptied")
            yield from batched(map(self._counted_row, outcomes), SCHEMA)

    def spare_files(self, files: WrittenFiles) -> dict[str, Spared]:
        stale = Spared("it has been edited, and may hold a photo that is now to go or to be blurred", is_set_aside=True)
        return {path: stale for path in files.edited if files.earlier[path] != files.now.get(path)}

    def fingerprint_fields(self) -> dict[str, Any]:
        return {}  # each file's variant stands for the decisions

    def describe_run(self) -> dict[str, Any]:
        return self.about

    def _write(self, file: InputFile) -> Sequence[Outcome]:
        """Gives the outcomes of its photos, and perhaps those of the other photos in their samples."""
        work, kind = Work(file, self.tally, self.blurs, bool(self.input_format.trial_limit)), sniff(file)
        related: list[Decision] = list(file.attachment.read())
        own = [photo for photo in related if photo.source == self.tally.source]
        if kind is Kind.OTHER:
            return self._write_loose(work, related)
        if kind is Kind.PARQUET and is_table_without_photos(file):
            return self._write_index(work, [photo for photo in related if photo.source != self.tally.source])
        if [(photo.key, bool(photo.error)) for photo in own] == [(file.id, True)]:  # the whole file is unreadable
            return [(own[0], own[0].error)]
        with self.create_file(file.name, file.variant) as target:
            return (_write_archive if kind in (Kind.TAR, Kind.ZIP) else _write_records)(work, kind, own, target)

    def _write_loose(self, work: Work, photos: list[Decision]) -> list[Outcome]:
        file, by_name = work.file, ByName(work, Samples((photo.source, photo) for photo in photos))
        if (edited := by_name.edit(Member(self.tally.source, file.size, file.open))) is True:
            with file.open() as stream, self.create_file(file.name, file.variant) as target:
                shutil.copyfileobj(stream, target)
        elif edited is not False:
            self.write_file(file.name, edited, file.variant)
        return by_name.outcomes()

    def _write_index(self, work: Work, photos: list[Decision]) -> list[Outcome]:
        """A photo in a tar is named as if that were unpacked."""
        file, source = work.file, self.tally.source
        folder = folder_described_by(source)
        named = ((each.source if each.source.endswith(each.key) else f"{folder}/{each.key}", each) for each in photos)
        try:
            with self.create_file(file.name, file.variant) as target:
                ByName(work, Samples(named, is_webdataset=not is_metadata(source))).write_index(source, file, target)
        except HiddenPictures as error:
            return [(Decision(file.id, source, file.id, error=str(error)), str(error))]
        return []

    def _counted_row(self, outcome: Outcome) -> tuple[Any, ...]:
        photo, reason = outcome
        if photo.error:
            self.tally.reject_unread(photo.image_id, photo.error)
        else:
            self.tally.counters.update(["records_in", "records_done", "dropped" if reason else "kept"])
        return photo.image_id, photo.source, not reason, reason, photo.error, None if reason else photo.blurred


def _write_archive(work: Work, kind: Kind, photos: list[Decision], target: BinaryIO) -> list[Outcome]:
    by_name = ByName(work, Samples(((photo.key, photo) for photo in photos), is_webdataset=kind is Kind.TAR))
    rewrite_archive(work.file, target, by_name.edit, work.tally)
    return by_name.outcomes()


def _write_records(work: Work, kind: Kind, photos: list[Decision], target: BinaryIO) -> list[Outcome]:
    by_record = ByRecord(work, photos)
    if kind is Kind.SEQUENCE:
        rewrite_shard(work.file, target, by_record.edit_photo, work.tally)
    else:
        rewrite_table(work.file, target, by_record.edit_rows, work.tally)
    return by_record.outcomes


class Filter(Rewrite):
    blurs = False


class BlurInSameFormat(Rewrite):
    blurs = True
