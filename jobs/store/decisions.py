"""`decisions.sqlite`: what people have decided. It is the only file of a library that cannot be made again.

A verdict knows its face by the photo's digest and a box, so it outlives moves, the catalogue and the models.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from enum import StrEnum
from typing import NamedTuple

from facereduce import FacereduceError
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.jobs.results.names import whole_name
from facereduce.jobs.results.spots import SAME_BOX
from facereduce.jobs.store.database import LISTED, Database, listed
from facereduce.models.images.regions import Area

FILE_NAME, BACKUPS = "decisions.sqlite", "decisions-*.backup"
_VERSION_1 = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE roots (id INTEGER PRIMARY KEY AUTOINCREMENT, store TEXT NOT NULL, path BLOB NOT NULL, is_file INTEGER);
CREATE TABLE exports (store TEXT NOT NULL, path BLOB NOT NULL, PRIMARY KEY (store, path) ON CONFLICT REPLACE);
CREATE TABLE actions (id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, person INTEGER, time REAL NOT NULL);
CREATE TABLE people (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, whole_name TEXT NOT NULL,
    became INTEGER  -- to be renamed is to become another person, so the former name still leads to them
);
CREATE INDEX people_by_name ON people (whole_name);
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY, action INTEGER,  -- none if it came from a tag or a gallery's corrections
    digest TEXT NOT NULL, source TEXT NOT NULL, width INTEGER NOT NULL, height INTEGER NOT NULL,
    x1 REAL NOT NULL, y1 REAL NOT NULL, x2 REAL NOT NULL, y2 REAL NOT NULL, kind TEXT NOT NULL, person INTEGER
);
CREATE INDEX verdicts_by_digest ON verdicts (digest);
CREATE INDEX verdicts_by_box ON verdicts (x1, y1);
CREATE INDEX verdicts_by_source ON verdicts (source);
CREATE INDEX verdicts_by_action ON verdicts (action);
CREATE INDEX verdicts_by_person ON verdicts (person);
CREATE TABLE portraits (
    digest TEXT PRIMARY KEY, source TEXT NOT NULL, person INTEGER NOT NULL, model TEXT NOT NULL, embedding BLOB NOT NULL
);
CREATE INDEX portraits_by_person ON portraits (person);
-- The subject is a digest or a person, that the catalogue is to look at again.
CREATE TABLE changes (subject PRIMARY KEY, revision INTEGER NOT NULL);
CREATE INDEX changes_by_revision ON changes (revision);
"""
_FACE = "digest, source, width, height, x1, y1, x2, y2"


class Kind(StrEnum):
    IS = "is"
    IS_NOT = "is not"
    NOBODY = "nobody"  # it gets no name, and may be grouped
    IGNORED = "ignored"  # nor is its group shown
    FORGOTTEN = "forgotten"


class Face(NamedTuple):
    digest: str
    source: str  # where its photo was seen, with its path in any archive
    width: int
    height: int
    x1: float
    y1: float
    x2: float
    y2: float

    @property
    def box(self) -> list[float]:
        return [self.x1, self.y1, self.x2, self.y2]

    @property
    def area(self) -> Area:
        return Area.of_box(self.box, (self.width, self.height))

    def has_pixels_of(self, other: "Face") -> bool:
        """The proof is that the detector found the very same box. In the same place, another processor's will do."""
        gap = max(abs(own - theirs) for own, theirs in zip(self.box, other.box, strict=True))
        is_same_box = gap <= SAME_BOX if self.source == other.source else not gap and any(edge % 1 for edge in self.box)
        return is_same_box and (self.width, self.height) == (other.width, other.height)


class Verdict(NamedTuple):
    """They sort with the one that counts most last: the user's own come after those that were brought in."""

    action: int  # 0 for one that was brought in
    id: int
    face: Face
    kind: Kind
    person: int | None


class Decisions(Database):
    migrations = [_VERSION_1]
    pragmas = "PRAGMA synchronous = EXTRA"  # and no write-ahead log, so that the file alone holds every decision
    if_damaged = "Restore it from a backup."

    def before_migration(self, version: int) -> None:
        self.copy_to(self.path.with_name(BACKUPS.replace("*", str(version))))

    # People

    def names(self) -> dict[int, str]:
        return dict(self.rows("SELECT id, name FROM people WHERE became IS NULL"))

    def successors(self) -> dict[int, int]:
        """For each person who was renamed or merged, who they are now."""
        became = dict(self.rows("SELECT id, became FROM people WHERE became IS NOT NULL"))
        for person in became:
            while became[person] in became:
                became[person] = became[became[person]]
        return became

    def with_former(self, person: int) -> list[int]:
        return [person, *(former for former, now in self.successors().items() if now == person)]

    def find(self, name: str) -> int | None:
        return self.value("SELECT id FROM people WHERE whole_name = ? AND became IS NULL", whole_name(name))

    def person(self, name: str) -> int:
        if person := self.find(name):
            return person
        names = {whole_name(each): each for each in self.names().values()}
        like = [each for each in names if whole_name(name) in each] + get_close_matches(whole_name(name), names)
        hint = f" Did you mean {names[like[0]]}?" if like else " `facereduce library people` lists them."
        raise FacereduceError(f"nobody in {self.path.parent} is called {name}.{hint}")

    def find_or_add(self, name: str) -> int:
        return self.find(name) or self._add_person(name)

    def person_brought_in_as(self, name: str) -> int | None:
        """Tags and galleries may still have a former name. None if it is to be forgotten."""
        if self.forgotten_names().has_name(name):
            return None
        former = self.value("SELECT max(id) FROM people WHERE whole_name = ?", whole_name(name))
        return self.find(name) or former or self._add_person(name)

    def forgotten_names(self) -> Forgotten:
        return Forgotten(*self.setting("forgotten", ()))

    def _add_person(self, name: str) -> int:
        return self.run("INSERT INTO people (name, whole_name) VALUES (?, ?)", name, whole_name(name))

    # Verdicts

    def verdicts_on(self, digests: Iterable[str]) -> list[Verdict]:
        return self.verdicts(f"digest IN {LISTED}", listed(digests))

    def verdicts(self, condition: str, *parameters: object) -> list[Verdict]:
        rows = self.rows(f"SELECT action, id, kind, person, {_FACE} FROM verdicts WHERE {condition}", *parameters)
        return sorted(
            Verdict(action or 0, id, Face(*face), Kind(kind), person) for action, id, kind, person, *face in rows
        )

    def give(self, faces: Iterable[Face], kind: Kind, person: int | None = None, action: int | None = None) -> None:
        rows = [(action or None, *face, kind, person) for face in faces]
        self.executemany("INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self.note_changes({digest for _, digest, *_ in rows})

    def bring_in(self, face: Face, name: str | None) -> bool:
        """A name from a tag or a correction, unless that face was last brought in with it. Gives whether it is new."""
        if (person := name and self.person_brought_in_as(name)) is None and name:
            return False
        on_face = self.verdicts("digest = ? AND action IS NULL", face.digest)
        earlier = [each.person for each in on_face if each.face.area.coincides_with(face.area)]
        if is_new := earlier[-1:] != [person]:
            self.give([face], Kind.IS if person else Kind.NOBODY, person or None)
        return is_new

    def has_verdicts(self) -> bool:
        return bool(self.value("SELECT 1 FROM verdicts LIMIT 1"))

    def carry_over(self, faces: list[Face], there_before: list[Face]) -> None:
        """To a photo's faces, from another content with the same pixels, as when its tags were edited."""
        for face in faces:
            decided = self.verdicts("source = ? OR (x1 = ? AND y1 = ?)", face.source, face.x1, face.y1)
            others = (each for each in (*there_before, *(each.face for each in decided)) if each.digest != face.digest)
            for digest in {other.digest for other in others if face.has_pixels_of(other)}:
                self.copy_verdicts(digest, face.digest, face.source)

    def copy_verdicts(self, digest: str, to_digest: str, source: str) -> None:
        there = {(each.action, *each.face.box, each.kind, each.person) for each in self.verdicts_on([to_digest])}
        for action, _, face, kind, person in self.verdicts_on([digest]):
            if (action, *face.box, kind, person) not in there:
                self.give([face._replace(digest=to_digest, source=source)], kind, person, action)

    # Actions

    @contextmanager
    def action(self, kind: str, person: int | None = None) -> Iterator[int]:
        with self.transaction():
            yield self.run("INSERT INTO actions VALUES (NULL, ?, ?, ?)", kind, person, time.time())

    def rename(self, person: int, name: str) -> None:
        with self.action("rename", person):
            target = other if (other := self.find(name)) and other != person else self._add_person(name)
            self._set_successor(person, target)

    def undo(self) -> str:
        """Says what it took back."""
        with self.transaction():
            last = self.rows("SELECT id, kind, person FROM actions ORDER BY id DESC LIMIT 1")
            if not last:
                raise FacereduceError("there is no decision to undo. Names from tags and galleries are not undone.")
            action, kind, person = last[0]
            name, faces = (
                self.value("SELECT name FROM people WHERE id = ?", person),
                self.verdicts("action = ?", action),
            )
            self.run("DELETE FROM actions WHERE id = ?", action)
            if kind != "forget":
                self.run("DELETE FROM verdicts WHERE action = ?", action)
                self.note_changes({each.face.digest for each in faces})
                self._drop_if_unused(self._take_back_name(person, name) if kind == "rename" else person)
        if kind == "forget":
            raise FacereduceError("forgetting cannot be undone. Another `undo` takes back the decision before it.")
        count = len({tuple(each.face.box) for each in faces})
        what = "a face" if count == 1 else f"{count:,} faces"
        told = {
            "name": f"naming {what} as {name}",
            "reject": f"rejecting {what} as {name}",
            "rename": f"renaming {name}",
        }
        return told.get(kind, f"ignoring {what}")

    def forget(self, person: int, faces: list[Face]) -> None:
        with self.action("forget") as action:
            ids, forgotten = listed(self.with_former(person)), self.forgotten_names()
            forgotten.add(self.column(f"SELECT name FROM people WHERE id IN {LISTED}", ids), ())
            self.set("forgotten", forgotten.stored_names())
            self.note_changes([person, *self.column(f"SELECT digest FROM verdicts WHERE person IN {LISTED}", ids)])
            for table, column in (
                ("verdicts", "person"),
                ("portraits", "person"),
                ("actions", "person"),
                ("people", "id"),
            ):
                self.run(f"DELETE FROM {table} WHERE {column} IN {LISTED}", ids)
            self.give(faces, Kind.FORGOTTEN, None, action)
            self.set("must_scrub", True)

    def _take_back_name(self, person: int, name: str) -> int:
        """Gives whom they had become."""
        successor, namesake = self.value("SELECT became FROM people WHERE id = ?", person), self.find(name)
        self._set_successor(person, None)
        if namesake:  # a tag has kept them since
            self._set_successor(namesake, person)
        return successor

    def _set_successor(self, person: int, successor: int | None) -> None:
        before = self.successors().get(person, person)
        self.run("UPDATE people SET became = ? WHERE id = ?", successor, person)
        digests = self.column(
            f"SELECT digest FROM verdicts WHERE person IN {LISTED}",
            listed(self.with_former(before) + self.with_former(successor or person)),
        )
        self.note_changes({before, successor or person, *digests})

    def _drop_if_unused(self, person: int | None) -> None:
        uses = " OR ".join(
            f"EXISTS (SELECT 1 FROM {each} = ?1)"
            for each in (
                "verdicts WHERE person",
                "portraits WHERE person",
                "actions WHERE person",
                "people WHERE became",
            )
        )
        self.run(f"DELETE FROM people WHERE id = ?1 AND NOT ({uses})", person)

    # What the catalogue has yet to follow

    def revision(self) -> int:
        return self.value("SELECT max(revision) FROM changes") or 0

    def note_changes(self, subjects: Iterable[int | str]) -> None:
        """Revisions follow the clock, so that a file that was restored from a backup does not use one twice."""
        revision = max(self.revision() + 1, time.time_ns())
        self.executemany("REPLACE INTO changes VALUES (?, ?)", ((subject, revision) for subject in subjects))

    def changes_since(self, revision: int) -> tuple[list[str], list[int]]:
        """Digests and people."""
        subjects = self.column("SELECT subject FROM changes WHERE revision > ?", revision)
        return [each for each in subjects if isinstance(each, str)], [
            each for each in subjects if isinstance(each, int)
        ]

    def identity(self) -> str:
        """Tells this library's catalogue from another's."""
        if not self.setting("identity"):
            self.run("INSERT OR IGNORE INTO settings VALUES ('identity', ?)", f'"{os.urandom(8).hex()}"')
        return self.setting("identity")
