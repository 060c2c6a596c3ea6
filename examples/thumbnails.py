"""facereduce run examples/thumbnails.py:Thumbnails photos/ -o thumbnails.seq --set side=128"""

import io
from collections.abc import Iterator

from PIL import Image, ImageOps

from facereduce import BadRecord, Job, Photos


class Thumbnails(Job):
    input_format = Photos()

    def __init__(self, side: int = 256) -> None:
        self.side = side

    def map(self, image_id: str, data: bytes) -> Iterator[tuple[str, bytes]]:
        try:
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
        except OSError as error:
            raise BadRecord("not a readable photo") from error
        image.thumbnail((self.side, self.side))
        image.save(jpeg := io.BytesIO(), "JPEG")
        yield image_id, jpeg.getvalue()
