import numpy as np
import pytest
import torch
from PIL import Image
from support import SAMPLES
from tensors import COMPILED, CUDA, frames_of

from facereduce.models.compute.sample_crops import sample_crops
from facereduce.models.core.detections import Detections
from facereduce.models.core.errors import ModelError
from facereduce.models.core.stopwatch import Stopwatch
from facereduce.models.detectors.mtcnn import Mtcnn
from facereduce.models.embedders.facenet import FaceNet
from facereduce.models.embedders.facenet.crops import tilts
from facereduce.models.embedders.facenet.network import load_folded
from facereduce.models.embedders.facenet.precision import in_torch
from facereduce.models.weights.files import UsersFile


def stock_embeddings(path, crops):
    from facenet_pytorch import InceptionResnetV1

    model = InceptionResnetV1().eval().requires_grad_(False)
    model.load_state_dict(torch.load(path), strict=False)
    return model((crops.cpu().permute(0, 3, 1, 2) - 127.5) / 128)


def crops_of(frames, found):
    return frames.cut(found.photo, FaceNet().windows(found, frames.sizes[found.photo]), 160)


def level_faces(box, count):
    landmarks = np.array([[0, 0], [4, 0], [2, 2], [0, 4], [4, 4]], float)
    return Detections(np.arange(count), np.tile(box, (count, 1)), np.ones(count), np.tile(landmarks, (count, 1, 1)))


@pytest.mark.parametrize("backend", [COMPILED, CUDA])
def test_embeddings_agree_with_stock_on_real_faces(lfw_photos, weights, backend):
    frames = frames_of(map(Image.open, lfw_photos[::80]), backend)
    crops, network = (
        crops_of(frames, level_faces([80.0, 65, 170, 185], len(frames.sizes))),
        FaceNet(weights).load(backend),
    )
    vectors = network.run(crops).cpu()
    assert network.precision != "float32"
    assert torch.cosine_similarity(vectors, stock_embeddings(weights.path, crops)).min() >= 0.99
    assert torch.cosine_similarity(network.run(crops[3:4]).cpu(), vectors[3:4]) >= 0.9999


def test_other_weights_with_live_batch_norm_and_a_classifier(weights, tmp_path, monkeypatch):
    """As the VGGFace2 file has. Each convolution's scale is moved into its batch norm, and the colours are swapped."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.manual_seed(0)
    state = torch.load(weights.path) | {"logits.weight": torch.zeros(9, 512), "logits.bias": torch.zeros(9)}
    state["conv2d_1a.conv.weight"] = state["conv2d_1a.conv.weight"].flip(1)
    for layer in [name.removesuffix("bn.running_var") for name in state if name.endswith(".bn.running_var")]:
        scale = torch.rand(len(state[layer + "bn.bias"])) * 3 + 0.2
        state[layer + "conv.weight"] = state[layer + "conv.weight"] * scale[:, None, None, None]
        state[layer + "bn.running_var"] = state[layer + "bn.running_var"] * scale**2
        state[layer + "bn.running_mean"] = state[layer + "bn.running_mean"] + torch.randn(len(scale)) * 0.01
    torch.save(state, tmp_path / "other.pt")
    other, crops = FaceNet(UsersFile.at(tmp_path / "other.pt")), sample_crops(4, 160, seed=9)
    expected = stock_embeddings(other.file.path, crops)
    exact = in_torch(*load_folded(other.file.path), COMPILED.device, torch.float32).run(crops)
    assert torch.cosine_similarity(exact, expected).min() >= 0.999999
    for _ in "quantised", "from the cache":
        network = other.load(COMPILED)
        assert network.precision == "int8" and torch.cosine_similarity(network.run(crops), expected).min() >= 0.99
    assert other.thresholds("mtcnn") is None


def test_thresholds_belong_to_the_weights_however_they_were_saved(weights, tmp_path):
    torch.save(torch.load(weights.path), tmp_path / "again.pt")
    again = UsersFile.at(tmp_path / "again.pt")
    assert again.sha256 != weights.sha256 and FaceNet(again).thresholds("mtcnn").same_group == 0.64
    assert FaceNet().thresholds("mtcnn") is None  # VGGFace2's


def test_weights_that_do_not_quantise_well_run_in_float32(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("facereduce.models.compute.sample_crops.LEAST_COSINE", 0.99999)
    for _ in "tried", "from the cache":
        assert FaceNet(weights).load(COMPILED).precision == "float32"


def test_crops_are_stocks_unless_the_face_is_tilted():
    from facenet_pytorch import extract_face

    photo, box = Image.open(SAMPLES / "grace-hopper.jpg"), np.array([-9.5, 119.5, 355.6, 340.4])
    (crop,) = crops_of(frames_of([photo], COMPILED), level_faces(box, 1))
    assert np.array_equal(crop, extract_face(photo, box, margin=32).permute(1, 2, 0))
    detect, frames = Mtcnn().load(COMPILED, Stopwatch()), frames_of([photo.rotate(-28, 2)], COMPILED)
    tilted = detect(frames, np.array([80]))
    bordered = torch.nn.functional.pad(crops_of(frames, tilted), (0, 0, 40, 40, 40, 40))
    levelled = detect(frames.of_crops(bordered), np.array([80]))
    assert np.degrees(tilts(tilted.landmarks)) > 20 and abs(np.degrees(tilts(levelled.landmarks))) < 8


def test_a_file_that_is_not_weights_is_named(tmp_path):
    (tmp_path / "page.pt").write_text("<html>")
    with pytest.raises(ModelError, match="page.pt is not a state dict"):
        FaceNet(UsersFile.at(tmp_path / "page.pt")).load(COMPILED)
