"""The shape of the code."""

import ast
import graphlib
import re

import pytest
from support import ROOT

from facereduce import toolkit
from facereduce.cluster.job.defaults import JobDefaults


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


LAYERS = {
    "cluster": "core storage formats job shuffle fingerprint output inputs tasks runtime launch run",
    "models": "core images weights compute detectors embedders people pipeline",
    "jobs": "results store duplicates faces export datasets report forget library review images index text stream cat",
}


def upward_imports(graph):
    """Those of a folder that comes later than the importer's own."""
    rank = {(top, name): at for top, names in LAYERS.items() for at, name in enumerate(names.split())}
    folders = {module: tuple(module.split(".")[1:3]) for module in graph}
    inside = {module for module, folder in folders.items() if len(folder) == 2 and folder[0] in LAYERS}
    return [
        (module, other)
        for module in inside
        for other in graph[module] & inside
        if folders[module][0] == folders[other][0] and rank[folders[other]] > rank[folders[module]]
    ]


def test_each_folder_imports_only_those_before_it():
    assert upward_imports(graph := imports_by_module()) == []
    graph["facereduce.cluster.shuffle.grouping"].add("facereduce.cluster.tasks.attempt")
    assert upward_imports(graph) == [("facereduce.cluster.shuffle.grouping", "facereduce.cluster.tasks.attempt")]


@pytest.mark.parametrize(
    ("folder", "banned"),
    [
        ("cluster", r"(import|from) (torch|facereduce\.(jobs|models))|isinstance\(.*Photos\)"),
        ("models", r"(import|from) (ray\b|facereduce\.(jobs|cluster))"),
    ],
)
def test_the_engine_and_the_models_know_nothing_of_each_other(folder, banned):
    assert not [path for path in (ROOT / folder).rglob("*.py") if re.search(banned, path.read_text())]


def test_of_the_engine_only_the_formats_know_of_photos():
    graph = imports_by_module()
    users = {module for module, names in graph.items() if any(".formats.photos" in name for name in names)}
    assert {module.split(".")[2] for module in users if ".cluster." in module} == {"formats"}


def test_the_built_in_jobs_use_only_the_documented_surface():
    used = {name for module, names in imports_by_module().items() if ".jobs" in module for name in names}
    assert {name for name in used if not re.match(r"facereduce\.(jobs|models)", name)} == {
        "facereduce",
        "facereduce.toolkit",
    }
    manual = (ROOT / "docs/toolkit.md").read_text()
    holders = toolkit, *toolkit.ScanJob.__mro__[:2], toolkit.SplitJob, JobDefaults
    names = {name for holder in holders for name in vars(holder) if name[0] != "_"} | {*toolkit.Output._fields}
    assert not [name for name in names if not re.search(rf"`{name}\b", manual)]
