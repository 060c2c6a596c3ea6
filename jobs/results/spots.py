"""Where a face is that somebody has decided about. It is known by its photo's content, whatever that is called."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

SAME_BOX = 0.3  # pixels. Processors differ by less, and the faces of two pictures by more.


class Spot(NamedTuple):
    """An edit of tags changes the digest and leaves the pixels, in which the detector finds that very box again."""

    image_id: str
    digest: str | None
    x: float
    y: float
    box: tuple[float, ...] | None = None

    @classmethod
    def stored(cls, cells: Sequence[Any]) -> "Spot":
        spot = cls(*cells)
        return spot._replace(box=spot.box and tuple(spot.box))

    @classmethod
    def at_centre(cls, image_id: str, digest: str | None, box: Sequence[float]) -> "Spot":
        return cls(image_id, digest, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, tuple(box))

    def has_box(self, box: Sequence[float]) -> bool:
        if self.box:
            return all(abs(own - other) <= SAME_BOX for own, other in zip(self.box, box, strict=True))
        return self[2:4] == Spot.at_centre("", None, box)[2:4]  # format 2 kept only the centre


class Spots:
    def __init__(self, spots: Iterable[Spot] = ()) -> None:
        self.all: set[Spot] = set()
        self._index: dict[object, set[Spot]] = defaultdict(set)  # by digest, by box and by id
        self.add(spots)

    def add(self, spots: Iterable[Spot]) -> None:
        for spot in spots:
            self.all.add(spot)
            for key in filter(None, [spot.digest, spot.box, normalize("NFC", spot.image_id)]):
                self._index[key].add(spot)

    def in_photo(self, image_id: str, digest: str | None, boxes: list[list[float]]) -> list[tuple[Spot, int]]:
        """Each that means one of these faces, with that face's place."""
        found = []
        for spot in self._index.get(digest, set()) | self._index.get(normalize("NFC", image_id), set()):
            is_its_photo = spot.digest == digest or not (spot.digest and digest)  # format 1 has only the id
            places = _holding(boxes, spot) if is_its_photo else [at for at, b in enumerate(boxes) if spot.has_box(b)]
            found += [(spot, place) for place in places[:1]]
        # Under another name, only a box that is the same to its last digit is proof.
        return found + [(spot, at) for at, box in enumerate(boxes) for spot in self._index.get(tuple(box), ())]

    def holds_face(self, image_id: str, box: list[float], digest: str | None = None) -> bool:
        """For a row of one face. Where it has no digest, its id is not enough."""
        found = self.in_photo(image_id, digest, [box])
        return any(
            spot.has_box(box) or (digest and spot.digest == digest and _is_central(spot, box)) for spot, _ in found
        )


def _is_central(spot: Spot, box: list[float]) -> bool:
    """And so not the centre of a neighbour."""
    centre = Spot.at_centre("", None, box)
    return max(abs(spot.x - centre.x), abs(spot.y - centre.y)) <= min(box[2] - box[0], box[3] - box[1]) / 4


def _holding(boxes: list[list[float]], spot: Spot) -> list[int]:
    """The places of the boxes that hold its point, the one with the nearest centre first."""
    distances = {
        place: abs(complex((left + right) / 2 - spot.x, (top + bottom) / 2 - spot.y))
        for place, (left, top, right, bottom) in enumerate(boxes)
        if left <= spot.x <= right and top <= spot.y <= bottom
    }
    return sorted(distances, key=distances.__getitem__)
