"""The one object that the commands talk to."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, Literal

from facereduce import FacereduceError
from facereduce.jobs.library import finding
from facereduce.jobs.library.photo_search import PhotoSearch
from facereduce.jobs.library.status import status_of
from facereduce.jobs.library.wording import action_in_words, changes_in_words, status_lines
from facereduce.jobs.results.names import tidy_name
from facereduce.jobs.store import actions
from facereduce.jobs.store.roots import as_list, save_export
from facereduce.jobs.store.rows import all_rows, face_rows
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.verdicts import Kind
from facereduce.models.pipeline.catalogue import Path
from facereduce.toolkit import Location, Options, rows_of

Row = dict[str, Any]
Point = tuple[float, float]
LONGEST_NAME = 200


class Library:
    """It holds nothing open between calls, so threads and processes may share one. See docs/library.md."""

    def __init__(self, folder: Path) -> None:
        self.location = Location.parse(folder)

    def __repr__(self) -> str:
        return f"Library({str(self.location)!r})"

    def update(self, *photos: Path | Sequence[Path], **options: Any) -> Row:
        """Takes the options of the command, and those of `run`. Gives the `status`, with what has `changed`."""
        from facereduce.jobs.library.update import Update

        own = {each.name: options.pop(each.name) for each in fields(Update) if each.name in options}
        own |= {name: as_list(own.get(name)) for name in ("gallery", "scan", "drop")}
        own["photos"] = [path for each in (*photos, own.get("photos")) for path in as_list(each)]
        Options(**options)  # which refuses an unknown one
        before, after = Update(**own, engine=options).perform(self.location)
        changed = {name: count - before[name] for name, count in after.items() if isinstance(count, int)}
        if not options.get("quiet"):
            print(changes_in_words(changed), *status_lines(after, self.location), sep="\n", file=sys.stderr)
        return after | {"changed": changed}

    def status(self) -> Row:
        with Store.open(self.location) as store:
            return status_of(store)

    def people(self) -> list[Row]:
        """And then the groups, each with the most photos first."""
        with self._reading() as store:
            return [person.as_row() for person in finding.people(store)] + finding.groups(store)

    def person(self, name: str) -> Row:
        with self._reading() as store:
            return finding.people(store, store.decisions.person(name))[0].as_row()

    def photos(
        self,
        with_people: str | Sequence[str] = (),
        date: str | None = None,
        folder: str | None = None,
        group: int | None = None,
        copy_to: Path | None = None,
    ) -> list[Row]:
        """The rows of those that show all these people, oldest first. Of copies, only the best is given."""
        with self._reading() as store:
            owners = [store.decisions.person(name) for name in as_list(with_people)]
            owners += [] if group is None else [finding.owner_of(store, group)]
            places = PhotoSearch(store, owners, date and str(date), folder).all()
            rows = [
                row | {"path": place.path} for row, place in zip(rows_of(face_rows(store, places)), places, strict=True)
            ]
        if copy_to:
            from facereduce.jobs.library.album import copy_photos

            copy_photos(places, Location.parse(copy_to), self.location)
        return rows

    def rows(self) -> Iterator[Row]:
        """One for each photo that is there, as `cat` prints them."""
        with Store.open(self.location) as store:
            yield from (row for table in all_rows(store) for row in rows_of(table))

    def name(self, name: str, group: int | None = None, photo: Path | None = None, at: Point | None = None) -> int:
        """Confirms a group's faces, or one face, as this person. Gives how many faces that was."""
        name = checked_name(name)
        with self._deciding() as store:
            sys.stderr.writelines(f"{remark}\n" for remark in remarks_on_name(store, name))
            faces = finding.faces_meant(store, group, photo, at)
            actions.name(store.decisions, [face for face, _ in faces], name)
        return len(faces)

    def reject(self, photo: Path, at: Point) -> str:
        """The face is not the person that it is named as. Gives that name."""
        with self._deciding() as store:
            [(face, person)] = finding.faces_meant(store, None, photo, at)
            if not (name := store.decisions.names().get(person or 0)):
                raise FacereduceError(f"the face at {at[0]:g}, {at[1]:g} in {photo} has no name.")
            actions.say_of(store.decisions, Kind.IS_NOT, {person: [face]})
        return name

    def ignore(self, group: int | None = None, photo: Path | None = None, at: Point | None = None) -> int:
        """The faces are a stranger's. They get no name, and their group is not shown again."""
        with self._deciding() as store:
            faces = finding.faces_meant(store, group, photo, at)
            actions.say_of(store.decisions, Kind.IGNORED, {None: [face for face, _ in faces]})
        return len(faces)

    def rename(self, old: str, new: str) -> bool:
        """Onto a name that exists, it merges the two. Gives whether it did."""
        new = checked_name(new)
        with self._deciding() as store:
            return actions.rename(store.decisions, old, new)

    def undo(self) -> str:
        """Takes back the last decision, and says what that was."""
        with self._deciding() as store:
            undone = actions.undo(store.decisions)
        if undone.kind == "forget":
            raise FacereduceError("forgetting cannot be undone. Another `undo` takes back the decision before it.")
        return action_in_words(undone)

    def forget(self, name: str, yes: bool = False) -> None:
        """Prints what it removes, here and in every export. Without `yes`, it only shows that."""
        from facereduce.jobs.forget.command import print_section
        from facereduce.jobs.library.forgetting import forget

        with Store.open(self.location) as store:
            forget(store, name, yes, print_section)

    def about(self) -> Row:
        """Its models and options, with its status."""
        with Store.open(self.location) as store:
            options = {
                name: value for name, value in vars(store.settings).items() if name not in ("models", "measured")
            }
            return store.settings.models | options | status_of(store)

    def skipped(self) -> Iterator[Row]:
        """The files in which it found no photo."""
        from facereduce.jobs.library.listing import files_where

        with Store.open(self.location) as store:
            files = files_where(store, "is_here AND state IS NULL AND files.id NOT IN (SELECT file FROM places)")
        return (
            {"key": each.id, "source": str(each.location), "reason": "it is not a photo"} for each in files.values()
        )

    def find(self, photo: Path, top: int | None = None) -> list[Row]:
        """As the command of that name."""
        from facereduce.jobs.faces.find import find

        return [found._asdict() for found in find(self.results(embeddings=True), os.fspath(photo), top)]

    def export(
        self, kind: Literal["faces", "crops", "xmp"], output: Path, short_names: bool = False, **options: Any
    ) -> None:
        """As the command of that name. It takes the options of `run`."""
        from facereduce import run
        from facereduce.jobs.export.crops import ExportCrops
        from facereduce.jobs.export.table import export_faces
        from facereduce.jobs.export.xmp import ExportXmp

        if kind not in ("faces", "crops", "xmp"):
            raise FacereduceError(f"an export is of faces, crops or xmp, not {kind}")
        rows = self.results(output)
        if kind == "faces":
            export_faces(rows, os.fspath(output), **options)
        else:
            run(ExportCrops(rows) if kind == "crops" else ExportXmp(rows, short_names), rows, output, **options)

    def report(self, output: Path, **options: Any) -> None:
        """As the command of that name."""
        from facereduce.jobs.report.page import write_report

        write_report(self.results(output), os.fspath(output), library=self.location, **options)

    def results(self, output: Path | None = None, embeddings: bool = False) -> str:
        """The path of its rows as they are now, for any job that reads face results. `forget` will reach `output`."""
        from facereduce.jobs.library.as_results import written_rows

        if output:
            self.note_export(output)
        with Store.open(self.location) as store:
            return written_rows(store, embeddings).path

    def note_export(self, output: Path) -> None:
        """Has `forget` reach an output that is about to be made from this library."""
        from facereduce.jobs.library.folder import holds

        if holds(self.location, location := Location.parse(output)):
            raise FacereduceError(f"{location} would lie in the library. Write it elsewhere.")
        with Store.open(self.location) as store:
            save_export(store.decisions, location)

    @contextmanager
    def _reading(self) -> Iterator[Store]:
        with Store.open(self.location) as store, store.catalogue.transaction(writes=False):
            yield store

    @contextmanager
    def _deciding(self) -> Iterator[Store]:
        with Store.open(self.location) as store:
            yield store
            store.catch_up()


def remarks_on_name(store: Store, name: str) -> list[str]:
    was_forgotten = store.decisions.forgotten_names().has_name(name)
    return [f"{name} was forgotten, and earlier exports will still leave that name out."] if was_forgotten else []


def checked_name(name: str) -> str:
    if name != name.encode(errors="replace").decode():
        raise FacereduceError(f"the name {name!r} is not UTF-8.")
    if not (tidy := tidy_name(name)) or len(tidy) > LONGEST_NAME:
        raise FacereduceError(f"a name has from 1 to {LONGEST_NAME} characters.")
    return tidy
