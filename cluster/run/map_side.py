"""The phases up to the map, each doing only what has no commit.

Records that have ids are listed first. The driver then labels them, has a `ScanJob` scan the contents that are new to
it, and maps them.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import cast

import numpy as np

from facereduce.cluster.core.errors import InputLost
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.tally import Skipped
from facereduce.cluster.job.extended_job import ScanJob
from facereduce.cluster.job.job import defines
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.guards import are_too_many
from facereduce.cluster.run.labels import Listing, label, labelled_contents, skipped_in
from facereduce.cluster.run.phases import Phases, digest_of
from facereduce.cluster.run.scans import Scans, needed_by
from facereduce.cluster.shuffle.file import SHUFFLE_VERSION
from facereduce.cluster.shuffle.runs import sorts_in_maps
from facereduce.cluster.tasks.attempt import Task
from facereduce.cluster.tasks.labelled import LabelledMapTask, ScannedMapTask
from facereduce.cluster.tasks.listing import WITH_DIGESTS, ListTask
from facereduce.cluster.tasks.mapping import MapTask
from facereduce.cluster.tasks.scanning import ListAndScanTask, ScanTask
from facereduce.cluster.tasks.splits import Plan, Position


class MapSide:
    def __init__(self, phases: Phases, files: list[InputFile], lost_input: InputLost | None) -> None:
        """It raises `lost_input`, unless the earlier contents turn out to be in other files."""
        self._phases, self._ledger, self._job, self._workers = phases, phases.ledger, phases.job, phases.workers
        self._files, self._lost_input = files, lost_input
        self._scans = Scans(self._job, self._ledger) if isinstance(self._job, ScanJob) else None
        self._listings: list[Listing] = []
        self.lists: list[Commit] = []
        self.maps: list[Commit] = []  # in the order of the input

    @property
    def _variant(self) -> str:
        shuffle = (SHUFFLE_VERSION, sorts_in_maps(self._job)) if self._phases.partitions else ()
        return digest_of(self._job.revision, self._phases.partitions, *shuffle)

    def complete(self) -> None:
        if self._job.input_format.has_ids:
            self._list()
            self._map_listed()
        else:
            plan = Plan(self._files, [each for each in self._ledger.newest("map") if each.variant == self._variant])
            taken = {commit.number for commit in plan.reused.values()}
            numbers = (number for number in count() if number not in taken)
            splits = self._workers.splits(self._job, plan)
            self._map(plan.reused, [MapTask(next(numbers), split, self._variant) for split in splits])

    def _map_listed(self) -> None:
        if not self._job.input_format.keeps_keys:
            label(self._listings, self._job.input_format.copies)
        if isinstance(self._job, ScanJob):
            self._job.see_input(lambda: labelled_contents(self._listings))
        done, left, kind = {}, [], ScannedMapTask if self._scans else LabelledMapTask
        for number, (split, file, labels) in enumerate(self._listings):
            variant = digest_of(self._variant, file.name, [(place[1:], label) for place, label in labels.items()])
            task = kind(number, split, variant, listing=file, labels=labels)
            if (commit := self._phases.committed(task)) and self._still_holds(commit, task):
                done[split.position] = commit
            else:
                left.append(task)
        if self._scans and self._lost_input:
            gone, known = self._scans.count_gone(np.concatenate(list(map(needed_by, self._listings))))
            if not known or are_too_many(gone, known):
                raise self._lost_input
        if self._scans and left:
            self._scan_for(cast(list[ScannedMapTask], left), self._scans)
        self._map(done, left)

    def skipped(self) -> Iterator[Skipped]:
        for listing, commit in zip(self._listings, self.maps, strict=False):
            if commit.counters.get("files_skipped") or commit.counters.get("copies_skipped"):
                yield from skipped_in(listing)

    def commits_to_keep(self) -> list[Commit]:
        """Of the listings and scans. The maps now hold what was scanned, so of a scan only its errors stay."""
        return [
            replace(commit, files={name: size for name, size in commit.files.items() if not name.startswith("scan")})
            for commit in (*self.lists, *self._ledger.newest("scan"))
        ]

    def _list(self) -> None:
        job, copies = self._job, self._job.input_format.copies
        variant = WITH_DIGESTS if self._scans or copies else ""
        plan = Plan(self._files, [commit for commit in self._ledger.newest("list") if commit.variant == variant])
        splits = {position: plan.split_at(position) for position in plan.reused}
        commits = dict(plan.reused)
        if new := self._workers.splits(job, plan):
            # To list first is to read the input twice. Over a network that is slow, and a first run gains little.
            reads_over_network = plan.is_remote or not self._workers.is_one_machine
            scans_as_it_lists = bool(self._scans and reads_over_network and not (copies or self._ledger.manifest))
            tasks: list[Task] = []
            for number, split in enumerate(new):
                bases, earlier = plan.first_bases(split), self._ledger.stored(plan.outdated_for(split), "listing")
                task = ListAndScanTask(number, split, variant, bases=bases)
                tasks.append(task if scans_as_it_lists else ListTask(number, split, bases, earlier, variant))
            if scans_as_it_lists:
                self._prepare_scan()
            made = self._phases.perform(self._workers.mappers(job, one_cpu=not scans_as_it_lists), tasks)
            splits |= {split.position: split for split in new}
            commits |= {split.position: commit for split, commit in zip(new, made, strict=True)}
        self.lists = [commits[position] for position in sorted(commits)]
        files = self._ledger.stored(self.lists, "listing")
        self._listings = [Listing(splits[at], file, {}) for at, file in zip(sorted(splits), files, strict=True)]

    def _still_holds(self, commit: Commit, task: LabelledMapTask) -> bool:
        sees_paths = defines(self._job, "map_batch") and "source" in self._job.input_columns
        holds_paths = sees_paths or commit.file("errors") or commit.damage
        return not commit.try_again and not (holds_paths and commit.bases != task.split.bases)

    def _scan_for(self, tasks: list[ScannedMapTask], scans: Scans) -> None:
        scans.take_new_commits()
        needed = [needed_by(self._listings[task.number]) for task in tasks]
        if scan_tasks := [
            ScanTask(task.number, task.split, os.urandom(6).hex(), listing=task.listing, rows=rows)
            for task, rows in zip(tasks, scans.rows_to_scan(needed), strict=True)
            if len(rows)
        ]:
            self._prepare_scan()
            self._phases.perform(self._workers.mappers(self._job), scan_tasks)
            scans.take_new_commits()
        for task, digests in zip(tasks, needed, strict=True):
            task.scans, task.failures = scans.files_with(digests), scans.failures_among(digests)
            self._phases.fresh_records += scans.count_fresh(digests)

    def _prepare_scan(self) -> None:
        assert isinstance(self._job, ScanJob)
        self._phases.prepare()
        self._job.prepare_scan(self._workers)
        self._phases.prepare()  # which records what the job now says of itself

    def _map(self, done: dict[Position, Commit], tasks: Sequence[MapTask]) -> None:
        self._phases.count_errors_in(done.values())
        if tasks:
            self._phases.prepare()
            made = self._phases.perform(self._workers.mappers(self._job, one_cpu=bool(self._scans)), tasks)
            done = done | {task.split.position: commit for task, commit in zip(tasks, made, strict=True)}
            for counters in (Counter(commit.counters) for commit in made if not self._scans):
                self._phases.fresh_records += counters["records_done"] - counters["copies_skipped"]
        self.maps = [done[position] for position in sorted(done)]
