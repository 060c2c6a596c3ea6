"""What has been said of a face. It is known by its photo's digest and a box, so that outlives moves and models."""

from enum import StrEnum
from typing import NamedTuple

from facereduce.jobs.results.spots import SAME_BOX
from facereduce.models.images.regions import Area

TAG, CORRECTION = -1, 0  # in place of an action


class Kind(StrEnum):
    IS = "is"
    IS_NOT = "is not"
    NOBODY = "nobody"  # it gets no name, and may be grouped
    IGNORED = "ignored"  # nor is its group shown
    NO_FACE = "no face"  # the detector erred
    FORGOTTEN = "forgotten"
    WITHDRAWN = "withdrawn"  # it was said to be someone who has been forgotten, which still overrules earlier names


class Face(NamedTuple):
    digest: str
    source: str  # where its photo was seen, with its path in any archive
    width: int
    height: int
    x1: float
    y1: float
    x2: float
    y2: float

    @property
    def box(self) -> list[float]:
        return [self.x1, self.y1, self.x2, self.y2]

    @property
    def area(self) -> Area:
        return Area.of_box(self.box, (self.width, self.height))

    def has_pixels_of(self, other: "Face") -> bool:
        """The proof is that the detector found the very same box. In the same place, another processor's will do."""
        gap = max(abs(own - theirs) for own, theirs in zip(self.box, other.box, strict=True))
        is_same_box = gap <= SAME_BOX if self.source == other.source else not gap and any(edge % 1 for edge in self.box)
        return is_same_box and (self.width, self.height) == (other.width, other.height)


class Verdict(NamedTuple):
    """They sort with the one that counts most last: tags, corrections, and then the user's own actions."""

    action: int  # its id, or `TAG` or `CORRECTION`
    id: int
    face: Face
    kind: Kind
    person: int | None

    def with_successor(self, successors: dict[int, int]) -> "Verdict":
        """Of whoever its person has become."""
        return self._replace(person=successors[self.person]) if self.person in successors else self
