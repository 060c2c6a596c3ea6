"""Photos as a card gets them, against Pillow's own."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from support import SAMPLES
from tensors import COMPILED, IN_TORCH, TENSOR_BACKENDS

from facereduce.models.compute import batch_decode
from facereduce.models.compute.batch_decode import Decoder
from facereduce.models.compute.frames import pictures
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
    assert not any(errors)


@pytest.mark.parametrize("forgives_truncation", [False, True])
def test_no_damaged_jpeg_shows_what_its_memory_held(monkeypatch, forgives_truncation):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", forgives_truncation)
    monkeypatch.setattr(batch_decode, "RUN_PIXELS", 1)
    monkeypatch.setattr(pictures, "_staging", lambda count, _: torch.full((count,), 0x00FF00FF, dtype=torch.int32))
    random, files = np.random.default_rng(0), []
    for whole in (jpeg((160, 120), **each) for each in ({}, {"progressive": True}, {"restart_marker_rows": 1})):
        for at in random.integers(whole.index(b"\xff\xda") + 20, len(whole) - 60, 12):
            files += [whole[:at], whole[:at] + b"\xff\xd9", whole[:at] + whole[at + 50 :]]
            files += [whole[:at] + marker + whole[at:] for marker in (b"\xff\xd8", b"\xff\xc0\0\2", b"\xff\x02")]
    (staged, errors, _), (expected, expected_errors, _) = (decoded(files, each, 0) for each in (IN_TORCH, COMPILED))
    assert errors == expected_errors and len(errors) < len(files) * 0.8
    assert all(map(np.array_equal, staged, expected))


def test_a_jpeg_is_decoded_to_pillows_own_pixels():
    for data in jpeg((67, 50)), jpeg((901, 603), progressive=True), jpeg((67, 50), keep_rgb=True):
        assert Photo(data).decode()[0].tobytes() == Image.open(io.BytesIO(data)).tobytes()
