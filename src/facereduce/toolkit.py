"""What the built-in jobs use of the engine, besides the names in `facereduce`. See docs/toolkit.md."""

from facereduce.cluster.core.errors import TaskFailed
from facereduce.cluster.core.options import Options
from facereduce.cluster.formats.containers import Kind, sniff
from facereduce.cluster.formats.format import Format, InputFile, Piece, batched
from facereduce.cluster.formats.photos.ids import numbered
from facereduce.cluster.formats.photos.kinds import RAW_SUFFIX, is_photo
from facereduce.cluster.formats.photos.reader import photo_digest
from facereduce.cluster.formats.tally import Rejection, Tally
from facereduce.cluster.formats.text.dialect import Dialect, comparable_name
from facereduce.cluster.formats.text.raw_lines import RawLines, lines_in
from facereduce.cluster.formats.text.rows import Column, find_column
from facereduce.cluster.formats.text.whole_lines import WholeLines
from facereduce.cluster.formats.values import pairs_of, rows_of, table_of
from facereduce.cluster.formats.writers import Parquet, SequenceFile, asks_for_one_file
from facereduce.cluster.inputs.listing import Sources, list_inputs
from facereduce.cluster.job.extended_job import ExtendedJob, Workers
from facereduce.cluster.launch.side_files import SideFiles, files_used_in_place, gather_side_files, working_folder
from facereduce.cluster.output.editing import StoredOutput, revise_file
from facereduce.cluster.output.lookup import Lookup
from facereduce.cluster.output.result import about_file
from facereduce.cluster.run.driver import step_output
from facereduce.cluster.runtime.workers import open_workers
from facereduce.cluster.shuffle.sorting import key_starts
from facereduce.cluster.storage.location import Location, unprintable

__all__ = [
    "RAW_SUFFIX",
    "Column",
    "Dialect",
    "ExtendedJob",
    "Format",
    "InputFile",
    "Kind",
    "Location",
    "Lookup",
    "Options",
    "Parquet",
    "Piece",
    "RawLines",
    "Rejection",
    "SequenceFile",
    "SideFiles",
    "Sources",
    "StoredOutput",
    "Tally",
    "TaskFailed",
    "WholeLines",
    "Workers",
    "about_file",
    "asks_for_one_file",
    "batched",
    "comparable_name",
    "files_used_in_place",
    "find_column",
    "gather_side_files",
    "is_photo",
    "key_starts",
    "lines_in",
    "list_inputs",
    "numbered",
    "open_workers",
    "pairs_of",
    "photo_digest",
    "revise_file",
    "rows_of",
    "sniff",
    "step_output",
    "table_of",
    "unprintable",
    "working_folder",
]
