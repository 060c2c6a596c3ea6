"""What a photo's file holds besides its picture, and which way up that lies."""

import io

import numpy as np
from PIL import ExifTags

from facereduce.models.detectors.mtcnn import Mtcnn
from facereduce.models.images import full_depth
from facereduce.models.images.decode import Photo
from facereduce.models.images.regions import regions_in
from facereduce.models.images.xmp import Xmp, texts
from facereduce.models.pipeline.catalogue import Models
from facereduce.toolkit import photo_digest

SEEN_AT = 640  # pixels, for telling which way is up
XMP_TAGS = (
    "dc:subject",
    "dc:title",
    "dc:description",
    "dc:creator",
    "dc:rights",
    "xmp:Rating",
    "xmp:Label",
    "lr:hierarchicalSubject",
    "digiKam:TagsList",
    "Iptc4xmpExt:PersonInImage",
)
_EXIF = ExifTags.Base
EXIF_TAGS = _EXIF.Artist, _EXIF.Copyright, _EXIF.ImageDescription, _EXIF.Model
LOSSLESS, LOSSLESS_FORMATS = "lossless pixels", ("PNG", "TIFF", "BMP", "PPM")


def extras_in(content: bytes) -> list[str]:
    """Each is a kind, and then what tells it from another of that kind."""
    tags = (photo := Photo(content)).read_tags()
    packet, held = Xmp.or_empty(tags.xmp), [f"the date: {photo.taken}"] * bool(photo.taken)
    words = [*tags.keywords(), *(word for name in XMP_TAGS for word in texts(packet.root, name))]
    words += [region.name for region in regions_in(packet) if region.name]
    words += [str(tags.exif.get(tag, "")).strip(" \0") for tag in EXIF_TAGS] + [tags.caption()]
    held += [f"tags of its own: {photo_digest(ascii(word).encode())}" for word in words if word not in ("", "0")]
    held += ["the place"] * tags.has_place() + [LOSSLESS] * (photo.format in LOSSLESS_FORMATS)
    held += ["a clip: inside"] * (
        photo.is_jpeg and any(mark in content for mark in (b"ftypmp4", b"ftypisom", b"ftypqt"))
    )
    held += ["transparency"] * bool(photo.without_alpha())
    return held + ["more than 8 bits"] * (
        photo.format in ("PNG", "TIFF", "JXL", "JPEG2000") and full_depth.is_deep(photo)
    )


def turns_to_upright(content: bytes) -> int | None:
    """Against the clock, by its faces. None if it has none that tell."""
    from facereduce.models.pipeline.pipeline import Search, load_pipeline

    image, _ = (photo := Photo(content)).decode(max(photo.size) / SEEN_AT)
    image.thumbnail((SEEN_AT, SEEN_AT))
    image.save(small := io.BytesIO(), "PPM")
    found = load_pipeline(Models(Mtcnn()), "cpu")([small.getvalue()], Search(turned=True)).found
    if not len((found := found.take(found.scores >= Mtcnn.likely_score)).photo):
        return None
    across, down = (found.landmarks[:, 3:].mean(axis=1) - found.landmarks[:, :2].mean(axis=1)).T  # eyes to mouth
    turns = np.round(np.arctan2(-across, down) / (np.pi / 2)).astype(int) % 4
    return int(np.bincount(turns, found.sizes.prod(axis=1)).argmax())
