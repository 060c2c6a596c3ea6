"""What is kept between runs."""

import subprocess
import sys

from tensors import COMPILED

from facereduce.models.pipeline.pipeline import FacePipeline
from facereduce.models.weights.kept import read_once

LOAD = """
import sys
from facereduce.models.pipeline.catalogue import ModelChoice
from facereduce.models.pipeline.pipeline import load_pipeline
load_pipeline(ModelChoice().models(embeds=True), "cpu")
print("onnx" in sys.modules)
"""


def test_weights_are_read_again_only_if_their_file_has_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path, reads = tmp_path / "model", []
    read = read_once(lambda path: reads.append(path) or path.read_text())
    for content in "one", "two", "one", "two":
        path.write_text(content)
        assert read(path) == content
    assert len(reads) == 2


def test_a_later_run_loads_the_default_pair_without_onnx(models):
    FacePipeline(models, COMPILED)
    assert subprocess.check_output([sys.executable, "-c", LOAD], text=True) == "False\n"
