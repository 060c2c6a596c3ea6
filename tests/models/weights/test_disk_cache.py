"""What is kept between runs."""

import os
import pwd
import subprocess
import sys

from tensors import COMPILED

from facereduce.models.pipeline.pipeline import FacePipeline
from facereduce.models.weights.disk_cache import made_once, read_once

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


def test_an_entry_of_another_user_or_under_another_name_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made_once(lambda: "first", "one")
    (first,) = (tmp_path / "facereduce/made").iterdir()
    made_once(lambda: "second", "two")
    (second,) = set(first.parent.iterdir()) - {first}
    assert first.stat().st_mode & 0o077 == 0 and made_once(lambda: "again", "one") == "first"
    second.replace(first)
    assert made_once(lambda: "again", "one") == "again"
    monkeypatch.setattr(os, "geteuid", lambda: first.stat().st_uid + 1)
    assert made_once(lambda: "their own", "one") == "their own"


def test_old_entries_go_when_a_new_one_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made_once(str, "old")
    os.utime(old := next((tmp_path / "facereduce/made").iterdir()), (0, 0))
    made_once(str, "new"), made_once(str, "newer")
    assert not old.exists() and len(list(old.parent.iterdir())) == 2


def test_no_home_is_needed(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert made_once(lambda: "made", "homeless") == "made"
