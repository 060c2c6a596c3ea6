"""What all views use: the library, the request's arguments, and the form of an answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from flask import abort, current_app, g, request, url_for

from facereduce.jobs.review.paging import Key
from facereduce.jobs.review.reviewed_library import PATIENCE_SECONDS, ReviewedLibrary, Saved, Shown
from facereduce.jobs.review.services import Services
from facereduce.jobs.store.history import last_action
from facereduce.jobs.store.store import Store

Answer = dict[str, Any]  # to a POST: `words` to show, and perhaps the `action` to undo
Value = TypeVar("Value")


def services() -> Services:
    return current_app.extensions["services"]


def library() -> ReviewedLibrary:
    return services().library


@contextmanager
def reading() -> Iterator[Store]:
    """What the page is to be compared with later is read first, so that it is never newer than the page."""
    with library().reading() as store:
        g.last_action, g.pulse = last_action(store.decisions), services().pulse(store)
        yield store


def parsed(parse: Callable[[str], Value], text: str) -> Value:
    try:
        return parse(text)
    except ValueError:
        abort(400, "That is not a request that this app makes.")


def after(*kinds: Callable[[str], Any]) -> Key:
    """The key after which the page starts, with values of these types. That of the first page is empty."""
    given = request.args.getlist("after")
    return tuple(map(parsed, kinds, given)) if len(given) == len(kinds) else ()


def link(**changes: Any) -> str:
    """To the same view, with these arguments changed. One that is None is left out."""
    arguments: dict[str, Any] = request.args.to_dict(flat=False) | changes
    own = {name: value for name, value in arguments.items() if not name.startswith("_") and name != "endpoint"}
    return url_for(request.endpoint or "", **own | (request.view_args or {}))


def saved(decision: Saved, waits: bool = False) -> Answer:
    if waits:
        library().follower.wake(PATIENCE_SECONDS)
    return decision._asdict()


def shown(field: str) -> list[Shown]:
    return [parsed(Shown.parse, text) for text in request.form.getlist(field)]
