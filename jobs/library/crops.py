"""Cutting each face out of its photo ahead of time, so that a page of faces decodes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from facereduce.jobs.results.fetch import Original
from facereduce.jobs.results.thumbnails import Picture, cut_each
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.rows import places_where
from facereduce.jobs.store.store import Store

PHOTOS_IN_A_ROUND = 50_000  # each reads its archives once
PHOTOS_IN_A_TRANSACTION = 200
# Other faces are too poor to be suggested or grouped, and are seen only in their photo.
_NEEDS_CROP = "(id >= 0 OR verdict = 'is') AND verdict IS NOT 'forgotten'"


def face_crop(box: Sequence[float]) -> Picture:
    return Picture(128, box, margin=0.12)


def cut_crops(store: Store, photos: list[int]) -> None:
    """A photo that cannot be read is left to the next update."""
    catalogue = store.catalogue
    for start in range(0, len(photos), PHOTOS_IN_A_ROUND):
        cut = _cut(store, photos[start : start + PHOTOS_IN_A_ROUND])
        while some := list(islice(cut, PHOTOS_IN_A_TRANSACTION)):
            with catalogue.transaction():
                # The face may have been forgotten meanwhile, or a drawn one removed and its id used again.
                catalogue.executemany(
                    f"REPLACE INTO crops SELECT id, ? FROM faces WHERE id = ? AND x1 = ? AND {_NEEDS_CROP}",
                    (crop for _, crops in some for crop in crops),
                )
                catalogue.executemany("UPDATE photos SET has_crops = 1 WHERE id = ?", ((photo,) for photo, _ in some))


def _cut(store: Store, photos: list[int]) -> Iterator[tuple[int, list[tuple[bytes, int, float]]]]:
    """Each photo, with the JPEG, the id and the left edge of each face that had no crop."""
    faces = defaultdict(list)
    query = f"""SELECT photo, id, x1, y1, x2, y2 FROM faces
        WHERE photo IN {JSON_LIST} AND {_NEEDS_CROP} AND id NOT IN (SELECT face FROM crops)"""
    for photo, id, *box in store.catalogue.rows(query, json_list(photos)):
        faces[photo].append((id, box))
    yield from ((photo, []) for photo in photos if photo not in faces)
    photo_at = {original: photo for photo, original in _originals_of(store, list(faces)).items()}
    wanted = {original: [face_crop(box) for _, box in faces[photo]] for original, photo in photo_at.items()}
    for original, jpegs in cut_each(wanted):
        if isinstance(jpegs, list):
            own = faces[photo_at[original]]
            yield photo_at[original], [(jpeg, id, box[0]) for jpeg, (id, box) in zip(jpegs, own, strict=True)]


def _originals_of(store: Store, photos: list[int]) -> dict[int, Original]:
    """Of those that are there. A loose file is quicker to read than an archive."""
    found = places_where(store, f"is_here AND photo IN {JSON_LIST}", json_list(photos))
    places = sorted((place for some in found for place in some), key=lambda place: place.is_loose)
    return {place.photo or 0: place.original for place in places}
