"""What the library's commands say."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from facereduce.jobs.store.history import Action

MOST_LISTED = 5
_ACTIONS = {
    "is": "naming {faces} as {people}",
    "is not": "rejecting {faces} as {people}",
    "ignored": "ignoring {faces}",
    "no face": "removing {boxes} with no face",
    "rename": "renaming {0} to {1}",
    "merge": "merging {0} into {1}",
    "differ": "marking {0} and {1} as different people",
    "forget": "forgetting someone",
}


def plural(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def status_lines(status: dict[str, Any], library: object) -> Iterator[str]:
    if status["state"] == "running":
        yield "An update is running."
    elif status["state"] == "abandoned":
        yield "Its last update did not finish. Run `facereduce library update`."
    photos, copies = plural(status["photos"], "photo"), plural(status["copies"], "is a copy", "are copies")
    people, confirmed = plural(status["people"], "person", "people"), plural(status["confirmed"], "confirmed face")
    yield f"{library} has {photos}, of which {copies}, and {people}, with {confirmed}."
    for root in status["unreachable"]:
        yield f"{root} is empty or cannot be reached. Its photos keep their names for when it is back."
    yield from status["damage"][:MOST_LISTED]
    if status["errors"]:
        yield f"{plural(status['errors'], 'file')} could not be read. Their rows in `facereduce cat` have the `error`."
    if status["suggested"] or status["groups"]:
        suggested, groups = plural(status["suggested"], "suggested name"), plural(status["groups"], "group")
        yield f"Waiting for review: {suggested}, and {groups} with no name. `facereduce library review` shows them."


def changes_in_words(changes: dict[str, int]) -> str:
    words = {
        "photos": "photo",
        "faces": "face",
        "confirmed": "confirmed name",
        "suggested": "suggested name",
        "groups": "group",
    }
    said = [
        f"{plural(abs(changes[key]), word)} {'more' if changes[key] > 0 else 'fewer'}"
        for key, word in words.items()
        if changes[key]
    ]
    return f"Changed: {', '.join(said)}." if said else "No photo or name was added."


def action_in_words(action: "Action") -> str:
    names, count = action.names, action.faces
    return _ACTIONS[action.kind].format(
        *names,
        people=" and ".join(names) if len(names) <= 2 else plural(len(names), "person", "people"),
        faces="a face" if count == 1 else plural(count, "face"),
        boxes="a box" if count == 1 else plural(count, "box", "boxes"),
    )
