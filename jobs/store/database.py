"""An SQLite file that only its owner reads, whose schema has a version."""

import json
import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from facereduce import FacereduceError

WAIT_SECONDS = 600  # for a lock, outside a transaction
JSON_LIST = "(SELECT value FROM json_each(?))"  # for `IN`, with a parameter from `json_list`


def json_list(values: Iterable[int | str]) -> str:
    return json.dumps(list(values))


class Database:
    migrations: Sequence[str]  # each is a script that gives the next version. A released one never changes.
    pragmas: str
    if_damaged: str

    def __init__(self, path: Path) -> None:
        self.path = path
        if sqlite3.sqlite_version_info < (3, 35):
            raise FacereduceError(
                f"a library needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}."
            )
        if not path.exists():  # its journals get its mode
            os.close(os.open(path, os.O_CREAT, 0o600))
        with self.plain_errors():
            # Even a reader needs to write beside a file that has a log, unless that file can never change.
            is_frozen = not os.access(path.parent, os.W_OK) and not path.with_name(f"{path.name}-wal").exists()
            uri = f"{path.absolute().as_uri()}?immutable={is_frozen:d}"
            self._use(sqlite3.connect(uri, WAIT_SECONDS, isolation_level=None, uri=True))
            # What is deleted is overwritten, and no name or embedding goes into a temporary file.
            self._connection.executescript(f"PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; {self.pragmas}")
            if self.value("PRAGMA user_version") != len(self.migrations):
                self._migrate_in_memory() if is_frozen else self._migrate()

    def close(self) -> None:
        self._connection.close()

    def value(self, query: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        return next(iter(self.column(query, *parameters)), None)

    def column(self, query: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self.execute(query, parameters)]

    def rows(self, query: str, *parameters: Any) -> list[Any]:
        return self.execute(query, parameters).fetchall()

    def run(self, statement: str, *parameters: Any) -> int:
        """Gives the id of the row that it has inserted."""
        return self.execute(statement, parameters).lastrowid or 0

    def setting(self, name: str, default: Any = None) -> Any:
        return (
            default
            if (text := self.value("SELECT value FROM settings WHERE name = ?", name)) is None
            else json.loads(text)
        )

    def set(self, name: str, value: Any) -> None:
        with self.transaction():
            self.run("REPLACE INTO settings VALUES (?, ?)", name, json.dumps(value))

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        """One inside another is part of it."""
        if self._connection.in_transaction:
            yield
            return
        with self.plain_errors(), self._connection:
            self._begin_writing() if writes else self.run("BEGIN")
            yield

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            is_damaged = type(error) is sqlite3.DatabaseError
            raise FacereduceError(f"{self.path}: {error}.{f' {self.if_damaged}' * is_damaged}") from None

    @contextmanager
    def waiting_at_most(self, seconds: float) -> Iterator[None]:
        self.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
        try:
            yield
        finally:
            self.execute(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")

    def before_migration(self, version: int) -> None:
        pass

    def copy_to(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        path.touch(0o600)
        with closing(sqlite3.connect(self.path)) as source, closing(sqlite3.connect(path)) as target:
            source.backup(target)

    def _begin_writing(self) -> None:
        """In short waits, since SQLite's own cannot be interrupted."""
        with self.waiting_at_most(2):
            for attempt in count():
                try:
                    self.run("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                        raise
                if not attempt:
                    print(f"Waiting for another command, which is writing to {self.path.parent}", file=sys.stderr)

    def _use(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.execute, self.executemany, self.define = (
            connection.execute,
            connection.executemany,
            connection.create_function,
        )

    def _migrate_in_memory(self) -> None:
        """For a file that cannot be written, such as a backup."""
        with closing(self._connection) as file:
            file.backup(copy := sqlite3.connect(":memory:", isolation_level=None))
        self._use(copy)
        self.run("PRAGMA temp_store = MEMORY")
        self._migrate(is_the_file=False)
        self.run("PRAGMA query_only = ON")

    def _migrate(self, is_the_file: bool = True) -> None:
        with self.transaction():
            if (version := self.value("PRAGMA user_version")) > len(self.migrations):
                raise FacereduceError(f"{self.path} is from a later release. Upgrade facereduce.")
            if is_the_file and 0 < version < len(self.migrations):
                self.before_migration(version)
            for script in self.migrations[version:]:
                for statement in script.split(";\n"):  # since `executescript` would commit
                    self.run(statement)
            self.run(f"PRAGMA user_version = {len(self.migrations)}")
