"""The whole path that a card takes, against the CPU's, for both pairs."""

import io
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from operators import OperatorCount
from PIL import Image
from support import SAMPLES
from tensors import BACKENDS, CARD, COMPILED, IN_TORCH, TENSOR_BACKENDS

from facereduce.models.compute import batch_decode
from facereduce.models.compute.frames import pictures
from facereduce.models.core.min_face import MinFace
from facereduce.models.detectors.mtcnn import Mtcnn
from facereduce.models.embedders.facenet import FaceNet
from facereduce.models.people.gallery import Gallery
from facereduce.models.pipeline.catalogue import Models
from facereduce.models.pipeline.embed import Wanted
from facereduce.models.pipeline.pipeline import FacePipeline, Search, load_pipeline


def jpeg(image, **options):
    image.save(stream := io.BytesIO(), "JPEG", quality=95, **options)
    return stream.getvalue()


@pytest.fixture(scope="module")
def files():
    """Of several sizes, with bad ones among them, a tagged one, a sideways one and one with no face."""
    collins, hopper = (Image.open(path) for path in sorted(SAMPLES.iterdir()))
    (exif := Image.Exif())[0x0112] = 6
    lying = collins.resize((300, 300)).transpose(Image.Transpose.ROTATE_90)
    blank = Image.new("RGB", (90, 60))
    small = jpeg(hopper.resize((171, 200)))
    return [jpeg(hopper), b"broken", jpeg(lying, exif=exif), small[:2000], jpeg(blank), small, jpeg(lying)]


@pytest.fixture(params=["default pair", "facenet-pytorch's pair"])
def pair(request):
    if request.param == "default pair":
        return request.getfixturevalue("models")
    return Models(Mtcnn(), FaceNet(request.getfixturevalue("weights")))


def assert_same(ours, expected, pixels, cosine):
    assert ours.errors == expected.errors and np.array_equal(ours.found.photo, expected.found.photo)
    assert np.array_equal(ours.sizes, expected.sizes) and np.array_equal(
        ours.identities.flaws, expected.identities.flaws
    )
    np.testing.assert_allclose(ours.found.boxes, expected.found.boxes, atol=pixels, rtol=0)
    assert (
        torch.cosine_similarity(ours.identities.embeddings.cpu(), expected.identities.embeddings.cpu()).min() >= cosine
    )


@pytest.mark.parametrize("backend", TENSOR_BACKENDS)
@pytest.mark.parametrize("search", [Search(turned=True), Search(MinFace(share=0.15))], ids=["turned", "reduced"])
def test_the_tensor_path_gives_the_cpus_faces(pair, backend, search, files):
    expected = load_pipeline(pair, "cpu")(files, search)
    assert sorted(expected.errors) == [1, 3] and {0, 2, 5} <= set(expected.found.photo)
    assert_same(FacePipeline(pair, backend, threads=2)(files, search), expected, pixels=2, cosine=0.98)


def test_a_photos_faces_do_not_depend_on_its_group(pair, files):
    pipeline = FacePipeline(pair, COMPILED)
    expected = pipeline(files, Search())
    pipeline.group_pixels = pipeline.identifier.crops_at_once = 1
    assert_same(pipeline(files, Search()), expected, pixels=0, cosine=0.99999)


@pytest.mark.parametrize("stage", ["upload", "detect", "embed"])
def test_running_out_of_memory_halves_the_batch_and_loses_no_photo(models, files, stage, monkeypatch):
    pipeline = FacePipeline(models, IN_TORCH, threads=2)
    expected, pixels = pipeline(files * 2, Search()), pipeline.group_pixels

    def cramped(work, size):
        def run(*arguments):
            if size(arguments[0]) > 1:
                raise torch.OutOfMemoryError if stage != "detect" else RuntimeError("CUDNN_STATUS_ALLOC_FAILED")
            return work(*arguments)

        return run

    if stage == "upload":
        monkeypatch.setattr(
            pipeline._decoder, "_decode_run", cramped(pipeline._decoder._decode_run, lambda p: len(p) / 3)
        )
    elif stage == "detect":
        pipeline.detect = cramped(pipeline.detect, lambda frames: frames.sizes.prod(axis=1).sum() / 400_000)
    else:
        pipeline.identifier.network = pipeline.identifier.network._replace(
            run=cramped(pipeline.identifier.network.run, len)
        )
    assert_same(pipeline(files * 2, Search()), expected, pixels=0.01, cosine=0.9999)
    assert pipeline.group_pixels < pixels


def test_a_card_with_room_for_little_more_than_one_photo_does_them_all(models, files, monkeypatch):
    on_card, really_uploaded = weakref.WeakSet(), batch_decode.uploaded

    def uploaded(images, device):
        if len(on_card) + len(images) > 1:
            raise torch.OutOfMemoryError
        on_card.update(tensors := really_uploaded(images, device))
        return tensors

    monkeypatch.setattr(batch_decode, "uploaded", uploaded)
    faces = FacePipeline(models, IN_TORCH, threads=4)([files[0]] * 6, Search())
    assert faces.found.photo.tolist() == list(range(6))


def test_a_card_that_has_no_room_for_one_photo_is_an_error_and_not_the_photos(models, files):
    def full(*_):
        raise torch.OutOfMemoryError

    (pipeline := FacePipeline(models, IN_TORCH)).detect = full
    with pytest.raises(torch.OutOfMemoryError):
        pipeline(files, Search())


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_card_that_really_is_full(models, files):
    pipeline = FacePipeline(models, CARD, threads=2)
    expected, pixels = pipeline(files * 100, Search()), pipeline.group_pixels
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 300e6
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties().total_memory)
    try:
        assert_same(pipeline(files * 100, Search()), expected, pixels=2, cosine=0.99)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert pipeline.group_pixels < pixels


def test_operator_calls_and_syncs_do_not_grow_with_the_photos(pair, files):
    pipeline, counts = FacePipeline(pair, IN_TORCH), []
    pipeline.identifier.crops_at_once = 100
    for copies in 1, 12:
        with OperatorCount() as count:
            pipeline([files[5]] * copies, Search())
        counts.append((count.calls, count.syncs))
    assert counts[0] == counts[1] and 0 < count.syncs < 50 < count.calls


@pytest.mark.parametrize("backend", BACKENDS)
def test_faces_that_cannot_be_named_are_not_embedded_and_the_rest_are_unchanged(models, backend, scenes):
    pipeline, files = FacePipeline(models, backend), [path.read_bytes() for path in scenes[2:20:6]]
    vectors = pipeline(files, Search()).identities.embeddings.cpu().numpy()
    people = list(map(str, range(len(vectors))))
    search = Search(gallery=Gallery.build(people, people, vectors, None, threshold=0.9))
    found, every = pipeline(files, search)[2:4]
    network, embedded = pipeline.identifier.network, []
    pipeline.identifier.network = network._replace(run=lambda crops: embedded.extend(crops) or network.run(crops))
    some = pipeline(files, search._replace(wanted=Wanted.NAMES)).identities
    is_sound = (found.scores >= 0.8) & (found.sizes.min(axis=1) >= 24)
    assert np.array_equal(some.is_embedded, is_sound) and 0 < len(embedded) == is_sound.sum() < len(vectors)
    assert np.array_equal(some.flaws == "", every.flaws == "")
    np.testing.assert_allclose(some.cosines[is_sound], every.cosines[is_sound], atol=2e-3)


def test_a_card_that_fails_while_a_photo_is_decoded_does_not_make_it_a_bad_photo(models, files, monkeypatch):
    faults = ["CUDA error: an illegal memory access", "CUDA error: out of memory"]

    def staging(*arguments, real=pictures._staging):
        if faults:
            raise RuntimeError(faults.pop(0))
        return real(*arguments)

    monkeypatch.setattr(pictures, "_staging", staging)
    pipeline = FacePipeline(models, IN_TORCH)
    with pytest.raises(RuntimeError, match="illegal"):
        pipeline(files[:1], Search())
    faces = pipeline(files[:1], Search())
    assert not faults and not faces.errors and len(faces.found.photo) == 1


def test_threads_may_share_a_pipeline(pair, files):
    pipeline = load_pipeline(pair, "cpu")
    expected = pipeline(files, Search())
    with ThreadPoolExecutor(4) as pool:
        for faces in pool.map(pipeline, [files] * 8, [Search()] * 8):
            assert_same(faces, expected, pixels=0, cosine=0.99999)
