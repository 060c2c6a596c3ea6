"""Marking near copies. Faces say which photos may be, and the jobs of `dedup-images` compare those."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from facereduce import Records
from facereduce.jobs.duplicates.command import AFTER_FIRST_STEP, find_near_copies
from facereduce.jobs.duplicates.sign import SignPhotos
from facereduce.jobs.library.listing import files_where, is_readable
from facereduce.jobs.library.running import run_despite_bad_input
from facereduce.jobs.results.fetch import possible_keys
from facereduce.jobs.store.catalogue import is_here
from facereduce.jobs.store.database import JSON_LIST, json_list
from facereduce.jobs.store.store import SCANS, Store
from facereduce.models.people.clustering import close_pairs
from facereduce.models.people.packing import unpack
from facereduce.toolkit import InputFile, list_inputs, step_output

SAME_FACE = 0.8  # the least cosine of a face with itself in a smaller copy
SAME_PLACE = 0.06  # of a face's side
_LIE_ALIKE = f"""
SELECT one.photo, other.photo FROM json_each(?) AS pair
CROSS JOIN faces AS one ON one.id = pair.value >> 32 CROSS JOIN faces AS other ON other.id = pair.value & 0xffffffff
CROSS JOIN photos AS a ON a.id = one.photo CROSS JOIN photos AS b ON b.id = other.photo
WHERE a.picture != b.picture AND abs(a.width * b.height - b.width * a.height) < 0.02 * a.width * b.height
AND abs((one.x1 + one.x2) / a.width - (other.x1 + other.x2) / b.width)
    < {SAME_PLACE} * 2 * (one.x2 - one.x1) / a.width
AND abs((one.y1 + one.y2) / a.height - (other.y1 + other.y2) / b.height)
    < {SAME_PLACE} * 2 * (one.y2 - one.y1) / a.height
"""


def mark_copies(store: Store, engine: dict[str, Any]) -> None:
    """Of the photos that are there and have not been compared, with all others."""
    catalogue = store.catalogue
    new = catalogue.column(f"SELECT id FROM photos WHERE NOT is_compared AND {is_here('photos.id')}")
    if not new:
        return
    files, absent = _files_with(store, set(_candidates(store, new)))
    same = list(_same_pictures(store, files, engine)) if files else []
    with catalogue.changing():
        store.place_on_new(photo for digests in same for photo in _join(store, digests))
        catalogue.run(f"UPDATE photos SET is_compared = 1 WHERE id IN {JSON_LIST}", json_list(new))
        catalogue.run(
            f"UPDATE photos SET is_compared = 0 WHERE id IN {JSON_LIST}", json_list(absent)
        )  # for when it is back


def _candidates(store: Store, new: list[int]) -> Iterator[tuple[int, int]]:
    """Pairs of photos in which one face lies at one place."""
    with store.catalogue.transaction(writes=False):
        largest = store.catalogue.column(
            f"SELECT min(id) FROM faces WHERE photo IN {JSON_LIST} AND id >= 0 GROUP BY photo", json_list(new)
        )
        for faces, others, _ in close_pairs(store.catalogue.all_vectors(), SAME_FACE, np.array(largest), unpack):
            pairs = (faces.astype(np.int64) << 32 | others)[faces != others]
            yield from store.catalogue.rows(_LIE_ALIKE, json_list(pairs.tolist()))


def _files_with(store: Store, pairs: set[tuple[int, int]]) -> tuple[list[InputFile], set[int]]:
    """A file for each photo that is there with its look-alike, and the photos that are not there."""
    photos = json_list({photo for pair in pairs for photo in pair})
    places = {
        photo: (file, key)
        for photo, file, key in store.catalogue.rows(
            f"SELECT photo, file, key FROM places_here WHERE photo IN {JSON_LIST}", photos
        )
    }
    keys: dict[int, set[str]] = defaultdict(set)
    for photo in {photo for pair in pairs if places.keys() >= set(pair) for photo in pair}:
        keys[places[photo][0]] |= possible_keys(places[photo][1])
    files = files_where(store, f"files.id IN {JSON_LIST}", json_list(keys))
    readable = [file._replace(wanted=frozenset(keys[id])) for id, file in files.items() if is_readable(file)]
    return readable, {photo for pair in pairs for photo in pair} - places.keys()


def _same_pictures(store: Store, files: list[InputFile], engine: dict[str, Any]) -> Iterator[list[str]]:
    """Pairs of digests."""
    output, options = str(store.folder / SCANS / "copies"), engine | {"overwrite": True} | AFTER_FIRST_STEP
    signed = run_despite_bad_input(SignPhotos(near=True), files, step_output(output, "signed", True), options)
    table = find_near_copies(files, output, signed, **options)
    for rows in Records().read_files(list_inputs(table, Records())):
        yield from ([row["digest"], row["copy"]] for row in rows.to_pylist() if row["digest"] != row["copy"])


def _join(store: Store, digests: list[str]) -> list[int]:
    """Gives the photos whose picture is another now."""
    pictures = store.catalogue.column(f"SELECT picture FROM photos WHERE digest IN {JSON_LIST}", json_list(digests))
    query = f"UPDATE photos SET picture = ?1 WHERE picture != ?1 AND picture IN {JSON_LIST} RETURNING id"
    store.catalogue.recount_photos(
        photos := store.catalogue.column(query, min(pictures, default=0), json_list(pictures))
    )
    return photos
