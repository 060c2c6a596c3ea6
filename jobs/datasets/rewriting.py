"""The second job: it writes each input file again, under its own name, as the first has decided."""

import posixpath
import shutil
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pyarrow as pa

from facereduce.jobs.datasets import indexes
from facereduce.jobs.datasets.decisions import Decision
from facereduce.jobs.datasets.file_edit import ByName, ByRecord, Outcome
from facereduce.toolkit import (
    Format,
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
    is_table_without_bytes,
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

    writes_files = True
    output_settings = Output(public=True)
    input_format = WholeFiles()

    def __init__(self) -> None:
        self.about: dict[str, Any] = {}  # of the first job

    def map_split(self, pieces: Iterator[tuple[Piece, Iterator[pa.Table]]]) -> Generator[pa.Table, None, None]:
        for piece, _ in pieces:
            self.tally.source = source = str(piece.file.location)
            outcomes = (each for each in self._write(piece.file) if each[0].source == source)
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
        source, kind, is_trial = str(file.location), sniff(file), bool(self.input_format.trial_limit)
        related: list[Decision] = list(file.attachment.read())
        own = [photo for photo in related if photo.source == source]
        if kind is Kind.PARQUET and is_table_without_bytes(file):
            self._write_index(file, [photo for photo in related if photo.source != source])
            return []
        if kind is not Kind.OTHER and [(photo.key, bool(photo.error)) for photo in own] == [(file.id, True)]:
            return [(own[0], own[0].error)]  # the file as a whole could not be read
        if kind in (Kind.SEQUENCE, Kind.PARQUET):
            by_record = ByRecord(file, own, is_trial)
            with self.create_file(file.name, file.variant) as target:
                if kind is Kind.SEQUENCE:
                    rewrite_shard(file, target, by_record.edit_photo, self.tally)
                else:
                    rewrite_table(file, target, by_record.edit_rows, self.tally)
            return by_record.outcomes
        if kind is Kind.OTHER:
            by_name = ByName(file, [(photo.source, photo) for photo in related], False, is_trial)
            self._write_loose(file, by_name.edit(Member(source, file.size, file.open)))
        else:
            by_name = ByName(file, [(photo.key, photo) for photo in own], kind is Kind.TAR, is_trial)
            with self.create_file(file.name, file.variant) as target:
                rewrite_archive(file, target, by_name.edit, self.tally)
        if by_name.sidecars_left_out:
            self.increment("sidecars_left_out", by_name.sidecars_left_out)
        unexamined = (Decision(name, source, name, error=reason) for name, reason in by_name.unexamined)
        return by_name.outcomes() + [(photo, photo.error) for photo in unexamined]

    def _write_loose(self, file: InputFile, edited: bool | bytes) -> None:
        if edited is True:
            with file.open() as stream, self.create_file(file.name, file.variant) as target:
                shutil.copyfileobj(stream, target)
        elif edited is not False:
            self.write_file(file.name, edited, file.variant)

    def _write_index(self, file: InputFile, photos: list[Decision]) -> None:
        """img2dataset's `0.parquet` is about `0.tar` or the folder `0`, and `metadata.parquet` about its own folder."""
        source = str(file.location)
        folder = posixpath.dirname(source) if indexes.is_metadata(source) else source.removesuffix(".parquet")
        named = [(f"{folder}/{each.key}" if each.source == f"{folder}.tar" else each.source, each) for each in photos]
        sample_of = ByName(file, named, not indexes.is_metadata(source), False).sample_below(folder)
        with self.create_file(file.name, file.variant) as target:
            rewrite_table(file, target, lambda rows, _: indexes.edited_rows(rows, sample_of), self.tally)

    def _counted_row(self, outcome: Outcome) -> tuple[Any, ...]:
        photo, reason = outcome
        if photo.error:
            self.tally.reject_unread(photo.image_id, photo.error)
        else:
            self.tally.counters.update(["records_in", "records_done", "dropped" if reason else "kept"])
        return photo.image_id, photo.source, not reason, reason, photo.error, None if reason else photo.blurred


class Filter(Rewrite):
    pass


class BlurInSameFormat(Rewrite):
    pass
