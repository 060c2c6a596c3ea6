"""The page's pictures: each face that can be picked, and its photo once."""

from base64 import b64encode
from collections import Counter
from typing import Any

from facereduce.jobs.report.survey import Row
from facereduce.jobs.results.fetch import Original
from facereduce.jobs.results.thumbnails import Picture, cut_pictures

FACE_SIDE, COPY_SIDE, SAMPLE_SIDE = 96, 96, 720
LEAST_SIDE, MOST_SIDE = 320, 900  # of a photo in which a picked face is shown
ALL_PIXELS = 90_000_000  # of those photos together, which keeps the page near 10 MB


class Album:
    """It gives each row its `picture` or the `reason` for having none, and each face its `number` for the script."""

    def __init__(self, written: int) -> None:
        self._written = written
        self._photos: dict[Original, Row] = {}
        self._samples: set[Original] = set()
        self._wanted: list[tuple[Row, Original, Picture]] = []
        self.faces: list[dict[str, Any]] = []
        self.missing: Counter[str] = Counter()  # photos, by reason

    def add_face(self, face: Row, photo: Row, with_picture: bool = True) -> None:
        face["number"] = len(self.faces)
        self.faces.append({"photo": self._entry(photo)["number"], "box": face["box"]})
        if with_picture:
            self._wanted.append((face, Original.of(photo, self._written), Picture(FACE_SIDE, face["box"])))

    def add_sample(self, photo: Row) -> None:
        photo["entry"] = self._entry(photo)
        self._samples.add(Original.of(photo, self._written))

    def add_copy(self, row: Row, written: int) -> None:
        self._wanted.append((row, Original.of(row, written), Picture(COPY_SIDE)))

    def cut(self) -> None:
        side = min(MOST_SIDE, max(LEAST_SIDE, int((ALL_PIXELS / max(1, len(self._photos))) ** 0.5)))
        for original, entry in self._photos.items():
            self._wanted.append(
                (entry, original, Picture(max(side, SAMPLE_SIDE * (original in self._samples)), quality=60))
            )
        reasons = {}
        for (row, original, _), jpeg in zip(
            self._wanted, cut_pictures([each[1:] for each in self._wanted]), strict=True
        ):
            if isinstance(jpeg, bytes):
                row |= {"picture": f"data:image/jpeg;base64,{b64encode(jpeg).decode()}", "reason": None}
            else:
                row |= {"picture": None, "reason": str(jpeg)}
                reasons[original.source, original.image_id] = str(jpeg)
        self.missing.update(reasons.values())

    @property
    def photos(self) -> list[Row]:
        """For the script, which takes a sample's picture from the page."""
        return [entry | {"picture": None} if key in self._samples else entry for key, entry in self._photos.items()]

    def _entry(self, photo: Row) -> Row:
        entry = {name: photo[name] for name in ("image_id", "source", "width", "height")}
        return self._photos.setdefault(Original.of(photo, self._written), entry | {"number": len(self._photos)})
