import hashlib
import http.server
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from support import SAMPLES

from facereduce.models import facenet
from facereduce.models import weights as weights_module
from facereduce.models.crops import face_crop, tilt
from facereduce.models.devices import open_device
from facereduce.models.embedder import Embedder, in_torch, load_embedder
from facereduce.models.errors import ModelError
from facereduce.models.min_face import MinFace
from facereduce.models.pipeline import FacePipeline, load_pipeline
from facereduce.models.weights import find_weights

CPU = torch.device("cpu")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def stock_embeddings(path, crops):
    from facenet_pytorch import InceptionResnetV1

    model = InceptionResnetV1().eval().requires_grad_(False)
    model.load_state_dict(torch.load(path), strict=False)
    return model((torch.from_numpy(crops).permute(0, 3, 1, 2) - 127.5) / 128).numpy()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_cuda])])
def test_embeddings_agree_with_stock_on_real_faces(shared, weights, device):
    paths = sorted((shared / "data/lfw/photos").rglob("*.jpg"))[::80]
    crops = np.stack([face_crop(Image.open(path), np.array([80.0, 65, 170, 185])) for path in paths])
    embedder = load_embedder(weights, open_device(device))
    assert embedder.precision != "float32"
    assert np.sum(embedder(crops) * stock_embeddings(weights.path, crops), axis=1).min() >= 0.99
    np.testing.assert_allclose(embedder(crops[3:4]), embedder(crops)[3:4], atol=1e-6 if device == "cpu" else 2e-3)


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
    crops = facenet.sample_crops(4, seed=9)
    expected = stock_embeddings(tmp_path / "other.pt", crops)
    np.testing.assert_allclose(
        in_torch(*facenet.load_folded(tmp_path / "other.pt"), CPU, torch.float32)(crops), expected, atol=1e-4
    )
    for _ in "quantised", "from the cache":
        embedder = load_embedder(find_weights(tmp_path / "other.pt"), CPU)
        assert embedder.precision == "int8" and np.sum(embedder(crops) * expected, axis=1).min() >= 0.99


def test_weights_that_do_not_quantise_well_run_in_float32(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("facereduce.models.embedder.LEAST_COSINE", 0.99999)
    assert load_embedder(weights, CPU).precision == "float32" and not list(tmp_path.rglob("*.onnx"))


def test_the_embedders_batch_shrinks_after_running_out_of_memory():
    def cramped(crops):
        if len(crops) > 2:
            raise torch.OutOfMemoryError
        return np.eye(512, dtype=np.float32)[crops[:, 0]]

    assert Embedder(cramped, "float32", batch_size=8)(np.arange(7)[:, None]).argmax(axis=1).tolist() == list(range(7))


def test_crops_are_stocks_unless_the_face_is_tilted():
    from facenet_pytorch import extract_face

    photo, box = Image.open(SAMPLES / "grace-hopper.jpg"), np.array([-9.5, 119.5, 355.6, 340.4])
    assert np.array_equal(face_crop(photo, box), extract_face(photo, box, margin=32).permute(1, 2, 0).numpy())
    detector = load_pipeline("cpu", None).detector
    tilted = photo.rotate(-28, Image.Resampling.BILINEAR)
    ((boxes, _, landmarks),) = detector.detect([np.asarray(tilted)], [80])
    (levelled,) = detector.detect(
        [np.pad(face_crop(tilted, boxes[0], landmarks[0]), ((40, 40), (40, 40), (0, 0)))], [80]
    )
    assert tilt(landmarks[0]) > 20 and abs(tilt(levelled.landmarks[0])) < 8


def test_threads_and_small_batches_change_nothing(weights, monkeypatch):
    files = [path.read_bytes() for path in sorted(SAMPLES.iterdir())] * 2 + [b"broken"]
    plain = load_pipeline("cpu", weights)
    expected = plain(files, MinFace())
    monkeypatch.setattr(plain.detector.backend, "batch_pixels", 400_000)
    monkeypatch.setattr(plain.embedder, "batch_size", 1)
    *results, failure = FacePipeline(plain.detector, plain.embedder, threads=3)(files, MinFace())
    assert str(failure) == str(expected[-1])
    for ours, theirs in zip(results, expected, strict=False):
        np.testing.assert_allclose(ours.embeddings, theirs.embeddings, atol=1e-6)


def test_a_file_that_is_not_weights_is_named(tmp_path):
    (tmp_path / "page.pt").write_text("<html>")
    with pytest.raises(ModelError, match="page.pt is not a state dict"):
        load_embedder(find_weights(tmp_path / "page.pt"), CPU)


def test_weights_are_fetched_once_and_checked(tmp_path, monkeypatch):
    bodies = [b"cut", b"the weights"]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(bodies.pop(0))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(weights_module, "URL", f"http://127.0.0.1:{server.server_port}/model.pt")
        monkeypatch.setattr(weights_module, "SHA256", hashlib.sha256(b"the weights").hexdigest())
        monkeypatch.setenv("TORCH_HOME", str(tmp_path))
        monkeypatch.delenv("FACEREDUCE_WEIGHTS", raising=False)
        with pytest.raises(ModelError, match="checksum.*--weights"):
            find_weights()
        assert not list((tmp_path / "checkpoints").iterdir())
        assert find_weights() == find_weights() and find_weights().path.read_bytes() == b"the weights"
        server.shutdown()
