"""Reading the records of formats 1 and 2. Their runs are not resumed, but their rows may serve as scans."""

from contextlib import suppress
from typing import Any

from facereduce.cluster.core.errors import LostFile
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.files import OutputFile
from facereduce.cluster.output.layout import ATTEMPT_FILE, ERRORS, JOBS_FILE, MERGED, SKIPPED, Workspace, read_record
from facereduce.cluster.output.publishing import move_across_disks
from facereduce.cluster.output.result import StoredFile

GENERATION = PHASE = "upgraded"


def run_record(workspace: Workspace, run: dict[str, Any]) -> dict[str, Any]:
    unsaid = {"sources": [], "versions": [{"facereduce": "0.1.0"}], "limit": None}
    upgraded = {"generation": GENERATION, "is_upgraded": True, "has_results": bool(_commits(workspace))}
    return unsaid | run | upgraded | {"revision": None}


def continued(run: dict[str, Any], fingerprint: str) -> dict[str, Any]:
    """An old record may match several fingerprints, so each gets a generation of its own, with the old commits."""
    return run | {"generation": f"{GENERATION}-{fingerprint}"} if run.get("is_upgraded") else run


def published_files(workspace: Workspace, run: dict[str, Any]) -> list[OutputFile]:
    """Those formats put a file in place as soon as its task had won. With no record at all, parts are known by name."""
    if manifest := read_record(workspace.manifest):
        sizes = manifest["parts"]
    else:
        ours = (entry for entry in workspace.folder.files(recursive=False) if entry.name not in run.get("foreign", ()))
        sizes = {entry.name: entry.size for entry in ours if ATTEMPT_FILE.fullmatch(entry.name)}
        if not run:  # shards may have been moved here, and be the only copy of their photos
            sizes = {name: size for name, size in sizes.items() if not name.endswith(".seq")}
    files = [OutputFile(name, name, size) for name, size in sizes.items()]
    files += [OutputFile(name, name, 0) for name in (ERRORS, SKIPPED) if run or sizes]
    for entry in _commits(workspace):
        files += [OutputFile(JOBS_FILE + path, *rest) for path, *rest in entry.get("written", ())]
        if entry["phase"] == "merge":
            files.append(OutputFile(MERGED, MERGED, max(entry["files"].values())))
    return files + [OutputFile(MERGED, MERGED, **run["merged"])] if "merged" in run else files


def commit(workspace: Workspace, entry: dict[str, Any]) -> Commit:
    old = Commit(PHASE, entry["basis"], files=entry["files"])
    part, listing = old.file("part"), old.file("listing")
    upgraded = Commit(PHASE, old.made_from, files={part: old.files[part]} if part else {}, seconds=entry["seconds"])
    if part and listing:  # which has a note beside each photo that had corrections
        try:
            listed = StoredFile(workspace.home(listing), old.files[listing]).read().select(["id", "note"]).drop_null()
            ids = set(listed["id"].to_pylist())
            rows = StoredFile(workspace.home(part), old.files[part]).read().to_pylist() if ids else []
        except LostFile:
            return Commit(PHASE, old.made_from)
        upgraded.corrected = [row["digest"] for row in rows if row["image_id"] in ids and row.get("digest")]
    return upgraded


def move_records(inside: Workspace, beside: Workspace) -> None:
    """Format 2 kept those of a public folder in it. The run's own record goes last, so a kill costs nothing."""
    if not inside.run_record.stat():
        return
    for name in sorted((entry.name for entry in inside.folder.files()), key=lambda name: name.endswith("/run.json")):
        (beside.folder / name).parent.make_folder()
        move_across_disks(inside.folder / name, beside.folder / name)
    inside.files_success.delete()
    with suppress(FileNotFoundError):  # on a store it went with its last file
        inside.folder.parent.delete_folder()


def _commits(workspace: Workspace) -> list[dict[str, Any]]:
    logs = (read_record(workspace.commit_logs / entry.name) or {} for entry in sorted(workspace.commit_logs.files()))
    return [entry for log in logs if "generation" not in log for entry in log.get("commits", ())]
