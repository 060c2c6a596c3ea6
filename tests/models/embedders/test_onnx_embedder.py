"""`--embedder FILE.onnx`, with files that are built here."""

import shutil

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from support import HERE, SAMPLES, write
from tensors import BACKENDS, COMPILED, IN_TORCH

from facereduce import FacereduceError, run
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.group import Group
from facereduce.jobs.faces.match import Match
from facereduce.models.compute.sample_crops import sample_crops
from facereduce.models.pipeline.catalogue import ModelChoice


def build(path, shape=("N", 3, 112, 112), activation="PRelu", flat=True):
    """A residual block and a dense layer, in the order of InsightFace's."""
    random = np.random.default_rng(0)
    shapes = {"first": (8, shape[1], 3, 3), "slope": (8, 1, 1), "second": (8, 8, 3, 3), "dense": (40, 8 * 28 * 28)}
    constants = {name: random.normal(0, 0.1, size) for name, size in shapes.items()}
    constants |= {name: random.uniform(0.5, 1, 8) for name in ("gain", "shift", "mean", "variance")}
    nodes = [
        helper.make_node("Conv", ["crops", "first"], ["a"], strides=[4, 4], pads=[1] * 4),
        helper.make_node(activation, ["a", "slope"] if activation == "PRelu" else ["a"], ["b"]),
        helper.make_node("BatchNormalization", ["b", "gain", "shift", "mean", "variance"], ["c"]),
        helper.make_node("Conv", ["c", "second"], ["d"], pads=[1] * 4),
        helper.make_node("Add", ["b", "d"], ["maps"]),
        helper.make_node("Flatten", ["maps"], ["e"]),
        helper.make_node("Gemm", ["e", "dense"], ["vectors"], transB=1),
    ]
    graph = helper.make_graph(
        nodes if flat else nodes[:-2],
        "embedder",
        [helper.make_tensor_value_info("crops", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("vectors" if flat else "maps", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=9), path)
    return path


def network_of(path, backend):
    return ModelChoice(embedder=path).models(embeds=True).embedder.load(backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("batch", ["N", 1])
def test_a_file_gives_onnxs_own_vectors(tmp_path, backend, batch):
    from onnx.reference import ReferenceEvaluator

    path, crops = build(tmp_path / "own.onnx", (batch, 3, 112, 112)), sample_crops(3, 112, seed=4)
    scaled = crops.numpy().transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1
    model = onnx.version_converter.convert_version(onnx.load(path), 15)
    expected = torch.tensor(ReferenceEvaluator(model).run(None, {"crops": scaled})[0])
    network = network_of(path, backend)
    assert ("ONNX Runtime" in network.precision) == backend.compiled
    assert torch.cosine_similarity(network.run(crops.to(backend.device)).cpu(), expected).min() > 0.999


def test_layers_that_torch_is_not_given_still_run_and_say_where(tmp_path, capsys):
    path, crops = build(tmp_path / "own.onnx", activation="Softsign"), sample_crops(2, 112, seed=4)
    assert torch.equal(network_of(path, IN_TORCH).run(crops), network_of(path, COMPILED).run(crops))
    assert "It runs on the CPU" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"shape": ("N", 3, 224, 224), "flat": False}, r"takes tensor\(float\) \['N', 3, 224, 224\]"),
        ({"shape": ("N", 1, 112, 112)}, r"\['N', 1, 112, 112\]"),
        ({"flat": False}, r"gives \[1, 8, 28, 28\]"),
        (None, "cannot be loaded"),
    ],
)
def test_a_file_of_the_wrong_shape_is_told_what_was_expected(tmp_path, options, said):
    path = build(tmp_path / "own.onnx", **options) if options else write(tmp_path / "own.onnx", "<html>")
    with pytest.raises(FacereduceError, match=rf"own.onnx .*{said}(.|\n)*\[N, 3, 112, 112\]"):
        Faces(keep_embeddings=True, embedder=path)


def test_it_borrows_no_threshold_and_its_file_is_found_again(models, tmp_path, capsys):
    path = build(tmp_path / "own.onnx")
    faces = run(Faces(SAMPLES, embedder=path, keep_embeddings=True), SAMPLES, tmp_path / "faces", **HERE)
    assert [(f["name"], len(f["embedding"])) for row in faces.rows() for f in row["faces"]] == [(None, 40)] * 2
    assert faces.about["threshold"] is None and "facereduce evaluate" in capsys.readouterr().err
    named = run(Match(faces, SAMPLES, threshold=0.9), faces, tmp_path / "named", **HERE)
    assert [row["faces"][0]["name"] for row in named.rows()] == ["eileen-collins", "grace-hopper"]
    assert run(Group(faces), faces, tmp_path / "groups", **HERE).counters["groups"] == 0
    assert "facereduce evaluate" in capsys.readouterr().err
    moved = shutil.move(path, tmp_path / "moved.onnx")
    with pytest.raises(FacereduceError, match="own.onnx.*Pass that file with --embedder"):
        Match(faces, SAMPLES)
    assert Match(faces, SAMPLES, embedder=moved).describe_run()["model"]["sha256"] == faces.about["model"]["sha256"]
