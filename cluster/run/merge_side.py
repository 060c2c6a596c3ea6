"""The phases that make one file of the parts, each doing only what has no commit."""

from facereduce.cluster.formats.schemas import schema_digest
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.merged_file import refuse_too_large
from facereduce.cluster.output.ranges import Range, ranges_by_key, ranges_in_order, read_footers
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.run.phases import Phases, digest_of, names_of
from facereduce.cluster.shuffle.sorting import is_own_order
from facereduce.cluster.tasks.merging import FragmentTask, JoinTask, MergeTask, SortPartsTask

# As shares of `sort_memory`:
RANGE_SHARE = 1 / 4  # of uncompressed rows, which are then sorted without a spill
SMALL_SHARE = 1 / 16  # compressed parts that are less than this in all are not worth dividing
ENOUGH_RANGES = 8  # with fewer, where the rows would fill more, the parts are sorted first
MOST_SORTED_FILES = 256
COSTLY_TEXT = ".jsonl", ".csv", ".tsv"  # plain .txt is written as fast as its fragments could be joined


def merge(phases: Phases, parts: list[StoredFile]) -> list[Commit]:
    """Gives the commit of the merged file, if the output is one."""
    workspace, at_once = phases.ledger.workspace, MergeTask(0, names_of(parts))
    if not workspace.merges:
        return []
    refuse_too_large(workspace.output, sum(part.size for part in parts))
    if phases.committed(at_once) or not _is_worth_dividing(phases, parts):
        return phases.complete([at_once], parts)
    ranges, sorts = _ranges(phases, parts)
    if len(ranges) < 2:
        return phases.complete([at_once], parts)
    fragments = phases.complete([FragmentTask(number, _name(each), each) for number, each in enumerate(ranges)])
    return phases.complete(
        [JoinTask(0, at_once.made_from, sorts + fragments)], phases.ledger.stored(fragments, "shuffle")
    )


def _is_worth_dividing(phases: Phases, parts: list[StoredFile]) -> bool:
    settings = phases.job.output_settings
    is_small = sum(part.size for part in parts) < SMALL_SHARE * phases.workers.options.sort_memory
    gains_nothing = settings.keeps_order and phases.ledger.workspace.output.suffix not in COSTLY_TEXT
    return bool(parts) and settings.part_format.suffix == ".parquet" and not (is_small or gains_nothing)


def _ranges(phases: Phases, parts: list[StoredFile]) -> tuple[list[Range], list[Commit]]:
    """Those of the merged file, and the commits of any sorting that they needed."""
    settings, range_bytes = phases.job.output_settings, int(RANGE_SHARE * phases.workers.options.sort_memory) + 1
    schema, groups = read_footers(parts)
    in_file_order = ranges_in_order(schema, groups, range_bytes)
    if settings.keeps_order or len(in_file_order) < 2:
        return in_file_order, []
    if is_own_order(schema[0]) and settings.sort_column in (None, schema[0].name):
        ranges = ranges_by_key(schema, groups, range_bytes)
        if len(ranges) >= min(ENOUGH_RANGES, len(in_file_order) / 2):
            return ranges, []
    # A range reads a row group or more of every sorted file, so those must not be too many.
    file_bytes = max(range_bytes, sum(group.size for group in groups) // MOST_SORTED_FILES)
    unsorted = ranges_in_order(schema, groups, file_bytes)
    sorts = phases.complete([SortPartsTask(number, _name(each), each) for number, each in enumerate(unsorted)])
    return ranges_by_key(*read_footers(phases.ledger.stored(sorts, "shuffle")), range_bytes), sorts


def _name(rows: Range) -> str:
    return digest_of(
        schema_digest(rows.schema), [(part.name, *place) for part, *place in rows.spans], rows.low, rows.high
    )
