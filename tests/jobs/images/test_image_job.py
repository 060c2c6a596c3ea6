"""`batch_size`, and a user's own job on images."""

import io
import os
import subprocess

import pyarrow as pa
import pytest
import torch
from photo_files import tar_of
from PIL import Image
from support import HERE, ROOT, SAMPLES, cat, need, write
from training_sets import DATA_PYTHON

from facereduce import FacereduceError, ImageJob, Job, Photos, run


def png(shade, size=(40, 20)):
    Image.new("L", size, shade).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


class Sizes(Job):
    batch_size = 4

    def map_batch(self, batch):
        self.reject(batch["key"][0].as_py(), "the first")
        return pa.table({"size": [len(batch)]})


def test_a_batch_has_that_many_records_and_spans_files_only_if_they_say_where_they_are_from(tmp_path):
    for name in "ab":
        write(tmp_path / f"text/{name}.txt", "line\n" * 6)
        write(tmp_path / f"photos/{name}.tar", tar_of({f"{name}{number}.png": png(0) for number in range(5)}))
    of_text = run(Sizes(), tmp_path / "text", tmp_path / "1", split_size=1 << 20, **HERE)
    assert [row["size"] for row in of_text.rows()] == [4, 2, 4, 2]
    assert [error["source"][-5:] for error in of_text.errors()] == ["a.txt", "a.txt", "b.txt", "b.txt"]
    (job := Sizes()).input_format = Photos(batch_bytes=200)
    assert [
        row["size"] for row in run(job, tmp_path / "photos", tmp_path / "2", split_size=1 << 20, **HERE).rows()
    ] == [4, 4, 2]
    job.batch_size = 0
    with pytest.raises(FacereduceError, match="batch_size must be"):
        run(job, tmp_path / "photos", tmp_path / "3", **HERE)


class Shades(ImageJob):
    batch_size, side = 3, 8

    def map_images(self, pixels):
        assert pixels.shape[1:] == (3, 8, 8) and pixels.device == self.device
        if (pixels.mean((1, 2, 3)) == 1).any():
            raise ValueError("white")
        ahead = [len(self._started)] * len(pixels)
        return {"shade": (pixels.mean((1, 2, 3)) * 255).round(), "top": pixels[:, 0, 0, ::7].half(), "ahead": ahead}


def test_photos_come_as_tensors_the_next_are_decoded_meanwhile_and_bad_ones_are_listed(tmp_path):
    (half := Image.new("L", (16, 16))).paste(255, (0, 0, 16, 8))
    (exif := Image.Exif())[0x112] = 6  # so that the bright half is on the right
    half.save(turned := io.BytesIO(), "PNG", exif=exif)
    photos = {f"{number}.png": png(number) for number in range(7)} | {
        "turned.png": turned.getvalue(),
        "white.png": png(255),
    }
    write(tmp_path / "0.tar", tar_of(photos | {f"bad{number}.png": b"bad" for number in range(3)}))
    result = run(Shades(), tmp_path / "0.tar", tmp_path / "out", max_errors=9, split_size=1 << 20, **HERE)
    rows = {row["image_id"]: row for row in result.rows()}
    assert [rows[f"{number}.png"]["shade"] for number in range(7)] == list(range(7)) and rows["0.png"]["ahead"] == 3
    assert rows["turned.png"]["top"] == [0, 1] and len(rows) == 8
    assert sorted(error["key"] for error in result.errors()) == ["bad0.png", "bad1.png", "bad2.png", "white.png"]


def test_a_column_may_have_a_tensor_for_each_photo_but_not_too_few_values(tmp_path):
    class Boxes(ImageJob):
        def __init__(self, count):
            self.count = count

        def map_images(self, pixels):
            return {"boxes": [torch.ones(at, 4) for at in range(self.count)]}

    assert [row["boxes"] for row in run(Boxes(2), SAMPLES, tmp_path / "1", **HERE).rows()] == [[], [[1] * 4]]
    with pytest.raises(FacereduceError, match="a value for all 2 photos"):
        run(Boxes(1), SAMPLES, tmp_path / "2", **HERE)


class Devices(ImageJob):
    def map_images(self, pixels):
        return {"device": [pixels.device.type] * len(pixels)}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_the_pixels_are_on_the_card(tmp_path):
    assert {row["device"] for row in run(Devices(), SAMPLES, tmp_path / "out", **HERE).rows()} == {"cuda"}


def test_it_asks_for_a_card_where_there_is_one():
    class Workers:
        options = type("Options", (), {"local": False})

        def __init__(self, count):
            self.gpus = lambda: count

    jobs = [Devices(), Devices()]
    for count, job in enumerate(jobs):
        job.prepare_on_driver(Workers(count))
    jobs[1].gpu_index = 3
    assert [(job.num_gpus, str(job.device)) for job in jobs] == [(0, "cpu"), (1, "cuda:3")]


def test_the_example(tmp_path):
    need(DATA_PYTHON.exists(), "timm is not installed: make test does that")
    need(os.environ.get("FACEREDUCE_TEST_EVERYTHING"), "it would fetch ResNet-18 from Hugging Face")
    write(tmp_path / "shards/0.tar", tar_of({path.name: path.read_bytes() for path in sorted(SAMPLES.iterdir())}))
    job = f"{ROOT}/examples/classify.py:Classify"
    subprocess.run(
        [DATA_PYTHON, "-m", "facereduce", "run", job, "shards", "-o", "labels.parquet"], cwd=tmp_path, check=True
    )
    assert cat(tmp_path / "labels.parquet")[1]["label"].startswith(
        ("military uniform", "suit", "bow tie")
    )  # Grace Hopper
