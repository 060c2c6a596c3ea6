"""`catalogue.sqlite`: where the photos are, their faces, and the names and groups that follow from the decisions.

It holds no name, and `update` can make it again.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from facereduce.jobs.store.database import JSON_LIST, Database, json_list

FILE_NAME = "catalogue.sqlite"
BLOCK = 256  # faces in one row of `vectors`
_VERSION_1 = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE folders (
    id INTEGER PRIMARY KEY, root INTEGER NOT NULL, path BLOB NOT NULL,
    stamp BLOB,  -- a hash of its listing, or empty if it has gone
    UNIQUE (root, path)
);
CREATE TABLE files (
    id INTEGER PRIMARY KEY, folder INTEGER NOT NULL, path BLOB NOT NULL,  -- below the root
    listed TEXT NOT NULL,  -- its size, time, problem and sidecars, as JSON
    is_here INTEGER NOT NULL DEFAULT 1,
    state TEXT,  -- 'waiting', 'failed', 'unreadable' or none
    damage TEXT, UNIQUE (folder, path)
);
CREATE INDEX files_by_state ON files (state) WHERE state IS NOT NULL;
CREATE INDEX files_damaged ON files (id) WHERE damage IS NOT NULL;
CREATE TABLE places (
    id INTEGER PRIMARY KEY, file INTEGER NOT NULL, key TEXT NOT NULL, image_id TEXT NOT NULL,
    photo INTEGER, taken TEXT, error TEXT
);
CREATE INDEX places_by_file ON places (file);
CREATE INDEX places_by_key ON places (key);
CREATE INDEX places_by_photo ON places (photo);
CREATE INDEX places_relabelled ON places (image_id) WHERE image_id != key;
CREATE TABLE photos (
    id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, width INTEGER NOT NULL, height INTEGER NOT NULL,
    picture INTEGER NOT NULL,  -- the first of its near copies
    is_compared INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX photos_by_picture ON photos (picture);
CREATE INDEX photos_to_compare ON photos (id) WHERE NOT is_compared;
CREATE TABLE faces (
    id INTEGER PRIMARY KEY,  -- its row in `vectors`, or below 0 if it is too poor to have one
    photo INTEGER NOT NULL, x1 REAL NOT NULL, y1 REAL NOT NULL, x2 REAL NOT NULL, y2 REAL NOT NULL,
    score REAL, landmarks BLOB,  -- none if only a verdict says that it is there
    verdict TEXT, person INTEGER, similarity REAL,
    may_group INTEGER,
    group_number INTEGER,  -- 0 if it is in none. It stays when the face is named, for an undo.
    owner INTEGER AS (coalesce(person, -nullif(group_number, 0)))
);
CREATE INDEX faces_by_photo ON faces (photo);
CREATE INDEX faces_by_owner ON faces (owner, photo, verdict) WHERE owner IS NOT NULL;
CREATE INDEX faces_decided ON faces (person, verdict) WHERE verdict IS NOT NULL;
CREATE INDEX faces_unnamed ON faces (group_number, photo, person, may_group) WHERE person IS NULL AND may_group;
CREATE TABLE vectors (block INTEGER PRIMARY KEY, packed BLOB NOT NULL);
CREATE TABLE rejections (person INTEGER, face INTEGER, PRIMARY KEY (person, face)) WITHOUT ROWID;
CREATE INDEX rejections_by_face ON rejections (face);
CREATE TABLE looks (person INTEGER NOT NULL, confirmed BLOB NOT NULL, size INTEGER NOT NULL, mean BLOB);
CREATE INDEX looks_by_person ON looks (person);
CREATE TABLE claims (person INTEGER, face INTEGER, cosine REAL NOT NULL, PRIMARY KEY (person, face)) WITHOUT ROWID;
CREATE INDEX claims_by_face ON claims (face);
-- People who are to learn again, and faces whose verdicts have changed since names were last suggested.
CREATE TABLE people_to_relearn (person INTEGER PRIMARY KEY);
CREATE TABLE changed_faces (face INTEGER PRIMARY KEY);
CREATE TABLE tallies (owner INTEGER PRIMARY KEY, photos INTEGER, confirmed INTEGER, is_ignored INTEGER);
CREATE TABLE stale_tallies (owner INTEGER PRIMARY KEY);
CREATE TRIGGER face_changed AFTER UPDATE OF verdict, person, group_number ON faces BEGIN
    INSERT OR IGNORE INTO stale_tallies SELECT old.owner WHERE old.owner UNION SELECT new.owner WHERE new.owner; END;
CREATE TRIGGER face_deleted AFTER DELETE ON faces WHEN old.owner BEGIN
    INSERT OR IGNORE INTO stale_tallies VALUES (old.owner); END;
CREATE VIEW places_here AS SELECT places.* FROM places JOIN files ON files.id = file WHERE is_here;
"""
_VERSION_2 = """
CREATE TABLE crops (face INTEGER PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TRIGGER crop_deleted AFTER DELETE ON faces BEGIN DELETE FROM crops WHERE face = old.id; END;
ALTER TABLE photos ADD COLUMN has_crops INTEGER NOT NULL DEFAULT 0;
CREATE INDEX photos_to_crop ON photos (id) WHERE NOT has_crops;
-- What was said to be no face leaves its group. An undo puts it back.
CREATE TABLE former_groups (face INTEGER PRIMARY KEY, group_number INTEGER, may_group INTEGER);
CREATE INDEX faces_suggested ON faces (person, similarity) WHERE similarity IS NOT NULL;
CREATE INDEX open_groups ON tallies (photos, owner) WHERE owner < 0 AND photos > 1 AND NOT is_ignored;
CREATE INDEX places_by_date ON places (coalesce(taken, 'undated'), file);
"""
IS_OPEN_GROUP = "owner < 0 AND photos > 1 AND NOT is_ignored"  # of a tally: it waits for a name


def is_here(photo: str) -> str:
    """A condition on this column."""
    return f"EXISTS (SELECT 1 FROM places_here WHERE places_here.photo = {photo})"


class Catalogue(Database):
    migrations = [_VERSION_1, _VERSION_2]
    pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -100000"
    if_damaged = "Delete it, and run `facereduce library update`. No decision is lost."

    @contextmanager
    def changing(self) -> Iterator[None]:
        """A transaction that leaves the tallies right."""
        with self.transaction():
            yield
            self.count()
            self.set("version", os.urandom(8).hex())

    def empty(self) -> None:
        for table in self.column("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name = 'stale_tallies'"):
            self.run(f"DELETE FROM {table}")

    def empty_log(self, wait_seconds: float) -> bool:
        """That fails while somebody is reading."""
        with self.waiting_at_most(wait_seconds):
            return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")

    def is_unfinished(self) -> bool:
        """Whether an update has work left."""
        is_waiting = self.value("SELECT 1 FROM files WHERE state = 'waiting' AND is_here LIMIT 1")
        return bool(is_waiting or self.setting("is_unfinished") or not self.setting("counts"))

    def damage(self) -> list[str]:
        return self.column("SELECT damage FROM files WHERE damage IS NOT NULL AND is_here")

    def recount_photos(self, photos: Iterable[int]) -> None:
        """Since they have come, gone, or turned out to be copies."""
        owners = f"SELECT owner FROM faces WHERE photo IN {JSON_LIST} AND owner IS NOT NULL"
        self.run(f"INSERT OR IGNORE INTO stale_tallies {owners}", json_list(photos))

    def recount_files(self, files: Iterable[int]) -> None:
        self.recount_photos(self.column(f"SELECT photo FROM places WHERE file IN {JSON_LIST}", json_list(files)))

    def count(self) -> None:
        """For each person and group, the pictures that are there. Copies count once."""
        self.run("DELETE FROM tallies WHERE owner IN stale_tallies")
        self.run(
            f"""INSERT INTO tallies
            SELECT owner, count(DISTINCT picture), count(DISTINCT iif(verdict = 'is', picture, NULL)),
                max(verdict IS 'ignored')
            FROM faces
            LEFT JOIN photos ON photos.id = photo AND {is_here("photos.id")}
            WHERE owner IN stale_tallies GROUP BY owner"""
        )
        self.run("DELETE FROM stale_tallies")

    def photos_of(self, faces: Iterable[int]) -> list[int]:
        return self.column(f"SELECT DISTINCT photo FROM faces WHERE id IN {JSON_LIST}", json_list(faces))

    # Embeddings, packed as in models/people/packing.py

    def vector_count(self) -> int:
        return self.setting("vectors", [0, 1])[0]

    def all_vectors(self) -> np.ndarray:
        vectors = np.empty(self.setting("vectors", [0, 1]), np.int8)
        for block, packed in self.execute("SELECT block, packed FROM vectors"):
            vectors[block * BLOCK : (block + 1) * BLOCK] = np.frombuffer(packed, np.int8).reshape(-1, vectors.shape[1])
        return vectors

    def vectors_of(self, faces: Sequence[int]) -> np.ndarray:
        width = self.setting("vectors", [0, 1])[1]
        part = f"SELECT substr(packed, value % {BLOCK} * {width} + 1, {width})"
        rows = self.column(f"{part} FROM json_each(?) CROSS JOIN vectors ON block = value / {BLOCK}", json_list(faces))
        return np.frombuffer(b"".join(rows), np.int8).reshape(-1, width)

    def add_vectors(self, packed: np.ndarray) -> range:
        """Gives their faces' ids."""
        count, width = self.vector_count(), packed.shape[1]
        first = count // BLOCK
        data = (self.value("SELECT packed FROM vectors WHERE block = ?", first) or b"") + packed.tobytes()
        blocks = (data[at : at + BLOCK * width] for at in range(0, len(data), BLOCK * width))
        self.executemany("REPLACE INTO vectors VALUES (?, ?)", enumerate(blocks, first))
        self.set("vectors", [count + len(packed), width])
        return range(count, count + len(packed))

    def erase_vector(self, face: int) -> None:
        width = self.setting("vectors")[1]
        with self._connection.blobopen("vectors", "packed", face // BLOCK) as block:
            block.seek(face % BLOCK * width)
            block.write(bytes(width))

    def ids_without_vector(self, count: int) -> range:
        first = min(self.value("SELECT min(id) FROM faces") or 0, 0) - 1
        return range(first, first - count, -1)
