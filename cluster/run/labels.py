"""From all the listings, the id of each record whose key clashes, and the copies that can be skipped."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from facereduce.cluster.formats.format import Copies, copies_among
from facereduce.cluster.formats.ids import Claimant, distinct_ids, origin_of
from facereduce.cluster.formats.tally import Skipped
from facereduce.cluster.output.result import StoredFile
from facereduce.cluster.shuffle.file import hash_partitions
from facereduce.cluster.storage.location import for_each
from facereduce.cluster.tasks.listing import Label, Labels, Place, Places, with_pieces
from facereduce.cluster.tasks.splits import Split

COPY_OF = "it is a copy of "


class Listing(NamedTuple):
    split: Split
    file: StoredFile
    labels: Labels


class _Record(NamedTuple):
    place: Place
    digest: str | None
    origin: str


def label(listings: Sequence[Listing], copies: Copies | None) -> None:
    """Fills in their labels. It holds four bytes for each record, and more only for those that clash or have copies."""
    if not listings:
        return
    hashes = for_each(listings[0].file.location, _hashed_keys, listings)
    ordered = np.sort(np.concatenate(hashes))
    repeated = np.unique(ordered[1:][np.diff(ordered) == 0])
    suspects = [
        (listing, record)
        for listing, own in zip(listings, hashes, strict=True)
        if (may_clash := _among(own, repeated)).any()
        for record in compress(records_of(listing), may_clash)
    ]
    claimants = [Claimant(record.place.key, record.origin) for _, record in suspects]
    ids = distinct_ids(claimants, lambda texts: _among(_hashes(pa.array(texts)), ordered).tolist())
    for (listing, record), id in zip(suspects, ids, strict=True):
        if id != record.place.key:
            listing.labels[record.place] = Label(id)
    if copies:
        _mark_copies(listings, copies)


def skipped_in(listing: Listing) -> Iterator[Skipped]:
    for listed, piece in with_pieces(listing.file, listing.split):
        if listed.skipped:
            yield Skipped(listed.key, str(piece.file.location), listed.skipped)
    for place, (_, twin) in listing.labels.items():
        if twin is not None:
            yield Skipped(place.key, place.source, COPY_OF + twin)


def labelled_contents(listings: Sequence[Listing]) -> Iterator[tuple[str, str, str]]:
    """The id, source and digest of each record that could be read."""
    for listing in listings:
        for place, digest, _ in records_of(listing):
            if digest:
                yield listing.labels.get(place, Label(place.key)).id, place.source, digest


def _mark_copies(listings: Sequence[Listing], copies: Copies) -> None:
    records = (
        ((number, place), place.source, place.key, digest)
        for number, listing in enumerate(listings)
        for place, digest, _ in records_of(listing)
        if digest
    )
    for (number, place), twin_id in copies_among(records, copies).items():
        listings[number].labels[place] = Label(place.key, copy_of=twin_id)


def records_of(listing: Listing) -> Iterator[_Record]:
    places = Places()
    for listed, (file, _, _) in with_pieces(listing.file, listing.split):
        if not listed.skipped:
            yield _Record(places.next(str(file.location), listed.key), listed.digest, origin_of(file, listed.key))


def _hashed_keys(listing: Listing) -> np.ndarray:
    rows = listing.file.read(["key", "skipped"])
    return _hashes(rows["key"].filter(rows["skipped"].is_null()).combine_chunks())


def _hashes(keys: pa.Array) -> np.ndarray:
    return hash_partitions(keys, 1 << 32).astype(np.uint32) if len(keys) else np.empty(0, np.uint32)


def _among(hashes: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, hashes, "left") != np.searchsorted(ordered, hashes, "right")
