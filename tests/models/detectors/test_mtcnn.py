import numpy as np
import pytest
import torch
from PIL import Image
from support import SAMPLES
from tensors import BACKENDS, COMPILED, IN_TORCH, frames_of

from facereduce.models.compute.cpu.processor import Processor
from facereduce.models.core.boxes import suppress
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.detectors.mtcnn import Mtcnn
from facereduce.models.detectors.mtcnn.cascade import Cascade
from facereduce.models.detectors.mtcnn.compiled import CompiledNetworks


def faces_in(photos, backend, detect=None):
    detect = detect or Mtcnn().load(backend, Stopwatch())
    found = detect(frames_of(map(Image.fromarray, photos), backend), np.full(len(photos), 20))
    found = found.take(found.in_order())
    return [found.take(found.photo == number) for number in range(len(photos))]


@pytest.fixture(scope="module")
def photos():
    """Odd and even sizes, a crowd, and a face that is cut by the edge."""
    collins, hopper = (Image.open(path) for path in sorted(SAMPLES.iterdir()))
    crowd = Image.new("RGB", (431, 202))
    for place, side in enumerate([60, 90, 110, 170]):
        crowd.paste(hopper.resize((side, side)), (sum([60, 90, 110, 170][:place]), 10 * place))
    images = [
        collins.resize((301, 300)),
        crowd,
        hopper.crop((200, 90, 460, 391)),
        collins.resize((23, 21)),
        collins.resize((1, 1)),
    ]
    return [np.asarray(image) for image in images]


@pytest.fixture(scope="module")
def stock(photos):
    from facenet_pytorch import MTCNN

    return [MTCNN().detect(photo, landmarks=True) for photo in photos[:3]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_finds_what_stock_finds(backend, photos, stock):
    assert_equal_to_stock(faces_in(photos, backend), stock)


@pytest.mark.parametrize("processor", [Processor(8, 16), Processor(16, 32)], ids=["AVX2", "AVX-512"])
def test_so_do_kernels_in_other_processors_shapes(processor, photos, stock):
    assert_equal_to_stock(faces_in(photos, COMPILED, Cascade(CompiledNetworks(processor), Stopwatch())), stock)


def assert_equal_to_stock(found, stock):
    assert [len(each.boxes) for each in found] == [1, 4, 1, 0, 0]
    for ours, (boxes, scores, landmarks) in zip(found, stock, strict=False):
        np.testing.assert_allclose(ours.boxes, boxes.astype(float), atol=0.01)
        np.testing.assert_allclose(ours.scores, scores.astype(float), atol=1e-4)
        np.testing.assert_allclose(ours.landmarks, landmarks.astype(float), atol=0.01)


def test_scenes_match_stock(shared):
    from facenet_pytorch import MTCNN

    scenes = [
        np.asarray(Image.open(path).convert("RGB")) for path in sorted((shared / "data/wider/photos").iterdir())[::16]
    ]
    errors = []
    for scene, ours in zip(scenes, faces_in(scenes, COMPILED), strict=True):
        if (boxes := MTCNN().detect(scene)[0]) is None:
            assert not len(ours.boxes)
            continue
        assert len(ours.boxes) == len(boxes)
        errors += np.abs(ours.boxes[:, None] - boxes.astype(float)).max(axis=2).min(axis=0).tolist()
    # Rounding can tip a crop's edge to the next pixel, which moves that box a little.
    assert np.quantile(errors, 0.95) < 0.01 and max(errors) < 3


@pytest.mark.parametrize(("backend", "tolerance"), [(COMPILED, 0), (IN_TORCH, 0.01)])
def test_a_photos_faces_do_not_depend_on_its_batch(photos, backend, tolerance):
    for photo, together in zip(photos * 3, faces_in(photos * 3, backend), strict=True):
        np.testing.assert_allclose(faces_in([photo], backend)[0].boxes, together.boxes, atol=tolerance, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_suppression_equals_torchvisions_on_each_group_alone(seed, monkeypatch):
    from torchvision.ops import nms

    monkeypatch.setattr("facereduce.models.core.boxes.PAIRS_AT_ONCE", 1000)
    torch.manual_seed(seed)
    corners = torch.rand(600, 2) * 100 - 30
    boxes, scores, groups = (
        torch.cat([corners, corners + 20 + torch.rand(600, 2) * 20], 1),
        torch.rand(600),
        torch.randint(3, (600,)) * 500,
    )
    members = [(groups == group).nonzero()[:, 0] for group in groups.unique()]
    expected = torch.cat([own[nms(boxes[own], scores[own], 0.5)] for own in members])
    assert sorted(suppress(boxes, scores, groups, 0.5).tolist()) == sorted(expected.tolist())
