"""Each group's best faces, as a gallery folder whose people only need renaming."""

import sys
from collections import defaultdict
from heapq import heappush, heappushpop
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError, Result
from facereduce.jobs.results.face_rows import FaceRows
from facereduce.jobs.results.fetch import Original
from facereduce.jobs.results.thumbnails import cut_pictures, gallery_crop
from facereduce.toolkit import Location, Sources, list_inputs

MARKER = ".exported-from"
MOST_GROUPS = 2000
FACES_PER_GROUP = 5


def best_faces(groups: Result, most_groups: int, per_group: int) -> dict[int, list[dict[str, Any]]]:
    """The rows of the best faces in the largest groups of two or more."""
    best: dict[int, list[tuple[float, int, dict[str, Any]]]] = defaultdict(list)
    wanted = (pc.field("group") <= most_groups) & (pc.field("group_size") > 1)
    rows = (row for table in groups.batches() for row in table.filter(wanted).to_pylist())
    for number, row in enumerate(rows):
        heap = best[row["group"]]
        (heappush if len(heap) < per_group else heappushpop)(heap, (row["quality"], -number, row))
    return {group: [row for *_, row in sorted(best[group], reverse=True)] for group in sorted(best)}


def refuse_renumbering(groups: str, results: Sources, folder: str, overwrite: bool) -> None:
    """Before grouping. Afterwards it would be too late: the folders' numbers would be those of other people."""
    target, output = Location.parse(folder), Location.parse(groups)
    if not target.files(lambda name: name.startswith(".")):
        return
    if not overwrite and (marker := (target / MARKER).stat()) and Result.exists(output):
        is_unchanged = all(file.modified <= marker.modified for file in list_inputs(results, FaceRows()))
        if is_unchanged and (target / MARKER).read() == _stamp(Result(output)):
            return
    raise _not_empty(target)


def export_gallery(groups: Result, results: Sources, folder: str, quiet: bool = False) -> None:
    target = Location.parse(folder)
    if (target / MARKER).stat() and (target / MARKER).read() == _stamp(groups):
        return
    if target.files(lambda name: name.startswith(".")):  # they may have been renamed by now
        raise _not_empty(target)
    chosen = [
        (f"group-{group:04d}", f"{place}.jpg", row)
        for group, rows in best_faces(groups, MOST_GROUPS, FACES_PER_GROUP).items()
        for place, row in enumerate(rows, start=1)
    ]
    originals = _originals({row["image_id"] for *_, row in chosen}, results)
    jpegs = cut_pictures([(originals[row["source"], row["image_id"]], gallery_crop(row["box"])) for *_, row in chosen])
    if failed := [(row, jpeg) for (*_, row), jpeg in zip(chosen, jpegs, strict=True) if not isinstance(jpeg, bytes)]:
        row, reason = failed[0]
        problem = f"{len(failed):,} of {len(chosen):,} faces were not exported. Of {row['source']}, {reason}."
    target.make_folder()
    for (person, name, _), jpeg in zip(chosen, jpegs, strict=True):
        if isinstance(jpeg, bytes):
            (target / person).make_folder()
            (target / person / name).write(jpeg, durable=False)
    if failed:
        raise FacereduceError(problem)
    (target / MARKER).write(_stamp(groups))
    if not quiet:
        print(
            f"Exported {len(jpegs):,} faces of {len({each[0] for each in chosen}):,} groups to {target}",
            file=sys.stderr,
        )


def _originals(image_ids: set[str], results: Sources) -> dict[tuple[str, str], Original]:
    files, wanted = list_inputs(results, FaceRows()), pa.array(image_ids, pa.string())
    written = max(file.modified for file in files)
    return {
        (row["source"], row["image_id"]): Original.of(row, written)
        for rows in FaceRows().read_files(files)
        for row in rows.drop_columns("faces").filter(pc.is_in(rows["image_id"], wanted)).to_pylist()
    }


def _stamp(groups: Result) -> bytes:
    return " ".join(part.name for part in groups.parts()).encode()


def _not_empty(target: Location) -> FacereduceError:
    return FacereduceError(f"{target} is not empty. Export to a new folder, and move in what you want to keep.")
