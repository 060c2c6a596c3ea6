from types import SimpleNamespace

import pytest
import torch

from facereduce import FaceFinder
from facereduce.jobs.faces import Faces
from facereduce.models.compute.devices import open_backend
from facereduce.models.core.errors import ModelError


@pytest.fixture
def old_driver(monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).\nException raised from")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(torch.version, "cuda", "13.0")


def test_a_card_that_is_counted_but_unusable_names_the_driver_that_it_needs(old_driver):
    with pytest.raises(ModelError, match=r"too old \(found version 12020\). It needs a driver for CUDA 13.0"):
        open_backend("cuda")
    with pytest.raises(ModelError, match="sees 1 CUDA devices"):
        open_backend("cuda:1")


@pytest.mark.parametrize("has_card", [True, False])
def test_falling_back_to_the_cpu_is_said_where_there_is_a_card(old_driver, monkeypatch, capsys, has_card):
    monkeypatch.setattr("shutil.which", lambda name: has_card)
    FaceFinder()
    assert ("Running on the CPU, since" in capsys.readouterr().err) == has_card


def test_it_is_said_too_where_ray_counts_no_card_because_of_the_driver(old_driver, monkeypatch, capsys):
    monkeypatch.setattr("shutil.which", lambda name: True)
    (job := Faces()).choose_device(
        SimpleNamespace(is_one_machine=True, options=SimpleNamespace(local=False), gpus=lambda: 0)
    )
    assert job.device == "cpu" and "too old" in capsys.readouterr().err
