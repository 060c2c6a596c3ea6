"""What is known of the run that read the photos, for results that may be several steps from it."""

from collections import defaultdict
from typing import Any

from facereduce import Result
from facereduce.jobs.results.forgotten import Forgotten
from facereduce.toolkit import COPY_OF, InputFile, Location, StoredOutput

MOST_KEPT = 20


def outputs_of(files: list[InputFile]) -> list[Location]:
    """Those that the files would be the parts or the merged files of."""
    return list(dict.fromkeys(file.location if file.named else file.location.parent for file in files))


def origin_of(files: list[InputFile]) -> dict[str, Any]:
    """Of face results: the input, any damage in it, and what was skipped."""
    origins = [_origin(Result(output)) for output in outputs_of(files) if Result.exists(output)]
    lists = {
        key: [each for origin in origins for each in origin[key]][:MOST_KEPT] for key in ("inputs", "damage", "runs")
    }
    return lists | {key: sum(origin[key] for origin in origins) for key in ("files_skipped", "copies_skipped")}


def skipped_copies(files: list[InputFile]) -> dict[str, list[tuple[str, str]]]:
    """For the id of each photo that was kept, the ids and sources of its copies that `faces` passed over."""
    copies = defaultdict(list)
    origin = origin_of(files)
    for run in map(Location.parse, origin["runs"] if origin["copies_skipped"] else ()):
        for each in Result(run).skipped() if Result.exists(run) else ():
            if each["reason"].startswith(COPY_OF):
                copies[each["reason"].removeprefix(COPY_OF)].append((each["key"], each["source"]))
    return dict(copies)


def forgotten_in(files: list[InputFile]) -> list[Forgotten]:
    """The notes of the outputs that the files are of. A library puts its own beside its rows."""
    return [
        Forgotten.at(stored.state if (stored := StoredOutput.at(each)) else each.parent) for each in outputs_of(files)
    ]


def _origin(result: Result) -> dict[str, Any]:
    if result.job != "Faces":
        unknown = {"inputs": [], "damage": result.damage, "runs": [], "files_skipped": 0, "copies_skipped": 0}
        return result.about.get("origin", unknown)
    skipped = {key: result.counters[key] for key in ("files_skipped", "copies_skipped")}
    return {"inputs": result.inputs, "damage": result.damage, "runs": [str(result.location)]} | skipped
