"""`decisions.sqlite`: what people have decided. It is the only file of a library that cannot be made again."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches

from facereduce import FacereduceError
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.jobs.results.names import tidy_name, whole_name
from facereduce.jobs.store.database import JSON_LIST, Database, json_list
from facereduce.jobs.store.verdicts import Face, Kind, Verdict

FILE_NAME, BACKUPS = "decisions.sqlite", "decisions-*.backup"
_VERSION_1 = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE roots (id INTEGER PRIMARY KEY AUTOINCREMENT, store TEXT NOT NULL, path BLOB NOT NULL, is_file INTEGER);
CREATE TABLE exports (store TEXT NOT NULL, path BLOB NOT NULL, PRIMARY KEY (store, path) ON CONFLICT REPLACE);
CREATE TABLE actions (id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, person INTEGER, time REAL NOT NULL);
CREATE TABLE people (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, whole_name TEXT NOT NULL,
    is_dropped INTEGER NOT NULL DEFAULT 0,  -- as by an undo. An export may still hold the name.
    became INTEGER  -- to be renamed is to become another person, so the former name still leads to them
);
CREATE INDEX people_by_name ON people (whole_name);
CREATE INDEX people_by_successor ON people (became);
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, action INTEGER NOT NULL,
    original INTEGER,  -- if it was copied from another content, the id that it had first, which gives its order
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
_VERSION_2 = """
-- Two people who look like one, and were said not to be. From this version on, a verdict may also be 'no face'.
CREATE TABLE differences (action INTEGER PRIMARY KEY, person INTEGER NOT NULL, other INTEGER NOT NULL);
"""
_FACE = "digest, source, width, height, x1, y1, x2, y2"
_CURRENT = "became IS NULL AND NOT is_dropped"


class Decisions(Database):
    migrations = [_VERSION_1, _VERSION_2]
    pragmas = "PRAGMA synchronous = EXTRA"  # and no write-ahead log, so that the file alone holds every decision
    if_damaged = "Restore it from a backup."

    def before_migration(self, version: int) -> None:
        self.copy_to(self.path.with_name(BACKUPS.replace("*", str(version))))

    # People

    def names(self) -> dict[int, str]:
        return dict(self.rows(f"SELECT id, name FROM people WHERE {_CURRENT}"))

    def successors(self) -> dict[int, int]:
        """For each person who was renamed or merged, who they are now."""
        became = dict(self.rows("SELECT id, became FROM people WHERE became IS NOT NULL"))
        for person in became:
            while became[person] in became:
                became[person] = became[became[person]]
        return became

    def now(self, person: int) -> int:
        """Who they are after any renaming or merging. It may be someone who has gone."""
        return self.successors().get(person, person)

    def with_former(self, person: int) -> list[int]:
        """And all who have become this person."""
        return self.column(
            """WITH RECURSIVE same(id) AS (VALUES (?) UNION SELECT people.id FROM people JOIN same ON became = same.id)
            SELECT id FROM same""",
            person,
        )

    def find(self, name: str, condition: str = _CURRENT) -> int | None:
        return self.value(
            f"SELECT max(id) FROM people WHERE whole_name = ? AND {condition}", whole_name(tidy_name(name))
        )

    def person(self, name: str) -> int:
        if person := self.find(name):
            return person
        if former := self.find(name, "became IS NOT NULL"):
            raise FacereduceError(f"{name} is now called {self.names().get(self.successors()[former])}.")
        wanted, names = whole_name(tidy_name(name)), {whole_name(each): each for each in self.names().values()}
        like = [each for each in names if wanted and wanted in each] + get_close_matches(wanted, names)
        hint = f"Did you mean {names[like[0]]}?" if like else "`facereduce library people` lists them."
        raise FacereduceError(f"nobody in {self.path.parent} is called {name!r}. {hint}")

    def add_person(self, name: str) -> int:
        return self.run("INSERT INTO people (name, whole_name) VALUES (?, ?)", name, whole_name(name))

    def person_brought_in_as(self, name: str) -> int | None:
        """Tags and galleries may still have a former name. None if it has been forgotten."""
        if self.ever_forgotten().has_name(name):
            return None
        return self.find(name) or self.find(name, "became IS NOT NULL") or self.add_person(name)

    def drop_if_unused(self, person: int | None) -> None:
        self.run(
            """UPDATE people SET is_dropped = 1 WHERE id = ?1 AND became IS NULL AND NOT EXISTS (
                SELECT 1 FROM verdicts WHERE person = ?1 UNION ALL SELECT 1 FROM portraits WHERE person = ?1
                UNION ALL SELECT 1 FROM actions WHERE person = ?1 UNION ALL SELECT 1 FROM people WHERE became = ?1)""",
            person,
        )

    def ever_forgotten(self) -> Forgotten:
        """No tag or gallery brings these names in."""
        return Forgotten(*self.setting("forgotten", ()))

    def forgotten_names(self) -> Forgotten:
        """Less those that the user has given again, as to a namesake."""
        forgotten = self.ever_forgotten()
        for name in self.names().values() if forgotten else ():
            forgotten.allow(name)
        return forgotten

    # Verdicts

    def verdicts(self, condition: str, *parameters: object) -> list[Verdict]:
        query = f"SELECT action, coalesce(original, id), kind, person, {_FACE} FROM verdicts WHERE {condition}"
        rows = self.rows(query, *parameters)
        return sorted(Verdict(action, id, Face(*face), Kind(kind), person) for action, id, kind, person, *face in rows)

    def verdicts_on(self, digests: Iterable[str]) -> list[Verdict]:
        return self.verdicts(f"digest IN {JSON_LIST}", json_list(digests))

    def verdicts_by_digest(self, digests: Iterable[str]) -> defaultdict[str, list[Verdict]]:
        by_digest = defaultdict(list)
        for verdict in self.verdicts_on(digests):
            by_digest[verdict.face.digest].append(verdict)
        return by_digest

    def add_verdicts(
        self, faces: Iterable[Face], kind: Kind, person: int | None, action: int, original: int | None = None
    ) -> None:
        rows = [(action, original, *face, kind, person) for face in faces]
        self.executemany("INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self.note_changes({digest for _, _, digest, *_ in rows})

    def digests_said_of(self, people: Iterable[int]) -> list[str]:
        return self.column(f"SELECT DISTINCT digest FROM verdicts WHERE person IN {JSON_LIST}", json_list(people))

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
        digests = [each for each in subjects if isinstance(each, str)]
        return digests, [each for each in subjects if isinstance(each, int)]

    def changed_among(self, digests: Iterable[str], revision: int) -> list[str]:
        query = f"SELECT subject FROM changes WHERE subject IN {JSON_LIST} AND +revision > ?"
        return self.column(query, json_list(digests), revision)

    def identity(self) -> str:
        """Tells this library's catalogue from another's."""
        if not self.setting("identity"):
            self.run("INSERT OR IGNORE INTO settings VALUES ('identity', ?)", f'"{os.urandom(8).hex()}"')
        return self.setting("identity")
