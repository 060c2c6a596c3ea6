"""Seeded sequences of updates, decisions, undos, moves, kills and forgetting in a library, against a model.

For a thousand: python tests/library_sequences.py 1000 [FIRST_SEED]
"""

import io
import os
import random
import shutil
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

from libraries import MIDDLE, files_holding, middle_face, retag
from sequences import Killed
from support import HERE, SHARED

from facereduce import Library
from facereduce.jobs.store.database import Database
from facereduce.jobs.store.store import Store
from facereduce.toolkit import photo_digest

STEPS = 25
PEOPLE = "Silvio_Berlusconi", "Tony_Blair", "Hugo_Chavez"


@contextmanager
def killed_at(statement):
    """From then on, no statement gets through, such as those of a `finally`."""
    count, run = 0, Database.run

    def counted(*arguments):
        nonlocal count
        if (count := count + 1) >= statement:
            raise Killed
        return run(*arguments)

    with mock.patch.object(Database, "run", counted), suppress(Killed):
        yield


class Story:
    """The model is the list of decisions that stand. A picture is known by its number."""

    def __init__(self, folder, seed):
        self.random, self.folder, self.root, self.lib = (
            random.Random(seed),
            folder,
            folder / "0",
            Library(folder / "lib"),
        )
        self.sources = [path for name in PEOPLE for path in sorted((SHARED / "data/lfw/photos" / name).iterdir())[:4]]
        self.picture_of, self.decisions, self.forgotten_names, self.forgotten = {}, [], set(), set()
        self.root.mkdir()
        for _ in range(6):
            self.add_photo()
        self.update()

    def new_word(self):
        return f"Q{self.random.randrange(10**9)}"

    def faces(self):
        return [(row, self.picture_of[row["digest"]], middle_face(row)) for row in self.lib.rows()]

    def expected(self):
        """Each picture's confirmed name, and the names that it has been denied."""
        confirmed, denied = {}, set()
        for kind, subject, name in self.decisions:
            if kind == "rename":
                confirmed = {picture: name if each == subject else each for picture, each in confirmed.items()}
                denied = {(picture, name if each == subject else each) for picture, each in denied}
            elif kind == "reject":
                confirmed = {picture: each for picture, each in confirmed.items() if (picture, each) != (subject, name)}
                denied.add((subject, name))
            else:
                confirmed |= dict.fromkeys(subject, name)
            denied -= {*confirmed.items()}
        return confirmed, denied

    # Changes to the photos

    def add_photo(self):
        picture = self.random.randrange(len(self.sources))
        self.picture_of[photo_digest(self.sources[picture].read_bytes())] = picture
        replaced = [*sorted(self.root.iterdir()), None, None, None][
            self.random.randrange(len(os.listdir(self.root)) + 3)
        ]
        shutil.copy(
            self.sources[picture],
            replaced if replaced and self.random.random() < 0.3 else self.root / f"{self.new_word()}.jpg",
        )

    def change_photo(self):
        path = self.random.choice(paths := sorted(self.root.iterdir()))
        if (draw := self.random.random()) < 0.3 and len(paths) > 3:
            path.unlink()
        elif draw < 0.6:
            path.rename(self.root / f"{self.new_word()}.jpg")
        else:
            picture = self.picture_of[photo_digest(path.read_bytes())]
            retag(path)
            self.picture_of[photo_digest(path.read_bytes())] = picture

    def move_root(self):
        self.root = self.root.rename(self.folder / self.new_word())

    def unmount(self):
        self.root.rename(self.folder / "away")
        self.lib.update(**HERE)
        assert not self.faces()
        (self.folder / "away").rename(self.root)
        self.update()

    def lose_catalogue(self):
        for path in (self.folder / "lib").iterdir():
            if path.name != "decisions.sqlite":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.update()

    def update(self):
        if self.random.random() < 0.4:
            with killed_at(self.random.randrange(1, 80)):
                self.lib.update(self.root, **HERE)
        self.lib.update(self.root, **HERE)
        assert {row["source"]: row["digest"] for row, _, _ in self.faces()} == {
            str(path): photo_digest(path.read_bytes()) for path in self.root.iterdir()
        }

    # Decisions. One that is killed is made wholly or not at all.

    def perform(self, action):
        """Gives whether it took effect."""

        def state():
            with closing(sqlite3.connect(self.folder / "lib/decisions.sqlite")) as decisions:
                return decisions.execute("SELECT * FROM actions").fetchall()

        before = state()
        with killed_at(self.random.randrange(1, 25) if self.random.random() < 0.3 else 10**9):
            action()
        return state() != before

    def some_name(self):
        return self.random.choice([*(row["name"] for row in self.lib.people() if row["name"]), self.new_word()])

    def decide_on_face(self):
        row, picture, face = self.random.choice(self.faces())
        name, where = self.some_name(), {"photo": row["image_id"], "at": MIDDLE}
        if picture in self.forgotten:
            return
        if face["name"] and self.random.random() < 0.4:
            self.decisions += [("reject", picture, face["name"])] * self.perform(lambda: self.lib.reject(**where))
        elif self.random.random() < 0.15:
            self.decisions += [("name", [picture], None)] * self.perform(lambda: self.lib.ignore(**where))
        else:
            self.decisions += [("name", [picture], name)] * self.perform(lambda: self.lib.name(name, **where))

    def rename(self):
        old, new = self.some_name(), self.some_name()
        if old in (row["name"] for row in self.lib.people()):
            self.decisions += [("rename", old, new)] * self.perform(lambda: self.lib.rename(old, new))

    def undo(self):
        if self.decisions and not self.forgotten_names and self.perform(self.lib.undo):
            self.decisions.pop()

    def forget(self):
        self.update()
        if not (people := [row["name"] for row in self.lib.people() if row["name"]]):
            return
        name = self.random.choice(people)
        theirs = {picture for _, picture, face in self.faces() if face["name"] == name}
        if self.perform(lambda: self.lib.forget(name, yes=True)):
            self.forgotten_names.add(name)
            self.forgotten |= theirs | {picture for picture, each in self.expected()[0].items() if each == name}
            with Store.open(self.lib.location) as store:  # an absent photo's face may have been suggested as theirs
                gone = store.decisions.verdicts("kind = 'forgotten'")
            self.forgotten |= {self.picture_of[each.face.digest] for each in gone}

    def check(self):
        (confirmed, denied), faces = self.expected(), self.faces()
        for _, picture, face in faces:
            expected = None if picture in self.forgotten else confirmed.get(picture)
            assert (face["name"] if face["confirmed"] else None) == expected
            assert (picture, face["name"]) not in denied
            assert not face["name"] or expected or not (picture in self.forgotten or picture in confirmed)
        counts = Counter(name for name, _ in {(face["name"], picture) for _, picture, face in faces if face["name"]})
        assert {row["name"]: row["photos"] for row in self.lib.people() if row["name"] and row["photos"]} == counts
        assert not any(files_holding(self.folder / "lib", name.encode()) for name in self.forgotten_names)
        with Store.open(self.lib.location) as store:  # learning all again gives what learning bit by bit did
            store.catalogue.set("rule", None)
            store.catch_up()
        assert self.faces() == faces


def check(folder, seed):
    with redirect_stderr(io.StringIO()):
        story, told = Story(Path(folder), seed), []
    steps = [story.add_photo, story.change_photo, story.update, story.undo] * 2 + [story.decide_on_face] * 6
    steps += [story.move_root, story.unmount, story.lose_catalogue, story.rename, story.forget]
    for step in story.random.choices(steps, k=STEPS):
        told.append(step.__name__)
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                step()
            story.check()
        except BaseException as error:
            error.add_note(f"seed {seed}: {' '.join(told)}")
            raise


if __name__ == "__main__":
    count, first = map(int, [*sys.argv[1:], 0][:2])
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as scratch:
            check(scratch, seed)
    print(f"{count} sequences passed")
