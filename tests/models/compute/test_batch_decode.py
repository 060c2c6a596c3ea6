"""Photos as a card gets them, against Pillow's own."""

import io

import numpy as np
import pytest
from PIL import Image
from support import SAMPLES
from tensors import COMPILED, CUDA, IN_TORCH, TENSOR_BACKENDS

from facereduce.models.compute.batch_decode import Decoder
from facereduce.models.compute.card_jpeg import CardJpegs
from facereduce.models.compute.frames.pictures import uploaded
from facereduce.models.images.decode import Photo


def jpeg(size, mode="RGB", orientation=1, **options):
    (exif := Image.Exif())[0x0112] = orientation
    image = Image.open(SAMPLES / "eileen-collins.jpg").resize(size).convert(mode)
    image.save(stream := io.BytesIO(), "JPEG", quality=92, exif=exif, **options)
    return stream.getvalue()


def decoded(files, backend, threads):
    photos = list(map(Photo, files))
    frames, _, errors = Decoder(backend, threads).start(photos, np.ones(len(photos)))()
    if backend.compiled:
        pictures = list(map(frames.array, range(len(files))))
    else:
        canvases = (frames.canvas(np.array([[at, 0, 0]]), *size[::-1].tolist()) for at, size in enumerate(frames.sizes))
        pictures = [canvas[0, ..., :3].cpu().numpy() for canvas in canvases]
    return pictures, errors, [photo.size for photo in photos]


@pytest.mark.parametrize("backend", TENSOR_BACKENDS)
@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("size", [(67, 50), (901, 603)], ids=str)
def test_any_jpeg_gives_the_cpus_picture_or_error(backend, threads, size):
    whole = jpeg(size)
    files = [jpeg(size, orientation=orientation) for orientation in range(1, 9)]
    files += [jpeg(size, mode) for mode in ("L", "CMYK")] + [jpeg(size, subsampling=each) for each in (0, 1)]
    files += [jpeg(size, progressive=True), jpeg(size, keep_rgb=True), jpeg(size, restart_marker_rows=1)]
    files += [whole + b"a phone's trailer", whole[:-2], whole[: len(whole) * 2 // 3]]
    (pictures, *rest), (expected, *expected_rest) = decoded(files, backend, threads), decoded(files, COMPILED, 0)
    assert rest == expected_rest and len(files) - 1 in rest[0]
    errors = [np.abs(ours.astype(int) - pillows).mean() for ours, pillows in zip(pictures, expected, strict=True)]
    assert max(errors) <= (2 if CardJpegs.of(backend.device) else 0)  # it enlarges the colour planes in another way


class StandInCard:
    """It refuses a batch that has a photo 701 pixels wide."""

    def __init__(self):
        self.done = []

    def pictures(self, files):
        images = [Image.open(io.BytesIO(data)).convert("RGB") for data in files]
        if any(image.width == 701 for image in images):
            raise RuntimeError("Failed to decode batch: 3")
        self.done += files
        return uploaded(images, IN_TORCH.device)


def test_the_card_gets_only_whole_plain_jpegs_and_pillow_gets_what_it_refuses(monkeypatch):
    size = 700, 500
    plain = [jpeg(size, orientation=6), *(jpeg(size, subsampling=each) for each in range(3))]
    plain.append(whole := jpeg(size, restart_marker_rows=1))
    others = [jpeg((70, 50)), jpeg(size, "L"), jpeg(size, "CMYK"), jpeg(size, keep_rgb=True)]
    others += [jpeg(size, progressive=True), whole[:-2], whole[:9000], whole[:9000] + b"\xff\xe1\0\2" + whole[9000:]]
    files = [jpeg((701, 500)), *plain, *others, whole + b"a phone's trailer"]
    expected, *expected_rest = decoded(files, COMPILED, 0)
    card = StandInCard()
    monkeypatch.setattr(CardJpegs, "of", lambda device: card)
    pictures, *rest = decoded(files, IN_TORCH, 0)
    assert card.done == [*plain, whole] and rest == expected_rest and all(map(np.array_equal, pictures, expected))


@pytest.mark.parametrize("backend", [CUDA])
@pytest.mark.parametrize("restarts", [0, 1])
def test_a_jpeg_with_a_hole_never_shows_the_photo_before_it(backend, restarts):
    size = 1200, 900
    Image.new("RGB", size, "lime").save(lime := io.BytesIO(), "JPEG")
    whole = jpeg(size, restart_marker_rows=restarts)
    third = len(whole) // 3
    for damaged in (
        whole[:third] + whole[-2:],
        whole[:third] + whole[2 * third :],
        whole[:third] + b"\xfe" * third + whole[-2:],
    ):
        decoded([lime.getvalue()] * 16, backend, 0)
        (picture, after), _, _ = decoded([damaged, whole], backend, 0)
        assert (np.abs(picture - np.array([0, 255, 0])).max(axis=2) < 4).mean() < 0.01
        assert np.abs(after - np.asarray(Image.open(io.BytesIO(whole)), int)).mean() < 2
