"""Changing the rows of a stored output in place, so that it opens and reruns as before."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO, Protocol, cast

import pyarrow as pa

from facereduce.cluster.core.options import Options
from facereduce.cluster.core.version import ABOUT, FORMAT_VERSION
from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.writers import BY_SUFFIX, Parquet
from facereduce.cluster.output import guards
from facereduce.cluster.output.layout import ATTEMPT_FILE, STATUS, Workspace, read_record, read_with_copy, write_record
from facereduce.cluster.output.ledger import Commit, Ledger
from facereduce.cluster.output.result import merged_parts, part_schema, read_part
from facereduce.cluster.storage.location import Location


class Edit(Protocol):
    """Each method must give the same when it is applied again, since an edit that was killed is begun anew."""

    def rows(self, rows: pa.Table) -> pa.Table: ...

    def about(self, about: dict[str, Any]) -> dict[str, Any]: ...

    def counters(self, rows: pa.Table) -> dict[str, int]:
        """Those of the job's counters that follow from the rows."""

    def written_file(self, path: str, content: Callable[[], bytes]) -> bytes | bool:
        """For a file that the job wrote: True to leave it, False to delete it, or what it is to hold."""


class StoredOutput:
    """Unlike `Result`, it opens one that is unfinished."""

    def __init__(self, output: Location, workspace: Workspace, run: dict[str, Any]) -> None:
        self.location, self._workspace = output, workspace
        self.job: str = run["job"]
        self.about: dict[str, Any] = run["about"]
        self.state = workspace.state  # as `begin_at` gets it

    @classmethod
    def at(cls, output: Location) -> "StoredOutput | None":
        workspace = Workspace.holding(output)
        run = read_with_copy(workspace.run_record)
        return cls(output, workspace, run) if run else None

    def batches(self) -> Iterator[pa.Table]:
        folder = self._workspace.folder
        for entry in sorted(folder.files(lambda name: not ATTEMPT_FILE.fullmatch(name), recursive=False)):
            yield from read_part(folder / entry.name, entry.size)

    def revise(self, edit: Edit) -> None:
        """Kept map output and attempts' leftovers are deleted, since they hold the rows in other forms."""
        workspace = self._workspace
        with Ledger.open(workspace.output, private=False, overwrite=False) as ledger:
            ledger.reopen()
            if not ledger.run.get("revising"):
                if workspace.merges:
                    guards.refuse_changed_file(workspace.output, ledger.run.get("merged"))
                ledger.record(revising={"succeeded": bool(workspace.success.stat())})
            workspace.success.delete()
            (workspace.state / STATUS).delete()  # the cause of a failure may quote what is being taken out
            ledger.record(about=edit.about(ledger.run["about"]))
            commits = [
                each for phase in ("map", "reduce") for each in ledger.commits(phase) if not each.file("shuffle")
            ]
            for commit in commits:
                self._revise_files(commit, edit, ledger)
                self._revise_part(commit, edit)
            manifest = read_record(workspace.manifest)
            if manifest and commits:
                commits += self._revise_whole(manifest, commits, edit, ledger)
            elif manifest:
                write_record(workspace.manifest, manifest | {"about": ledger.run["about"]})
            if commits or not manifest:
                ledger.keep_only(commits)
            if ledger.run["revising"]["succeeded"]:
                workspace.success.write(b"")
            ledger.record(revising=None)

    def _revise_files(self, commit: Commit, edit: Edit, ledger: Ledger) -> None:
        if not (folder := self._workspace.files_folder) or not ledger.written:
            return
        kept = []
        for file in commit.written:
            verdict = edit.written_file(file.path, (folder / file.path).read) if (folder / file.path).stat() else False
            if verdict is False:
                ledger.written.delete(file.path)
                continue
            if isinstance(verdict, bytes):
                (folder / file.path).write(verdict)
            kept.append(file)
        commit.written = kept

    def _revise_part(self, commit: Commit, edit: Edit) -> None:
        if not (name := commit.file("part")) or not (entry := (part := self._workspace.home(name)).stat()):
            return
        schema, before = part_schema(part, entry.size), list(read_part(part, entry.size))
        after, stored = list(map(edit.rows, before)), json.loads((schema.metadata or {})[ABOUT])
        about = edit.about(stored["about"])
        if about != stored["about"] or not all(map(pa.Table.equals, before, after)):
            schema = schema.with_metadata({ABOUT: json.dumps(stored | {"about": about})})
            _replace(
                part,
                self._workspace.staging / "revised",
                lambda stream: Parquet(1 << 20)(stream, schema, filter(len, after)),
            )
        commit.files[name] = cast(Any, part.stat()).size
        totals = sum(map(Counter, map(edit.counters, after)), Counter())
        commit.counters |= {counter: totals[counter] for counter in edit.counters(schema.empty_table())}
        commit.counters["records_out"] = sum(map(len, after))

    def _revise_whole(
        self, manifest: dict[str, Any], commits: list[Commit], edit: Edit, ledger: Ledger
    ) -> list[Commit]:
        """The manifest and the merged file. Gives the commit of that file."""
        workspace, sizes = self._workspace, {name: size for each in commits for name, size in each.files.items()}
        manifest["parts"] = {name: sizes.get(name, size) for name, size in manifest["parts"].items()}
        manifest["about"] = ledger.run["about"]
        parts, merges = (
            [(workspace.home(name), size) for name, size in manifest["parts"].items()],
            ledger.commits("merge"),
        )
        if parts:
            schema = part_schema(*parts[0])
            for counter in "records_out", *edit.counters(schema.empty_table()):
                manifest["counters"][counter] = sum(commit.counters.get(counter, 0) for commit in commits)
        if parts and merges:
            about = {"format": FORMAT_VERSION, "job": self.job, "about": manifest["about"]}
            schema, checked = schema.with_metadata({ABOUT: json.dumps(about)}), []

            def merge(stream: BinaryIO) -> None:
                checked.append(guards.ChecksumWriter(stream, workspace.output))
                rows = merged_parts(parts, manifest["sort_column"], Options.sort_memory)
                BY_SUFFIX[workspace.output.suffix](cast(BinaryIO, checked[0]), schema, rows)

            _replace(workspace.output, workspace.staging / "revised", merge)
            size = cast(Any, workspace.output.stat()).size
            merges[0].files, merges[0].crc32 = dict.fromkeys(merges[0].files, size), checked[0].crc32
            ledger.record(merged={"size": size, "modified": None, "crc32": checked[0].crc32})
        write_record(workspace.manifest, manifest)
        return merges


def revise_file(file: InputFile, tables: Iterable[pa.Table], edit: Edit) -> None:
    """For a merged file that is without its work folder. `tables` are its rows."""
    rest = map(edit.rows, tables)
    if (first := next(rest, None)) is None:
        return
    schema = first.schema
    if file.location.suffix == ".parquet":
        stored = json.loads((part_schema(file.location, file.size).metadata or {}).get(ABOUT, "{}"))
        schema = schema.with_metadata({ABOUT: json.dumps(stored | {"about": edit.about(stored.get("about", {}))})})
    writer, staged = BY_SUFFIX[file.location.suffix], file.location.parent / f".{file.location.name}.revised"
    _replace(file.location, staged, lambda stream: writer(stream, schema, chain([first], rest)))


def _replace(target: Location, staged: Location, write: Callable[[BinaryIO], None]) -> None:
    staged.delete()
    with staged.create(private=target.is_private()) as stream:
        write(stream)
    staged.move(target)
