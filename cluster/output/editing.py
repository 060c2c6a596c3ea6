"""Changing the rows of a stored output, so that it opens and reruns as before."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, BinaryIO, Protocol, cast

import pyarrow as pa

from facereduce.cluster.core.errors import LostFile, UsersFileError
from facereduce.cluster.core.options import Options
from facereduce.cluster.core.version import ABOUT, FORMAT_VERSION
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.writers import BY_SUFFIX, Parquet
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.files import OutputFile
from facereduce.cluster.output.layout import JOBS_FILE, MERGED, STATUS, Workspace
from facereduce.cluster.output.ledger import Ledger
from facereduce.cluster.output.merged_file import staging_merged
from facereduce.cluster.output.result import StoredFile, merged_parts
from facereduce.cluster.storage.location import Location


class Edit(Protocol):
    """Each method must give the same when it is applied again, since an edit that was killed is begun anew."""

    def rows(self, rows: pa.Table) -> pa.Table:
        """It also gets a `ScanJob`'s scans."""

    def about(self, about: dict[str, Any]) -> dict[str, Any]: ...

    def counters(self, rows: pa.Table) -> dict[str, int]:
        """Those of the job's counters that follow from the rows."""

    def drops_file(self, path: str, note: Any) -> bool:
        """For one that the job wrote. It is deleted only if it is as it was written."""


class StoredOutput:
    """Unlike `Result`, it opens one that is unfinished, and sees what is waiting in staging."""

    def __init__(self, output: Location, ledger: Ledger) -> None:
        self.location, self._ledger, self._run = output, ledger, ledger.run_with_results or ledger.run
        self.job: str = self._run["job"]
        self.about: dict[str, Any] = self._run["about"]
        self.state = ledger.workspace.state  # as `begin_at` gets it

    @classmethod
    def at(cls, output: Location) -> "StoredOutput | None":
        ledger = Ledger(Workspace.holding(output))
        return cls(output, ledger) if ledger.run else None

    def batches(self) -> Iterator[pa.Table]:
        """Its rows, and the scans that have none yet."""
        if not (ledger := self._ledger).commits:
            ledger.load(self._run)
        behind_rows = set(ledger.stored((commit for commit in ledger.commits if commit.file("part")), "scan"))
        return (table for file in _files_of_rows(ledger) if file not in behind_rows for table in file.tables())

    def published_rows(self) -> Iterator[pa.Table]:
        """Those of its result alone, less any part that is damaged."""
        for part in _published_parts(self._ledger):
            with suppress(LostFile):
                yield from part.tables()

    def written_files(self) -> dict[str, OutputFile]:
        """By their paths in the folder."""
        files = self._ledger.published.items()
        return {name.removeprefix(JOBS_FILE): file for name, file in files if name.startswith(JOBS_FILE)}

    def edited_file(self) -> Location | None:
        """A merged file or a part that is not as it was written, for which `revise` would refuse."""
        try:
            self._ledger.refuse_edited_files()
        except UsersFileError as error:
            return error.args[0]
        return None

    def revise(self, edit: Edit) -> None:
        with Ledger.open(self._ledger.workspace.output) as ledger:
            ledger.refuse_edited_files()
            run = ledger.run_with_results or ledger.run
            ledger.begin(run | {"revising": True, "about": edit.about(run["about"])})
            _Revision(ledger, edit).perform()
            ledger.record(revising=False)


class _Revision:
    """All else that runs have left is deleted, such as map output, since it holds the rows in other forms."""

    def __init__(self, ledger: Ledger, edit: Edit) -> None:
        self._ledger, self._workspace, self._edit = ledger, ledger.workspace, edit
        self._rewritten: dict[str, StoredFile] = {}  # by the former name
        self._counters: dict[str, dict[str, int]] = {}  # the same

    def perform(self) -> None:
        ledger, workspace = self._ledger, self._workspace
        (workspace.state / STATUS).delete()  # the cause of a failure may quote what is being taken out
        for file in _files_of_rows(ledger):
            self._revise_rows(file)
        files = {name: self._revised(file) for name, file in ledger.published.items() if not self._drops(file)}
        manifest = ledger.manifest and self._revised_manifest(ledger.manifest)
        if manifest and manifest["parts"] and MERGED in files:
            files[MERGED] = self._merged(manifest)
        kept = [self._revised_commit(commit, files) for commit in ledger.commits if self._is_kept(commit)]
        for commit in kept:
            ledger.add(commit)
        ledger.publish(list(files.values()), manifest, bool(workspace.success.stat()), overwrite=True, spared={})
        ledger.keep_only(kept)

    def _is_kept(self, commit: Commit) -> bool:
        is_waiting = not all(map(self._ledger.is_published, commit.written))
        return not (commit.file("shuffle") or commit.phase == "merge" or is_waiting)

    def _revise_rows(self, file: StoredFile) -> None:
        before = list(file.tables())
        after, schema = list(map(self._edit.rows, before)), _with_edited_about(file.schema(), self._edit)
        self._rewritten[file.name] = file
        if not schema.equals(file.schema(), check_metadata=True) or not all(map(pa.Table.equals, before, after)):
            role, number, rest = file.name.split("-")
            staged = self._workspace.staged(f"{role}-{number}-{os.urandom(6).hex()}{os.path.splitext(rest)[1]}")
            with staged.create(file.location.is_private()) as stream:
                Parquet(1 << 20)(stream, schema, filter(len, after))
                self._rewritten[file.name] = StoredFile(staged, stream.tell())
        totals = Counter(self._edit.counters(schema.empty_table()) | {"records_out": sum(map(len, after))})
        for rows in after:
            totals.update(self._edit.counters(rows))
        self._counters[file.name] = dict(totals)

    def _drops(self, file: OutputFile) -> bool:
        return file.name.startswith(JOBS_FILE) and self._edit.drops_file(file.name.removeprefix(JOBS_FILE), file.note)

    def _revised(self, file: OutputFile) -> OutputFile:
        part = self._rewritten.get(file.name)
        return OutputFile(part.name, part.name, part.size) if part else file

    def _revised_commit(self, commit: Commit, files: dict[str, OutputFile]) -> Commit:
        sizes = dict(commit.files)
        for name in commit.files.keys() & self._rewritten.keys():
            del sizes[name]
            sizes[self._rewritten[name].name] = self._rewritten[name].size
        counters = commit.counters | self._counters.get(commit.file("part") or "", {})
        written = [files[file.name] for file in commit.written if file.name in files]
        return replace(commit, files=sizes, written=written, counters=counters)

    def _revised_manifest(self, manifest: dict[str, Any]) -> dict[str, Any]:
        manifest = manifest | {"spared": []}  # whose paths may hold what is being taken out
        totals: Counter[str] = Counter()
        parts = {}
        for name, size in manifest["parts"].items():
            totals.update(self._counters.get(name, {}))
            part = self._rewritten.get(name, StoredFile(self._workspace.home(name), size))
            parts[part.name] = part.size
        run = self._ledger.run | {"revising": False}
        return manifest | {"about": run["about"], "run": run, "parts": parts, "counters": manifest["counters"] | totals}

    def _merged(self, manifest: dict[str, Any]) -> OutputFile:
        parts = [StoredFile(self._ledger.place_of(name), size) for name, size in manifest["parts"].items()]
        output, schema = self._workspace.output, with_about(parts[0].schema(), manifest["about"])
        rows = merged_parts(parts, manifest["sort_column"], Options.sort_memory, manifest.get("keeps_order", False))
        with staging_merged(self._workspace, os.urandom(6).hex(), output.is_private()) as merged:
            BY_SUFFIX[output.suffix](cast(BinaryIO, merged), schema, rows)
        return merged.file


def revise_file(file: InputFile, tables: Iterable[pa.Table], edit: Edit) -> None:
    """For a merged file that is without its work folder. `tables` are its rows."""
    rest = map(edit.rows, tables)
    if (first := next(rest, None)) is None:
        return
    is_parquet = file.location.suffix == ".parquet"
    schema = _with_edited_about(StoredFile(file.location, file.size).schema(), edit) if is_parquet else first.schema
    with file.location.replacing(file.location.is_private()) as stream:
        BY_SUFFIX[file.location.suffix](stream, schema, chain([first], rest))


def _published_parts(ledger: Ledger) -> list[StoredFile]:
    published = (StoredFile(ledger.workspace.home(name), file.size) for name, file in ledger.published.items())
    return [part for part in published if part.name.startswith("part-") and part.location.stat()]


def _files_of_rows(ledger: Ledger) -> list[StoredFile]:
    parts = _published_parts(ledger)
    return list(dict.fromkeys([*parts, *ledger.stored(ledger.commits, "part"), *ledger.stored(ledger.commits, "scan")]))


def _with_edited_about(schema: pa.Schema, edit: Edit) -> pa.Schema:
    stored = json.loads((schema.metadata or {}).get(ABOUT, "{}"))
    return with_about(schema, edit.about(stored.get("about", {})))


def with_about(schema: pa.Schema, about: dict[str, Any]) -> pa.Schema:
    stored = json.loads((schema.metadata or {}).get(ABOUT, "{}"))
    return schema.with_metadata({ABOUT: json.dumps((stored or {"format": FORMAT_VERSION}) | {"about": about})})
