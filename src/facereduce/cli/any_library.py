"""What lets a command take a library where it takes results or a gallery."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from facereduce.jobs.library.library import Library


def library_at(path: str) -> "Library | None":
    from facereduce.jobs.store.as_gallery import library_in

    if not (found := library_in(path)) or found[1] is not None:
        return None
    from facereduce.jobs.library.library import Library  # only now, so that other commands start no later

    return Library(path)


def as_results(paths: Iterable[str], output: str | None = None, embeddings: bool = False) -> list[str]:
    """With each library's rows in its place."""
    return [library.results(output, embeddings) if (library := library_at(path)) else path for path in paths]


def note_output(galleries: Iterable[str] | None, output: str) -> None:
    """It will hold names from any library among these, so `library forget` is to reach it."""
    from facereduce.jobs.library.library import Library
    from facereduce.jobs.store.as_gallery import library_in

    for location, _ in filter(None, map(library_in, galleries or ())):
        Library(location.path).note_export(output)
