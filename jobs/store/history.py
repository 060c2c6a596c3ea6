"""The user's decisions that stand, as they can be shown and taken back."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from facereduce.jobs.store.decisions import Decisions


class Action(NamedTuple):
    id: int
    kind: str  # of its verdicts, or rename, merge, differ or forget
    person: int | None  # unless it is about several, or nobody
    time: float
    names: list[str]  # of those whom it is about. For a renaming or a merge, the old and the new.
    faces: int


def last_action(decisions: Decisions) -> int:
    """Every later one has a larger id."""
    return decisions.value("SELECT max(id) FROM actions") or 0


def actions_before(decisions: Decisions, number: float = inf) -> Iterator[Action]:
    """The latest first."""
    while id := decisions.value("SELECT max(id) FROM actions WHERE id < ?", number):
        if action := action_numbered(decisions, number := id):
            yield action


def action_numbered(decisions: Decisions, id: int) -> Action | None:
    if not (found := decisions.rows("SELECT kind, person, time FROM actions WHERE id = ?", id)):
        return None
    kind, person, time = found[0]
    if kind in ("rename", "merge"):
        people = [person, decisions.value("SELECT became FROM people WHERE id = ?", person)]
    elif kind == "differ":
        people = [person, decisions.value("SELECT other FROM differences WHERE action = ?", id)]
    else:
        people = decisions.column("SELECT DISTINCT person FROM verdicts WHERE action = ? AND person ORDER BY id", id)
    names = [decisions.value("SELECT name FROM people WHERE id = ?", each) for each in people]
    given_by_user = "SELECT count(*) FROM verdicts WHERE action = ? AND kind = ? AND original IS NULL"
    return Action(id, kind, person, time, names, decisions.value(given_by_user, id, kind))
