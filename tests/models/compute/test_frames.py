"""A card's frames against Pillow's."""

import numpy as np
import pytest
from PIL import Image
from support import SAMPLES
from tensors import BACKENDS, COMPILED, CUDA, IN_TORCH, INTERPRETED, TENSOR_BACKENDS, frames_of

from facereduce.models.core import crop_geometry


def noise(seed):
    random = np.random.default_rng(seed)
    return [Image.fromarray(random.integers(0, 256, (*random.integers(4, 70, 2), 3), np.uint8)) for _ in range(5)]


def pictures(frames):
    """Through a canvas that is larger than any of them, and must be black past each."""
    tiles = np.array([[photo, 0, 0] for photo in range(len(frames.sizes))])
    for canvas, (width, height) in zip(frames.canvas(tiles, 96, 96).cpu().numpy(), frames.sizes, strict=True):
        assert not canvas[height:].any() and not canvas[:, width:].any()
        yield canvas[:height, :width, :3]


@pytest.mark.parametrize("backend", TENSOR_BACKENDS + INTERPRETED)
@pytest.mark.parametrize("seed", range(3))
def test_turns_and_quarters_have_pillows_pixels(backend, seed):
    ours, pillows, chosen = frames_of(noise(seed), backend), frames_of(noise(seed), COMPILED), np.array([4, 1, 2])
    pairs = [(ours.turned(turns), pillows.turned(turns)) for turns in range(4)]
    pairs.append((ours.brightened(gains := np.array([1, 0.5, 4, 1.25, 16])), pillows.brightened(gains)))
    pairs = [*pairs, *((ours.reduced(chosen, factor), pillows.reduced(chosen, factor)) for factor in (2, 4))]
    for frames, expected in pairs:
        for number, picture in enumerate(pictures(frames)):
            assert np.array_equal(picture, expected.array(number))


@pytest.mark.parametrize("backend", TENSOR_BACKENDS)
def test_a_photo_that_is_too_large_for_one_block_of_pillows_memory(backend):
    pixels = np.random.default_rng(0).integers(0, 256, (500, 9000, 3), np.uint8)
    canvas = frames_of([Image.fromarray(pixels)], backend).canvas(np.array([[0, 100, 490]]), 10, 8900)
    assert np.array_equal(canvas[0, ..., :3].cpu(), pixels[490:, 100:])


@pytest.mark.parametrize("backend", TENSOR_BACKENDS)
def test_crops_of_any_size_turn_and_place_are_pillows(backend, monkeypatch):
    monkeypatch.setattr("facereduce.models.compute.frames.device.SAMPLES_AT_ONCE", 20_000)
    images, random = [Image.open(path) for path in sorted(SAMPLES.iterdir())], np.random.default_rng(0)
    corners, sides = random.uniform(-60, 400, (40, 2)), random.uniform(10, 400, (40, 1))
    cuts = crop_geometry.rotated(
        crop_geometry.of_boxes(np.hstack([corners, corners + sides])), random.uniform(-3, 3, 40)
    )
    photos = random.integers(0, 2, 40)
    ours, pillows = (frames_of(images, each).cut(photos, cuts, 64).cpu().float() for each in (backend, COMPILED))
    errors = (ours - pillows).abs().mean(dim=(1, 2, 3))
    assert errors[sides[:, 0] < 128].max() < 1 and errors.max() < 5  # large ones are averaged in two ways


@pytest.mark.parametrize("backend", BACKENDS + INTERPRETED)
def test_what_lies_outside_a_photo_is_black_and_never_its_neighbour(backend):
    frames = frames_of([Image.new("RGB", (8, 8), colour) for colour in ("red", "lime", "blue")], backend)
    (crop,) = frames.cut(np.array([1]), crop_geometry.of_boxes(np.array([[-4.0, -4, 12, 12]])), 16).cpu().numpy()
    assert np.array_equal(crop[..., 1], np.pad(np.full((8, 8), 255), 4)) and not crop[..., ::2].any()


@pytest.mark.parametrize("backend", [CUDA, *INTERPRETED])
def test_the_kernel_cuts_the_crops_of_the_gathers(backend):
    random = np.random.default_rng(0)
    corners, sides = random.uniform(-20, 30, (8, 2)), np.linspace(5, 100, 8)[:, None]
    cuts = crop_geometry.rotated(crop_geometry.of_boxes(np.hstack([corners, corners + sides])), random.normal(size=8))
    ours, gathered = (frames_of(noise(0), each).cut(np.arange(8) % 5, cuts, 19) for each in (backend, IN_TORCH))
    assert gathered.any() and (ours.cpu().int() - gathered).abs().max() <= 1
