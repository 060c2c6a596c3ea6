"""The shape of the code, and that changing it cannot strand an output."""

import ast
import graphlib
import os
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT, SAMPLES, write

from facereduce import toolkit


def imports_by_module():
    """Also those inside functions and under TYPE_CHECKING, which hide a circle and do not remove it."""
    files = {}
    for base, prefix in [
        (ROOT / "src", ()),
        *((ROOT / name, ("facereduce", name)) for name in ("cluster", "jobs", "models")),
    ]:
        for path in base.rglob("*.py"):
            files[".".join(prefix + path.relative_to(base).with_suffix("").parts).removesuffix(".__init__")] = path
    graph = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                graph[module] |= {
                    next((m for m in (f"{node.module}.{n.name}", node.module) if m in files), None) for n in node.names
                }
        graph[module].discard(None)
    return graph


def test_no_modules_import_each_other_in_a_circle():
    graph = imports_by_module()
    assert "facereduce.cluster.runtime.workers" in graph["facereduce.cluster.run.driver"]
    graphlib.TopologicalSorter(graph).prepare()
    graph["facereduce.cluster.job.job"].add("facereduce.cluster.runtime.workers")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()


def test_the_built_in_jobs_use_only_the_documented_surface():
    used = {name for module, names in imports_by_module().items() if ".jobs" in module for name in names}
    assert {name for name in used if not re.match(r"facereduce\.(jobs|models)", name)} == {
        "facereduce",
        "facereduce.toolkit",
    }
    manual = (ROOT / "docs/toolkit.md").read_text()
    hooks = [name for name in vars(toolkit.ExtendedJob) if name[0] != "_"]
    assert not [name for name in toolkit.__all__ + hooks if not re.search(rf"`{name}\b", manual)]


USERS_JOB = """
from facereduce import BadRecord, Job, Result, Rows, mapreduce
class Own(Job):
    input_format = Rows()
    def map(self, key, value):
        if not key:
            raise BadRecord(mapreduce, Result)
        yield key, value
"""
COMMANDS = """
pack photos -o shards --codec gzip
dedup-images photos -o copies --near
pack photos -o kept --skip-copies copies
faces photos -o faces --skip-copies copies
wordcount table.csv -o words.txt
dedup table.csv -o lines
dedup table.csv --key 1 -o values.csv
dedup table.csv --header --key id --keep first -o rows.csv
dedup table.csv --key 1 --keep first -o raw.csv
index table.csv -o index --stem english
index faces -o names
run job.py:Own table.csv -o own
"""
EACH_COMMAND = """
import sys, shlex
from facereduce.cli import app
for line in sys.stdin.read().strip().splitlines():
    app([*shlex.split(line), "--local", "--quiet"], standalone_mode=False)
"""


def test_every_job_takes_its_own_output_of_the_first_release_and_redoes_nothing(first_release, tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "photos")
    write(tmp_path / "table.csv", "id,title\n1,sport\n2,news\n")
    write(tmp_path / "job.py", USERS_JOB)
    parts = []
    for variables in {"PYTHONPATH": str(first_release)}, {}:
        command = [sys.executable, "-c", EACH_COMMAND]
        subprocess.run(command, input=COMMANDS, text=True, cwd=tmp_path, env=os.environ | variables, check=True)
        # The last step of dedup-images now chooses better, and an index of photos has more fields.
        parts.append(sorted(path for path in tmp_path.rglob("part-*") if path.parent.name not in ("copies", "names")))
    assert len(parts[0]) > len(COMMANDS.splitlines()) and parts[0] == parts[1]
