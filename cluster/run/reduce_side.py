"""The phases after the map, each doing only what has no commit: reduce, and give all parts one schema."""

from dataclasses import replace

import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.schemas import InexactNumbers, common_schema, for_other_tools, same_columns
from facereduce.cluster.job.job import Job, is_keyed
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.run.phases import Phases, digest_of, names_of
from facereduce.cluster.shuffle.bundles import plan_bundles
from facereduce.cluster.shuffle.grouping import MOST_PARTITIONS
from facereduce.cluster.shuffle.runs import SortedRun, plan_merges
from facereduce.cluster.tasks.reducing import BundleTask, MergeRunsTask, ReduceTask, WidenTask

PARTITION_BYTES = 128 << 20  # of input


def partition_count(job: Job, files: list[InputFile]) -> int:
    """It depends on the input alone, and in coarse steps, so that a growing input keeps its committed maps."""
    if not is_keyed(job):
        return 0
    if job.num_partitions is not None:
        if not 1 <= job.num_partitions <= MOST_PARTITIONS:
            raise FacereduceError(f"num_partitions must be from 1 to {MOST_PARTITIONS:,}")
        return job.num_partitions
    size = sum(file.size for file in files)
    return next((count for count in (4, 16, 64, 256, 1024) if size <= count * PARTITION_BYTES), 4096)


class ReduceSide:
    def __init__(self, phases: Phases) -> None:
        self._phases, self._ledger, self._workspace = phases, phases.ledger, phases.ledger.workspace

    def reduce(self, maps: list[Commit]) -> list[Commit]:
        if len({commit.columns for commit in maps if commit.columns}) > 1:
            raise FacereduceError(
                "a job with batch reduce hooks must give all its map output one schema, but its splits differ in their "
                "types. Equal keys of different types would not meet."
            )
        shuffled, written = self._ledger.stored(maps, "shuffle"), sum(commit.shuffled for commit in maps)
        made_from, partitions = names_of(shuffled), self._phases.partitions
        tasks = [ReduceTask(number, f"{made_from}:{number}", written // partitions) for number in range(partitions)]
        if not all(map(self._phases.committed, tasks)):
            self._phases.prepare()
            if runs := self._few_enough_runs(maps):
                tasks, shuffled = [replace(task, sorted_runs=runs) for task in tasks], []
            else:
                shuffled = self._bundled(shuffled)
        reduces = self._phases.complete(tasks, shuffled)
        read = sum(commit.shuffled for commit in reduces)
        if written != read:
            raise FacereduceError(f"the maps wrote {written:,} rows for the reducers, who read {read:,}.")
        return reduces

    def with_one_schema(self, commits: list[Commit]) -> list[Commit]:
        """Other tools take the first part's types for those of all."""
        is_parquet = self._phases.job.output_settings.part_format.suffix == ".parquet"
        is_for_others = is_parquet and (not self._workspace.merges or self._workspace.output.suffix == ".parquet")
        if not is_for_others or not (schemas := self._schemas_of(commits)):
            return commits
        common = common_schema(schemas.values())
        try:
            return self._widened(commits, for_other_tools(common, numbers_fit_floats=True))
        except InexactNumbers:
            self._ledger.flush(force=True)
            return self._widened(self._phases.newest(commits), for_other_tools(common, numbers_fit_floats=False))

    def _few_enough_runs(self, commits: list[Commit]) -> list[SortedRun]:
        """Those that the commits hold, after as many rounds of merging as a reducer needs."""
        files = zip(self._ledger.stored(commits, "shuffle"), commits, strict=True)
        runs = [SortedRun(*file, spill) for file, commit in files for spill in range(commit.sorted_runs)]
        tasks = [
            MergeRunsTask(number, digest_of(*((run.location.name, run.spill) for run in group)), group)
            for number, group in enumerate(plan_merges(runs))
        ]
        return self._few_enough_runs(self._phases.complete(tasks)) if tasks else runs

    def _bundled(self, shuffled: list[StoredFile]) -> list[StoredFile]:
        if not self._workspace.folder.root or not (bundles := plan_bundles(shuffled)):
            return shuffled
        tasks = [BundleTask(number, names_of(files), files) for number, files in enumerate(bundles)]
        return self._ledger.stored(self._phases.complete(tasks), "shuffle")

    def _schemas_of(self, commits: list[Commit]) -> dict[str, pa.Schema]:
        """By digest. One part of each kind is opened."""
        kinds = {commit.columns: commit for commit in commits if commit.file("part")}
        parts = self._ledger.stored(kinds.values(), "part")
        return {digest: part.schema() for digest, part in zip(kinds, parts, strict=True)}

    def _widened(self, commits: list[Commit], schema: pa.Schema) -> list[Commit]:
        kinds = {digest for digest, each in self._schemas_of(commits).items() if not same_columns(each, schema)}
        narrow = [commit for commit in commits if commit.file("part") and commit.columns in kinds]
        parts = self._ledger.stored(narrow, "part")
        self._phases.complete([WidenTask(commit, part, schema) for commit, part in zip(narrow, parts, strict=True)])
        return self._phases.newest(commits)
