"""The user's own decisions, each in one transaction, and taking them back."""

import time
from collections.abc import Mapping, Sequence

from facereduce import FacereduceError
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.history import Action, action_numbered, last_action
from facereduce.jobs.store.verdicts import Face, Kind


def say_of(decisions: Decisions, kind: Kind, faces_by_person: Mapping[int | None, Sequence[Face]]) -> None:
    """For a kind that is about no person, the key is None."""
    with decisions.transaction():
        action = _new_action(decisions, kind, next(iter(faces_by_person)) if len(faces_by_person) == 1 else None)
        for person, faces in faces_by_person.items():
            decisions.add_verdicts(faces, kind, person, action)


def name(decisions: Decisions, faces: Sequence[Face], name: str, left_out: Sequence[Face] = ()) -> None:
    """Those that were left out are not this person."""
    with decisions.transaction():
        person = decisions.find(name) or decisions.add_person(name)
        say_of(decisions, Kind.IS, {person: faces})
        decisions.add_verdicts(left_out, Kind.IS_NOT, person, last_action(decisions))


def tell_apart(decisions: Decisions, person: int, other: int) -> None:
    with decisions.transaction():
        decisions.run(
            "INSERT INTO differences VALUES (?, ?, ?)", _new_action(decisions, "differ", person), person, other
        )


def rename(decisions: Decisions, old: str, new: str) -> bool:
    """Gives whether that merged two people."""
    with decisions.transaction():
        person, other = decisions.person(old), decisions.find(new)
        merges = other not in (None, person)
        _new_action(decisions, "merge" if merges else "rename", person)
        _set_successor(decisions, person, other if merges else decisions.add_person(new))
    return merges


def undo(decisions: Decisions, number: int | None = None) -> Action:
    """By default the last. For a `forget`, it only takes that off the list."""
    with decisions.transaction():
        if not (action := action_numbered(decisions, last_action(decisions) if number is None else number)):
            raise FacereduceError(
                "that decision has already been taken back, or its person has been forgotten."
                if number is not None
                else "there is no decision to undo. Names from tags and galleries are not undone."
            )
        decisions.run("DELETE FROM actions WHERE id = ?", action.id)
        if action.kind in ("rename", "merge"):
            _restore_name(decisions, action)
        elif action.kind != "forget":
            decisions.run("DELETE FROM differences WHERE action = ?", action.id)
            removed = decisions.rows("DELETE FROM verdicts WHERE action = ? RETURNING digest, person", action.id)
            decisions.note_changes({digest for digest, _ in removed})
            for person in {action.person, *(person for _, person in removed)}:
                decisions.drop_if_unused(person)
    return action


def forget(decisions: Decisions, people: list[int], names: list[str], faces: list[Face]) -> None:
    """`people` are all the rows of one person."""
    with decisions.transaction():
        ids, forgotten = json_list(people), decisions.ever_forgotten()
        forgotten.add(names, ())
        decisions.set("forgotten", forgotten.stored_names())
        decisions.note_changes([*people, *decisions.digests_said_of(people)])
        withdraw = f"UPDATE verdicts SET kind = ?, person = NULL WHERE kind = ? AND person IN {JSON_LIST}"
        decisions.run(withdraw, Kind.WITHDRAWN, Kind.IS, ids)
        of_them = f"SELECT action FROM differences WHERE person IN {JSON_LIST} OR other IN {JSON_LIST}"
        decisions.run(f"DELETE FROM actions WHERE id IN ({of_them})", ids, ids)
        decisions.run(f"DELETE FROM differences WHERE action IN ({of_them})", ids, ids)
        for table, column in ("verdicts", "person"), ("portraits", "person"), ("actions", "person"), ("people", "id"):
            decisions.run(f"DELETE FROM {table} WHERE {column} IN {JSON_LIST}", ids)
        decisions.run(  # those that were about several people, of whom this was the last
            """DELETE FROM actions WHERE person IS NULL AND kind IN ('is', 'is not') AND NOT EXISTS (
                SELECT 1 FROM verdicts INDEXED BY verdicts_by_action WHERE action = actions.id AND person)"""
        )
        decisions.add_verdicts(faces, Kind.FORGOTTEN, None, _new_action(decisions, "forget", None))
        decisions.set("to_scrub", ["files", "scans", "log"])


def _new_action(decisions: Decisions, kind: str, person: int | None) -> int:
    return decisions.run("INSERT INTO actions VALUES (NULL, ?, ?, ?)", kind, person, time.time())


def _restore_name(decisions: Decisions, action: Action) -> None:
    assert action.person
    person, name = action.person, action.names[0]
    successor, namesake = decisions.value("SELECT became FROM people WHERE id = ?", person), decisions.find(name)
    # Faces that were confirmed after a merge can stay where they are. After a renaming, they would make two people.
    both = [namesake or 0, successor]
    if _was_renamed_since(decisions, action, both) or _was_spoken_of_since(
        decisions, action, both if action.kind == "rename" else [namesake or 0]
    ):
        raise FacereduceError(f"later decisions rest on this one. Take those back first, or rename the person {name}.")
    _set_successor(decisions, person, None)
    decisions.drop_if_unused(successor)
    if namesake and decisions.value("SELECT NOT is_dropped FROM people WHERE id = ?", namesake):  # a tag has kept them
        _set_successor(decisions, namesake, person)


def _was_spoken_of_since(decisions: Decisions, action: Action, people: list[int]) -> bool:
    query = f"""SELECT 1 FROM (SELECT action, person FROM verdicts UNION ALL SELECT action, person FROM differences
        UNION ALL SELECT action, other FROM differences) WHERE action > ? AND person IN {JSON_LIST} LIMIT 1"""
    return bool(decisions.value(query, action.id, json_list(people)))


def _was_renamed_since(decisions: Decisions, action: Action, people: list[int]) -> bool:
    """Or has had somebody merged into them."""
    query = f"""SELECT 1 FROM actions JOIN people ON people.id = person
        WHERE actions.id > ? AND kind IN ('rename', 'merge') AND (person IN {JSON_LIST} OR became IN {JSON_LIST})"""
    return bool(decisions.value(query, action.id, json_list(people), json_list(people)))


def _set_successor(decisions: Decisions, person: int, successor: int | None) -> None:
    before = decisions.now(person)
    decisions.run("UPDATE people SET became = ? WHERE id = ?", successor, person)
    decisions.note_changes({before, successor or person, *decisions.digests_said_of(decisions.with_former(person))})
