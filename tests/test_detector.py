import numpy as np
import pytest
import torch
from PIL import Image
from support import SAMPLES
from torch.utils._python_dispatch import TorchDispatchMode

from facereduce.models.boxes import suppress
from facereduce.models.cpu.backend import CompiledBackend
from facereduce.models.cpu.ir import Processor
from facereduce.models.detector import Detector
from facereduce.models.devices import open_device
from facereduce.models.torch_backend import TorchBackend

CPU = torch.device("cpu")
BACKENDS = {
    "compiled": CompiledBackend,
    "compiled for AVX2's shapes": lambda: CompiledBackend(Processor(lanes=8, registers=16)),
    "compiled for AVX-512's shapes": lambda: CompiledBackend(Processor(lanes=16, registers=32)),
    "torch": lambda: TorchBackend(CPU, 1_000_000),
    "cuda": pytest.param(
        lambda: TorchBackend(open_device("cuda")),
        marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")],
    ),
}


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


@pytest.mark.parametrize("make", BACKENDS.values(), ids=BACKENDS)
def test_every_backend_finds_what_stock_finds(make, photos, stock):
    found = Detector(make()).detect(photos, [20] * len(photos))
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
    for scene, ours in zip(scenes, Detector(CompiledBackend()).detect(scenes, [20] * 5), strict=True):
        if (boxes := MTCNN().detect(scene)[0]) is None:
            assert not len(ours.boxes)
            continue
        assert len(ours.boxes) == len(boxes)
        errors += np.abs(ours.boxes[:, None] - boxes.astype(float)).max(axis=2).min(axis=0).tolist()
    # Rounding can tip a crop's edge to the next pixel, which moves that box a little.
    assert np.quantile(errors, 0.95) < 0.01 and max(errors) < 3


@pytest.mark.parametrize(("backend", "tolerance"), [("compiled", 0), ("torch", 0.01)])
def test_a_photos_faces_do_not_depend_on_its_batch(photos, backend, tolerance):
    detector = Detector(BACKENDS[backend]())
    for photo, together in zip(photos * 3, detector.detect(photos * 3, [20] * 15), strict=True):
        np.testing.assert_allclose(detector.detect([photo], [20])[0].boxes, together.boxes, atol=tolerance, rtol=0)


def test_the_batch_shrinks_after_running_out_of_memory(photos):
    class Cramped(TorchBackend):
        def load(self, photos):
            if len(photos) > 2:
                raise torch.OutOfMemoryError
            return super().load(photos)

    found = Detector(backend := Cramped(CPU, 2_000_000)).detect(photos, [20] * 5)
    assert [len(each.boxes) for each in found] == [1, 4, 1, 0, 0] and backend.batch_pixels < 2_000_000


def test_operator_calls_do_not_grow_with_the_photos(photos):
    class Count(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.calls += 1
            return operator(*args, **kwargs or {})

    detector, counts = Detector(TorchBackend(CPU)), []
    for copies in 1, 12:
        with Count() as count:
            detector.detect(photos[:1] * copies, [20] * copies)
        counts.append(count.calls)
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("seed", range(5))
def test_suppression_equals_torchvisions_on_each_group_alone(seed, monkeypatch):
    from torchvision.ops import nms

    monkeypatch.setattr("facereduce.models.boxes.PAIRS_AT_ONCE", 1000)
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
