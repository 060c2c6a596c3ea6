"""What the library's commands say."""

from collections.abc import Iterator
from typing import Any

MOST_LISTED = 5
_UNDONE = {
    "is": "naming {faces} as {name}",
    "is not": "rejecting {faces} as {name}",
    "ignored": "ignoring {faces}",
    "rename": "renaming {name}",
    "merge": "merging {name} into another",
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
        yield f"Waiting for review: {suggested}, and {groups} with no name. `facereduce library people` lists them."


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


def undone_in_words(kind: str, name: str | None, faces: int) -> str:
    return _UNDONE[kind].format(faces="a face" if faces == 1 else plural(faces, "face"), name=name)
