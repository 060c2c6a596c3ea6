"""Pictures that are cut when they are asked for, by a photo's digest or a face's key, and never by a path."""

from facereduce.jobs.library.crops import face_crop
from facereduce.jobs.results.thumbnails import Picture, cut_pictures
from facereduce.jobs.review import tiles
from facereduce.jobs.store.rows import places_of
from facereduce.jobs.store.store import Store
from facereduce.jobs.store.verdicts import Kind
from facereduce.models.core.errors import BadPhoto

SIZES = {"small": Picture(360), "large": Picture(2000, quality=85)}


def of_photo(store: Store, digest: str, picture: Picture) -> bytes | BadPhoto:
    """From the first of its identical copies that can still be read."""
    jpeg: bytes | BadPhoto = BadPhoto("the library has no such photo")
    for place in places_of(store, digest):
        if isinstance(jpeg := cut_pictures([(place.original, picture)])[0], bytes):
            break
    return jpeg


def of_face(store: Store, key: str) -> bytes | BadPhoto:
    if not (found := tiles.with_keys(store, [key])) or found[0].verdict == Kind.FORGOTTEN:
        return BadPhoto("the library has no such face")
    return of_photo(store, found[0].digest, face_crop(found[0].box))
