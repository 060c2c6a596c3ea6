"""Pairs of photos whose thumbnails agree, found among those that share a hash."""

import numpy as np
import pyarrow as pa

from facereduce import Job
from facereduce.jobs.results.face_rows import matrix
from facereduce.models.images import thumbnail_match

MOST_COMPARED = 32  # earlier photos in a bucket, which keeps a crowded one linear


class LinkCopies(Job):
    def map_batch(self, batch: pa.Table) -> pa.Table:
        photos = batch.select(["digest", "width", "height", "thumbnail"]).drop_null()
        if not len(photos):
            return photos
        keys = thumbnail_match.band_keys(matrix(photos["thumbnail"]))
        return photos.take(np.repeat(np.arange(len(photos)), thumbnail_match.BANDS)).add_column(
            0, "band", pa.array(keys.ravel())
        )

    def reduce_batch(self, batch: pa.Table) -> pa.Table:
        bands, thumbnails = batch["band"].to_numpy(), matrix(batch["thumbnail"])
        sizes = np.stack([batch["width"], batch["height"]], axis=1)
        links, later = [np.empty((2, 0), np.int64)], np.arange(len(batch))
        for distance in range(1, MOST_COMPARED + 1):
            later = later[later >= distance]
            if not len(later := later[bands[later] == bands[later - distance]]):
                break
            pairs = np.stack([later, later - distance])
            links.append(pairs[:, thumbnail_match.are_copies(*thumbnails[pairs], *sizes[pairs])])
            later = np.setdiff1d(later, links[-1][0]) if distance > 4 else later
        first, second = np.concatenate(links, axis=1)
        return pa.table({"digest": batch["digest"].take(first), "copy": batch["digest"].take(second)})


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the smallest node that the links (first, second) connect it to."""
    labels = np.arange(count)
    while len(first):
        np.minimum.at(labels, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(jumped := labels[labels], labels):
            labels = jumped
        first, second = labels[first], labels[second]
        first, second = first[first != second], second[first != second]
    return labels
