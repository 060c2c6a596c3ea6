"""Blurred copies that a run cannot make again: retouched ones, and those whose photo is out of reach."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from facereduce.jobs.results.fetch import OUT_OF_REACH, is_out_of_reach
from facereduce.jobs.results.names import whole_name
from facereduce.toolkit import Spared, WrittenFiles, photo_digest

Note = dict[str, Any]


class Consent(NamedTuple):
    """Who may be seen."""

    people: frozenset[str | None]  # their tokens
    version: str  # of the gallery and the options
    corrections: dict[str | None, str]  # by photo, a digest of them

    @classmethod
    def of(cls, names: Iterable[str], settings: str, corrected: dict[str | None, list[str | None]]) -> "Consent":
        corrections = {digest: _short_digest(each) for digest, each in corrected.items()}
        return cls(frozenset(map(cls.token, names)), _short_digest(settings), corrections)

    @staticmethod
    def token(name: str | None) -> str | None:
        """So that the run's records need hold no name."""
        return name and _short_digest(whole_name(name))


def note_on_copy(source: str, digest: str, clear: np.ndarray, people: list[str | None], consent: Consent) -> Note:
    grounds = {"people": people, "consent": consent.version, "corrections": consent.corrections.get(digest)}
    return {"source": source, "digest": digest} | ({"clear": clear.round().tolist()} | grounds if len(clear) else {})


def spare_copies(files: WrittenFiles, consent: Consent) -> dict[str, Spared]:
    by_digest = {note["digest"]: note for note in files.now.values()}
    moved = {note["digest"] for note in files.notes_of_new()}
    spared, retouched = {}, {}
    for path, note in files.earlier.items():
        is_edited, now = path in files.edited, by_digest.get(note and note["digest"])
        # Format 2 did not record where a copy's photo was.
        is_absent = path not in files.now and (
            not note or (note["digest"] not in moved and is_out_of_reach(note["source"]))
        )
        if (is_edited or is_absent) and not _may_be_seen(note, now or files.now.get(path), consent):
            state = "it was retouched" if is_edited else "its photo is not in the input"
            spared[path] = Spared(f"{state}, and it may show someone who is now to be blurred", is_set_aside=True)
        elif is_absent:
            spared[path] = Spared(OUT_OF_REACH)
        if is_edited and note:
            retouched[note["digest"]] = path
    for path, note in files.now.items():
        if path not in files.earlier and (other := retouched.get(note["digest"])):
            spared[path] = Spared(f"a new copy would lack the retouching of {other}")
    return spared


def _may_be_seen(earlier: Note | None, now: Note | None, consent: Consent) -> bool:
    """Whether each face that a copy left clear would still be. Format 2 did not record which those are."""
    if earlier is None:
        return False
    if not (clear := earlier.get("clear")):
        return True
    if now:
        gaps = np.abs(np.array(clear)[:, None] - np.reshape(now.get("clear", []), (-1, 4))).max(axis=2)
        return bool((gaps <= 2).any(axis=1).all())
    is_corrected_anew = earlier["corrections"] != consent.corrections.get(earlier["digest"])
    return not is_corrected_anew and (earlier["consent"] == consent.version or set(earlier["people"]) <= consent.people)


def _short_digest(value: object) -> str:
    return photo_digest(ascii(value).encode())[:12]
