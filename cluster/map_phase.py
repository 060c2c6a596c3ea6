"""Maps what has no commit. With photos, it then puts right the splits that have moved or gave the wrong ids."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.photos.reader import Photos
from facereduce.cluster.formats.tally import Skipped
from facereduce.cluster.job.extended_job import extended
from facereduce.cluster.job.job import defines
from facereduce.cluster.output.ledger import Commit
from facereduce.cluster.output.result import read_part
from facereduce.cluster.runner import Runner
from facereduce.cluster.storage.location import Location
from facereduce.cluster.tasks.listing import as_listed, listing_table
from facereduce.cluster.tasks.mapping import MapTask, NeedsSetup
from facereduce.cluster.tasks.moves import find_moves
from facereduce.cluster.tasks.splits import Plan, Position, Split
from facereduce.cluster.tasks.survey import SurveyTask
from facereduce.cluster.tasks.verdicts import Judge


class MapPhase:
    def __init__(self, runner: Runner, files: list[InputFile]) -> None:
        self._runner, self._ledger, self._job, self._files = runner, runner.ledger, runner.job, files

    def complete(self) -> list[Commit]:
        """The commits, in the order of the input."""
        earlier = self._ledger.commits("map")
        self._plan = Plan(self._files, earlier, self._moves(earlier))
        if not self._can_add_to(earlier):
            self._ledger.clear()
            self._plan = Plan(self._files, earlier := [])
        self._done = self._plan.reused
        self._runner.count_errors_in(self._done.values())
        if self._plan.weight or len(self._done) != len(earlier):
            self._ledger.unfinish()
        if self._plan.weight:
            self._map_the_rest()
        if isinstance(self._job.input_format, Photos):
            self._put_right(self._job.input_format)
        return [self._done[position] for position in sorted(self._done)]

    def skipped(self) -> Iterator[Skipped]:
        for position, commit in sorted(self._done.items()):
            if commit.counters.get("files_skipped") or commit.counters.get("copies_skipped"):
                pieces = self._split_at(position).pieces
                for listed in as_listed(listing_table(self._ledger.workspace, commit)):
                    if listed.skipped:
                        yield Skipped(listed.key, str(pieces[listed.file].file.location), listed.skipped)

    def _can_add_to(self, earlier: list[Commit]) -> bool:
        """Whether new maps would send each key to the partition that the earlier ones did."""
        partitions = self._runner.partitions
        if self._ledger.run.get("partitions", partitions) != partitions:
            return False
        ships_objects = partitions and not defines(self._job, "reduce_batch", "combine_batch")
        # Format 1 placed a date with a time zone by its spelling, and not by its moment.
        return not (ships_objects and self._plan.weight and any(commit.columns is None for commit in earlier))

    def _map_the_rest(self) -> None:
        self._runner.prepare()
        tasks = self._runner.engine.map_tasks(self._job, self._plan)
        if not self._runner.partitions:
            outdated = (earlier.commit for task in tasks for earlier in task.split.earlier)
            self._ledger.withdraw_parts("map", self._done.values(), still_read=outdated)
        self._on_mappers(tasks)

    def _on_mappers(self, tasks: Sequence[MapTask]) -> None:
        with closing(self._runner.engine.mappers(self._job)) as mappers:
            self._runner.perform(mappers, tasks)
        self._take(tasks)

    def _on_plain_actors(self, tasks: Sequence[MapTask | SurveyTask]) -> None:
        with closing(self._runner.engine.reducers(self._job)) as actors:
            self._runner.perform(actors, tasks)
        self._take(tasks)

    def _take(self, tasks: Sequence[MapTask | SurveyTask]) -> None:
        self._done |= {task.split.position: self._runner.committed(task) for task in tasks}

    def _split_at(self, position: Position) -> Split:
        return self._plan.split_of(position, self._done[position])

    def _moves(self, earlier: list[Commit]) -> dict[Location, str]:
        if not isinstance(self._job.input_format, Photos) or not earlier:
            return {}
        bases = {base for commit in earlier for base in commit.bases}
        if extended(self._job).one_row_per_record:
            unrecorded = [commit for commit in earlier if not commit.bases and commit.file("part")]
            for commit in unrecorded[:: len(unrecorded) // 8 + 1]:  # format 1 has only its rows to say where they were
                part = str(commit.file("part"))
                source = next(read_part(self._ledger.workspace.home(part), commit.files[part]))["source"][0].as_py()
                bases |= {source[:end] for end, letter in enumerate(source) if letter == "/"}
        return find_moves(self._files, earlier, bases)

    def _put_right(self, photos: Photos) -> None:
        surveys = [SurveyTask(self._split_at(at)) for at, commit in self._done.items() if not commit.is_listed]
        if surveys:
            self._on_plain_actors(surveys)
        unready = {task.split.position for task in surveys if self._runner.committed(task).try_again}
        unready |= {position for position, commit in self._done.items() if photos.copies and not commit.has_digests}
        self._redo([MapTask.again(self._split_at(position)) for position in sorted(unready)])

        notes, tasks = extended(self._job).photo_notes(), []
        judge = Judge(self._ledger.workspace, self._done, self._split_at, photos.copies, notes)
        for position, commit in self._done.items():
            is_wrong = judge.given[position] != judge.wanted[position] or position in judge.with_other_notes
            has_moved = self._plan.has_moved(position, commit)
            if is_wrong or (has_moved and self._holds_paths(commit)):
                tasks.append(MapTask.again(self._split_at(position), judge.wanted[position]))
            elif has_moved:
                split = self._split_at(position)
                self._done[position] = replace(commit, made_from=split.made_from, bases=split.bases)
                self._ledger.add(self._done[position], in_place_of=commit)
        self._ledger.flush(force=True)
        self._redo(tasks)

    def _holds_paths(self, commit: Commit) -> bool:
        sees_sources = defines(self._job, "map_batch") and extended(self._job).uses_source
        return bool(sees_sources or commit.file("errors") or commit.damage)

    def _redo(self, tasks: list[MapTask]) -> None:
        """If the rows only need other ids or sources, no model is loaded."""
        if tasks and extended(self._job).one_row_per_record and not self._runner.is_prepared:
            with suppress(NeedsSetup):
                self._on_plain_actors([replace(task, needs_setup=False) for task in tasks])
                return
            self._ledger.flush(force=True)
            self._take([task for task in tasks if self._is_redone(task)])
            tasks = [task for task in tasks if not self._is_redone(task)]
        if tasks:
            self._runner.prepare()
            self._on_mappers(tasks)

    def _is_redone(self, task: MapTask) -> bool:
        commit = self._ledger.find(task.phase, task.made_from)
        return commit is not None and commit is not task.replaces
