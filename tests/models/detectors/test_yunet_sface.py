"""The default pair against OpenCV's own classes, and each way of running it against the others."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support import SAMPLES, json_lines
from tensors import BACKENDS, COMPILED, CUDA, IN_TORCH, INTERPRETED, frames_of
from torchvision.ops import box_iou

from facereduce.models.compute.cpu.processor import Processor
from facereduce.models.compute.sample_crops import sample_crops
from facereduce.models.core.min_face import MinFace
from facereduce.models.detectors.yunet import network as yunet
from facereduce.models.detectors.yunet.compiled import CompiledYuNet
from facereduce.models.detectors.yunet.in_torch import TorchYuNet
from facereduce.models.embedders.sface import network as sface
from facereduce.models.embedders.sface.in_torch import TorchSFace
from facereduce.models.pipeline.pipeline import FacePipeline, Search


@pytest.fixture(scope="module")
def opencv(shared, models, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for path in scenes[2::6]:
        (folder / path.name).symlink_to(path)
    rows = json_lines(subprocess.check_output([sys.executable, shared / "tools/opencv-faces", folder, "--embed"]))
    return {folder / row["image_id"]: row["faces"] for row in rows}


@pytest.mark.parametrize("backend", BACKENDS)
def test_boxes_and_vectors_are_opencvs(opencv, models, backend):
    ours = FacePipeline(models, backend)([path.read_bytes() for path in opencv], Search(MinFace(1)))
    photo, theirs = zip(*((at, face) for at, faces in enumerate(opencv.values()) for face in faces), strict=True)
    overlaps = box_iou(torch.tensor([face["box"] for face in theirs]), torch.tensor(ours.found.boxes)).numpy()
    overlaps *= np.array(photo)[:, None] == ours.found.photo
    cosines = [
        float(
            torch.cosine_similarity(ours.identities.embeddings[own.argmax()].cpu(), torch.tensor(face["embedding"]), 0)
        )
        for face, own in zip(theirs, overlaps, strict=True)
        if "embedding" in face and own.max() >= 0.9
    ]
    assert len(cosines) > 50 and np.sum(overlaps.max(axis=1) >= 0.9) >= 0.98 * max(overlaps.shape)
    assert np.median(cosines) >= 0.998 and np.quantile(cosines, 0.05) >= 0.97


@pytest.mark.parametrize("size", [(32, 32), (97, 150), (250, 161)])
@pytest.mark.parametrize("shape", [Processor(4, 32), Processor(8, 16), Processor(16, 32)], ids=str)
def test_yunets_kernels_give_the_plain_networks_outputs(models, size, shape):
    weights, image = (
        yunet.read_weights(models.detector.file.path),
        Image.open(SAMPLES / "grace-hopper.jpg").resize(size),
    )
    canvases = np.array([[0, 0, 0, 32, 32], [0, 0, 0, *(-(-side // 32) * 32 for side in size)]])
    expected = TorchYuNet(*weights, IN_TORCH)(frames_of([image], IN_TORCH), canvases)
    outputs = CompiledYuNet(*weights, shape)(frames_of([image], COMPILED), canvases)
    torch.testing.assert_close(outputs, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("backend", [CUDA, *INTERPRETED])
def test_yunet_in_triton_keeps_canvases_of_mixed_shapes_apart(models, backend):
    from facereduce.models.detectors.yunet.in_triton import TritonYuNet

    weights = yunet.read_weights(models.detector.file.path)
    images = [Image.open(SAMPLES / "grace-hopper.jpg").resize(size) for size in [(50, 90), (120, 70)]]
    canvases = np.array([[1, 32, 32, 32, 32], [0, 0, 0, 64, 96], [1, 32, 0, 96, 64]])
    expected = TorchYuNet(*weights, IN_TORCH)(frames_of(images, IN_TORCH), canvases)
    outputs = TritonYuNet(*weights, backend)(frames_of(images, backend), canvases)
    torch.testing.assert_close(
        [each.cpu().float() for each in outputs], expected, atol=0.1 if backend.device.type == "cuda" else 1e-3, rtol=0
    )


@pytest.mark.parametrize("backend", [CUDA, *INTERPRETED])
def test_sface_in_triton_keeps_its_vectors(models, backend):
    from facereduce.models.embedders.sface.in_triton import TritonSFace

    whole = sface.read_weights(models.embedder.file.path)
    # Four blocks on small crops, whose last maps are given as they are.
    weights = whole._replace(blocks=whole.blocks[:4], dense=np.eye(9 * 256), dense_bias=np.zeros(9 * 256))
    crops = sample_crops(3, 12, seed=0)
    vectors = TritonSFace(weights, backend)(crops.to(backend.device)).cpu()
    assert torch.cosine_similarity(vectors, TorchSFace(weights, IN_TORCH)(crops)).min() >= 0.9999
