"""Verdicts that nobody gives in the library: those of tags and corrections, and those that follow a photo's pixels."""

from collections.abc import Sequence

from facereduce.jobs.store.decisions import Decisions
from facereduce.jobs.store.verdicts import TAG, Face, Kind


def bring_in(decisions: Decisions, face: Face, name: str | None, origin: int) -> None:
    """Unless that is what this origin last said of the face."""
    person = decisions.person_brought_in_as(name) if name else None
    if name and not person:  # it has been forgotten
        return
    on_photo = decisions.verdicts("digest = ? AND action = ?", face.digest, origin)
    earlier = [verdict.person for verdict in on_photo if verdict.face.area.coincides_with(face.area)]
    if earlier[-1:] != [person]:
        decisions.add_verdicts([face], Kind.IS if person else Kind.NOBODY, person, origin)


def carry_over(decisions: Decisions, faces: list[Face], there_before: list[Face]) -> None:
    """To a photo's faces, from another content with the same pixels, as when its tags were edited."""
    for face in faces:
        decided = decisions.verdicts("source = ? OR (x1 = ? AND y1 = ?)", face.source, face.x1, face.y1)
        others = (each for each in (*there_before, *(each.face for each in decided)) if each.digest != face.digest)
        for digest in {other.digest for other in others if face.has_pixels_of(other)}:
            _copy(decisions, digest, face.digest, face.source, with_tags=True)


def share_among_copies(decisions: Decisions, digests: Sequence[str]) -> None:
    """So that whichever of them is left has the verdicts, even for a new catalogue."""
    first, *others = digests
    for digest, to_digest in [(each, first) for each in others] + [(first, each) for each in others]:
        _copy(decisions, digest, to_digest, source="", with_tags=False)


def _copy(decisions: Decisions, digest: str, to_digest: str, source: str, with_tags: bool) -> None:
    there = {verdict.id for verdict in decisions.verdicts_on([to_digest])}
    for action, id, face, kind, person in decisions.verdicts_on([digest]):
        if id not in there and (with_tags or action != TAG):
            decisions.add_verdicts([face._replace(digest=to_digest, source=source)], kind, person, action, id)
