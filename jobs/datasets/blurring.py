"""Deciding what to blur. Each picture is made here too, for its hashes and its errors, and again when it is written."""

import hashlib

import numpy as np
import pyarrow as pa

from facereduce import FacereduceError
from facereduce.jobs.datasets.decisions import HASHES, Decides, Decision, as_rows
from facereduce.jobs.export.blur import Blur
from facereduce.models.images.blur import redacted
from facereduce.models.images.decode import Photo
from facereduce.toolkit import Output


class DecideWhatToBlur(Decides, Blur):
    writes_files = False
    output_settings = Output()

    def map_batch(self, batch: pa.Table) -> pa.Table:
        decisions, faces = [], []
        for photo in self.blurred_photos(batch):
            if Photo(photo.content).format == "RAW":
                self.reject(photo.id, "it is a camera's RAW file, which cannot be written in its own format")
                continue
            hashes = [hashlib.new(name, photo.data).digest() for name in HASHES]
            boxes = {"blurred": photo.blurred.tolist(), "clear": photo.clear.tolist()}
            decisions.append(
                Decision(photo.id, photo.source, self.stored_key(photo.id), photo.digest, hashes=hashes, **boxes)
            )
            faces.append(photo.all_boxes.tolist())
        return as_rows(decisions, faces)


def blurred_again(content: bytes, decision: Decision) -> bytes:
    """Its hashes may be in a JSON file or a table that is already written, so it must be the very same."""
    assert decision.hashes
    boxes = (np.reshape(each or [], (-1, 4)) for each in (decision.blurred, decision.clear))
    if hashlib.new(HASHES[0], data := redacted("", content, *boxes)[1]).digest() != decision.hashes[0]:
        raise FacereduceError(
            f"{decision.image_id} was encoded differently the second time. Give every worker the same image "
            "libraries, and run this with --overwrite."
        )
    return data
