"""What the built-in jobs use of the engine, besides the names in `facereduce`. See docs/toolkit.md."""

from facereduce.cluster.core.ahead import made_ahead
from facereduce.cluster.core.errors import BadInput, TaskFailed, UsersFileError
from facereduce.cluster.core.options import Options
from facereduce.cluster.formats.archives import Member
from facereduce.cluster.formats.containers import Kind, sniff
from facereduce.cluster.formats.format import Format, InputFile, Piece, Sidecar, batched, copies_among, photo_digest
from facereduce.cluster.formats.ids import Claimant, distinct_ids, numbered
from facereduce.cluster.formats.photos.embedded import SEARCHED_BYTES, may_hold_pictures
from facereduce.cluster.formats.photos.kinds import RAW_SUFFIX, is_clutter, is_photo
from facereduce.cluster.formats.photos.parquet import PhotoCell
from facereduce.cluster.formats.photos.sidecars import sidecars_among
from facereduce.cluster.formats.rewriting.archives import rewrite_archive
from facereduce.cluster.formats.rewriting.shards import rewrite_shard
from facereduce.cluster.formats.rewriting.tables import (
    HiddenPictures,
    is_table_without_photos,
    rewrite_table,
    rows_that_stay,
)
from facereduce.cluster.formats.strings import PackedBytes, contents_of, edges_of, slices
from facereduce.cluster.formats.tally import Rejection, Tally
from facereduce.cluster.formats.text.dialect import Dialect, comparable_name
from facereduce.cluster.formats.text.raw_lines import RawLines, lines_in
from facereduce.cluster.formats.text.rows import Column, find_column, text_columns
from facereduce.cluster.formats.text.whole_lines import WholeLines
from facereduce.cluster.formats.values import rows_of, table_of_columns
from facereduce.cluster.formats.writers import Parquet, SequenceFile, asks_for_one_file
from facereduce.cluster.inputs.listing import Sources, list_inputs
from facereduce.cluster.job.defaults import Output, Spared, Workers, WrittenFiles
from facereduce.cluster.job.extended_job import ExtendedJob, ScanJob, SplitJob
from facereduce.cluster.launch.side_files import SideFiles, files_used_in_place, gather_side_files, working_folder
from facereduce.cluster.output.editing import StoredOutput, revise_file, with_about
from facereduce.cluster.output.lock import taking_turns
from facereduce.cluster.output.lookup import Lookup
from facereduce.cluster.output.result import about_file
from facereduce.cluster.run.driver import step_before, step_output
from facereduce.cluster.run.labels import COPY_OF
from facereduce.cluster.runtime.workers import open_workers
from facereduce.cluster.shuffle.ordering import first_of_each_key, sorted_by_key
from facereduce.cluster.shuffle.sorting import key_starts
from facereduce.cluster.storage.location import Entry, Location, printable, unprintable
