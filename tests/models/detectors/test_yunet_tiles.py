"""Where YuNet looks."""

import numpy as np
import pytest
import torch
from hints import HARD_LIGHT, lone_faces, scattered_faces
from PIL import Image, ImageEnhance
from support import SAMPLES
from tensors import BACKENDS, COMPILED, frames_of
from torchvision.ops import box_iou

from facereduce.models.core.detections import Detections
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.detectors.yunet import hints, scan, tiles


@pytest.mark.parametrize("seed", range(20))
def test_regions_hold_every_hint_once_and_stay_in_their_photo(seed):
    random = np.random.default_rng(seed)
    sizes, photo = random.integers(340, 3000, (4, 2)), random.integers(0, 4, 5 * seed)
    centres, reach = random.uniform(-0.02, 1.02, (len(photo), 2)) * sizes[photo], random.uniform(1, 80, (len(photo), 1))
    boxes = np.hstack([centres - reach, centres + reach])
    regions = tiles.around(Detections(photo, boxes, photo, photo), sizes)
    covered = [np.zeros(size[::-1], int) for size in sizes]
    for number, left, top, right, bottom in regions:
        assert 0 <= left < right <= sizes[number, 0] and 0 <= top < bottom <= sizes[number, 1]
        assert left % tiles.GRID == top % tiles.GRID == 0
        covered[number][top:bottom, left:right] += 1
    assert max(each.max() for each in covered) <= 1
    wanted = (boxes + np.array([-1, -1, 1, 1]) * tiles.HINT_MARGIN).clip(0).astype(int)
    for number, (left, top, right, bottom) in zip(photo, wanted, strict=True):
        assert covered[number][top:bottom, left:right].all()


def test_hints_that_lie_apart_get_regions_of_their_own():
    boxes = np.array([[x, y, x + 30, y + 30] for x in (100, 900) for y in (100, 700)], float)
    regions = tiles.around(Detections(np.zeros(4, int), boxes, boxes, boxes), np.array([[1000, 1000]]))
    assert len(regions) == 4 and (regions[:, 3:] - regions[:, 1:3]).max() <= 128


def wall_of_faces(colour="grey"):
    """Faces of about 25 to 400 pixels, far from one another."""
    wall, portrait = Image.new("RGB", (2400, 1400), colour), Image.open(SAMPLES / "grace-hopper.jpg")
    for width, corner in zip((70, 140, 300, 1100), ((5, 1300), (2200, 30), (300, 200), (900, 60)), strict=True):
        wall.paste(portrait.resize((width, width * 600 // 512)), corner)
    return wall


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("brightness", "colour"), [(1, "grey"), (0.15, "grey"), (0.15, "black"), (1, "black")])
def test_the_faces_are_those_that_looking_everywhere_finds(models, backend, brightness, colour):
    wall = ImageEnhance.Brightness(wall_of_faces(colour)).enhance(brightness)
    detect, frames = models.detector.load(backend, Stopwatch()), frames_of([wall], backend)
    guided, full = (detect(frames, np.array([20]), everywhere).boxes for everywhere in (False, True))
    assert len(guided) == len(full) == 4
    assert box_iou(torch.tensor(guided), torch.tensor(full)).amax(0).min() > 0.8


def found_and_findable(models, images):
    detect, frames = models.detector.load(COMPILED, Stopwatch()), frames_of(images, COMPILED)
    return (len(detect(frames, np.full(len(images), 20), everywhere).boxes) for everywhere in (False, True))


@pytest.mark.parametrize("light", HARD_LIGHT)
def test_pale_scenes_keep_their_small_faces(models, scenes, light):
    found, findable = found_and_findable(models, [HARD_LIGHT[light](Image.open(path)) for path in scenes[::3]])
    assert found >= 0.96 * findable > 80


def test_pale_colourful_and_small_photos_have_the_same_faces_together_as_alone(models, scenes):
    images = [Image.open(path) for path in scenes[2:38:6]]
    images = [images[0].resize((300, 200)), images[1].convert("L"), *images[2:5], HARD_LIGHT["dim"](images[5])]
    detect = models.detector.load(COMPILED, Stopwatch())
    together = detect(frames_of(images, COMPILED), np.full(len(images), 20))
    assert len(set(together.photo)) >= 5
    for number, image in enumerate(images):
        alone = detect(frames_of([image], COMPILED), np.array([20]))
        assert sorted(alone.boxes.tolist()) == sorted(together.boxes[together.photo == number].tolist())


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_small_face_that_stands_alone_is_found(models, scenes, mode):
    found, findable = found_and_findable(models, list(lone_faces(scenes[::2], 90, mode)))
    assert found >= 0.92 * findable > 35


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_many_faces_too_small_for_clear_hints_are_found(models, scenes, mode):
    found, findable = found_and_findable(models, list(scattered_faces(scenes[::8], 56, mode)))
    assert found >= 0.95 * findable > 90


def test_each_photo_keeps_its_clear_hints_and_the_best_faint_one_of_four_blocks():
    corners = np.array([[x, 0] for x in (0, 100, 110, 200, 300, 400, 500, 0)], float)
    scores, photo = np.array([0.5, 0.09, 0.08, 0.07, 0.06, 0.05, 0.04, 0.02]), np.array([0] * 7 + [1])
    kept = hints.hints_among(Detections(photo, np.hstack([corners, corners + 20]), scores, corners))
    assert kept.scores.tolist() == [0.5, 0.09, 0.07, 0.06, 0.05, 0.02]


@pytest.mark.parametrize(
    ("mode", "min_face", "everywhere", "least", "most"),
    [("RGB", 20, False, 0, 0.25), ("L", 20, False, 0.25, 0.5), ("RGB", 20, True, 1, 2), ("RGB", 19, False, 1, 2)],
)
def test_every_pixel_is_scanned_only_on_request_or_for_tiny_faces(models, mode, min_face, everywhere, least, most):
    detect, wall, scanned = models.detector.load(COMPILED, Stopwatch()), wall_of_faces("skyblue"), []
    wall.paste("green", (0, 700, 800, 1250))
    wall = wall.convert(mode)

    class Counting:
        canvas_side, network = staticmethod(tiles.on_grid), detect._network

        def __call__(self, frames, canvases):
            scanned.append(canvases[:, 3:].prod(axis=1).sum() / (wall.width * wall.height))
            return self.network(frames, canvases)

    detect._network = Counting()
    detect(frames_of([wall], COMPILED), np.array([min_face]), everywhere)
    assert least < sum(scanned) < most


@pytest.mark.parametrize("backend", BACKENDS)
def test_tiles_find_each_face_once(models, backend, monkeypatch):
    face, sheet = Image.open(SAMPLES / "grace-hopper.jpg").resize((107, 125)), Image.new("RGB", (1070, 750))
    for place in range(60):
        sheet.paste(face, (place % 10 * 107, place // 10 * 125))
    detect, frames = models.detector.load(backend, Stopwatch()), frames_of([sheet], backend)
    whole = detect(frames, np.array([20]), everywhere=True)
    monkeypatch.setattr(tiles, "TILE", 512)
    monkeypatch.setattr(tiles, "TILE_MARGIN", 128)
    tiled = detect(frames, np.array([20]), everywhere=True)
    assert len(tiled.boxes) == len(whole.boxes) == 60
    assert box_iou(torch.tensor(tiled.boxes), torch.tensor(whole.boxes)).amax(0).min() > 0.9


@pytest.mark.parametrize("length", [1, 31, 129, 2560, 2561, 4000, 4608, 4609, 16320, 60000])
def test_tiles_share_out_every_cell(length):
    spans = tiles.spans(0, length, tiles.on_grid)
    assert [span.first for span in spans] == [0, *(span.stop for span in spans[:-1])] and spans[-1].stop >= length
    assert all(span.start < length and span.length <= tiles.TILE for span in spans)
    assert spans[-1].start + spans[-1].length >= length


@pytest.mark.parametrize("share", [0.6, 0.8])
def test_a_region_that_cuts_through_a_large_face_leaves_its_box_alone(models, share, monkeypatch):
    detect = models.detector.load(COMPILED, Stopwatch())
    frames = frames_of([Image.open(SAMPLES / "grace-hopper.jpg")], COMPILED)
    expected = detect(frames, np.array([20])).boxes
    left, _, right, _ = expected[0]
    region = np.array([[0, 0, 0, tiles.on_grid(left + share * (right - left)) - tiles.GRID, 600]])
    monkeypatch.setattr(scan, "around", lambda hints, sizes: region[: int(sizes[0, 0] == 512)])  # at full size only
    assert np.array_equal(detect(frames, np.array([20])).boxes, expected)
