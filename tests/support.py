import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from facereduce import Job
from facereduce.cluster.output.layout import STATUS, Workspace, read_record
from facereduce.cluster.storage.location import Location
from facereduce.jobs.cat import rows_at

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("FACEREDUCE_SHARED") or ROOT.parent / "shared").resolve()
SAMPLES = ROOT / "models/samples"
# `conftest` unsets the variable, so the processes that share the tests get it under another name.
WEIGHTS = os.environ.setdefault("FACEREDUCE_TEST_WEIGHTS", os.environ.get("FACEREDUCE_WEIGHTS", ""))
HERE = {"local": True, "quiet": True}


class WordCount(Job):
    def map(self, key, line):
        for word in line.split():
            yield word, 1

    def reduce(self, word, counts):
        yield word, sum(counts)

    combine = reduce


def need(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("FACEREDUCE_TEST_EVERYTHING") else pytest.skip)(reason)


def facereduce(*arguments, status=0, env=None, cwd=None):
    """The real command, in a process of its own."""
    command = [sys.executable, "-m", "facereduce", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | (env or {}), cwd=cwd)
    assert done.returncode == status, done.stderr
    return done


def cat(path):
    return list(rows_at(str(path)))


def score(mode, results, reference, scratch):
    rows = write(scratch / "rows.jsonl", facereduce("cat", results).stdout)
    return json.loads(subprocess.check_output([sys.executable, SHARED / "tools/score-faces", mode, rows, reference]))


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write(path, content):
    location = Location.parse(path)
    location.parent.make_folder()
    location.write(content.encode() if isinstance(content, str) else content, durable=False)
    return path


def phases_of(output):
    """Those of its latest run."""
    return [phase["name"] for phase in read_record(Workspace(Location.parse(output)).state / STATUS)["phases"]]


def names_in(output):
    """Of the largest face in each photo."""
    return {row["image_id"]: row["faces"][0]["name"] for row in cat(output) if row["faces"]}


def files_in(folder):
    folder = Location.parse(folder)
    return {entry.name: (folder / entry.name).read() for entry in folder.files(lambda name: name.startswith("_"))}


def exiftool(*arguments):
    need(shutil.which("exiftool"), "exiftool is not installed")
    return subprocess.check_output(["exiftool", *map(str, arguments)])
