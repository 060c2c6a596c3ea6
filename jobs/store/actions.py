"""The user's own decisions, each in one transaction, and taking them back."""

import time
from typing import NamedTuple

from facereduce import FacereduceError
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.verdicts import Face, Kind


class Undone(NamedTuple):
    kind: str  # of its verdicts, or rename, merge or forget
    name: str | None
    faces: int


def say_of(decisions: Decisions, faces: list[Face], kind: Kind, person: int | None = None) -> None:
    with decisions.transaction():
        decisions.add_verdicts(faces, kind, person, _new_action(decisions, kind, person))


def name(decisions: Decisions, faces: list[Face], name: str) -> None:
    with decisions.transaction():
        say_of(decisions, faces, Kind.IS, decisions.find(name) or decisions.add_person(name))


def rename(decisions: Decisions, old: str, new: str) -> bool:
    """Gives whether that merged two people."""
    with decisions.transaction():
        person, other = decisions.person(old), decisions.find(new)
        merges = other not in (None, person)
        _new_action(decisions, "merge" if merges else "rename", person)
        _set_successor(decisions, person, other if merges else decisions.add_person(new))
    return merges


def undo(decisions: Decisions) -> Undone:
    """For a `forget`, it only takes that off the list."""
    with decisions.transaction():
        if not (last := decisions.rows("SELECT id, kind, person FROM actions ORDER BY id DESC LIMIT 1")):
            raise FacereduceError("there is no decision to undo. Names from tags and galleries are not undone.")
        action, kind, person = last[0]
        name = decisions.value("SELECT name FROM people WHERE id = ?", person)
        faces = [verdict.face for verdict in decisions.verdicts("action = ?", action)]
        decisions.run("DELETE FROM actions WHERE id = ?", action)
        if kind in ("rename", "merge"):
            _restore_name(decisions, person, name)
        elif kind != "forget":
            decisions.run("DELETE FROM verdicts WHERE action = ?", action)
            decisions.note_changes({face.digest for face in faces})
            decisions.drop_if_unused(person)
    return Undone(kind, name, len({tuple(face.box) for face in faces}))


def forget(decisions: Decisions, people: list[int], names: list[str], faces: list[Face]) -> None:
    """`people` are all the rows of one person."""
    with decisions.transaction():
        ids, forgotten = json_list(people), decisions.ever_forgotten()
        forgotten.add(names, ())
        decisions.set("forgotten", forgotten.stored_names())
        decisions.note_changes([*people, *decisions.digests_said_of(people)])
        withdraw = f"UPDATE verdicts SET kind = ?, person = NULL WHERE kind = ? AND person IN {JSON_LIST}"
        decisions.run(withdraw, Kind.WITHDRAWN, Kind.IS, ids)
        for table, column in ("verdicts", "person"), ("portraits", "person"), ("actions", "person"), ("people", "id"):
            decisions.run(f"DELETE FROM {table} WHERE {column} IN {JSON_LIST}", ids)
        decisions.add_verdicts(faces, Kind.FORGOTTEN, None, _new_action(decisions, "forget", None))
        decisions.set("to_scrub", ["files", "scans", "log"])


def _new_action(decisions: Decisions, kind: str, person: int | None) -> int:
    return decisions.run("INSERT INTO actions VALUES (NULL, ?, ?, ?)", kind, person, time.time())


def _restore_name(decisions: Decisions, person: int, name: str) -> None:
    successor, namesake = decisions.value("SELECT became FROM people WHERE id = ?", person), decisions.find(name)
    _set_successor(decisions, person, None)
    decisions.drop_if_unused(successor)
    if namesake and decisions.value("SELECT NOT is_dropped FROM people WHERE id = ?", namesake):  # a tag has kept them
        _set_successor(decisions, namesake, person)


def _set_successor(decisions: Decisions, person: int, successor: int | None) -> None:
    before = decisions.successors().get(person, person)
    decisions.run("UPDATE people SET became = ? WHERE id = ?", successor, person)
    decisions.note_changes({before, successor or person, *decisions.digests_said_of(decisions.with_former(person))})
