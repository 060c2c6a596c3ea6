"""The last of a run: judging its outcome, and publishing it in place of the earlier result."""

import json
import posixpath
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import Any

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.tally import Skipped, check_accounts
from facereduce.cluster.output import sparing
from facereduce.cluster.output.commit import Commit
from facereduce.cluster.output.files import OutputFile
from facereduce.cluster.output.layout import ERRORS, SKIPPED
from facereduce.cluster.run.labels import COPY_OF
from facereduce.cluster.run.map_side import MapSide
from facereduce.cluster.run.phases import Phases
from facereduce.cluster.storage.location import Location


def finish(phases: Phases, map_side: MapSide, commits: list[Commit], inputs: list[str]) -> str | None:
    """`commits` are those from the map on. Gives the cause of a failure, if there was no finished result to keep."""
    ledger, settings = phases.ledger, phases.job.output_settings
    earlier_phases = map_side.commits_to_keep()
    counters: Counter[str] = Counter(records_in=0, records_done=0, errors=0, records_out=0)
    seconds: Counter[str] = Counter()
    for commit in commits:
        counters.update(commit.counters)
    for commit in earlier_phases + commits:
        seconds.update(commit.seconds)
    check_accounts(counters, "the whole run")
    damage = list(dict.fromkeys(each for commit in earlier_phases + commits for each in commit.damage))
    errors = [file.location for file in ledger.stored(commits, "errors")]
    failure = _failure(phases, counters, damage, errors[:1])
    if failure and not counters["records_done"]:  # the cause is often outside the input, so a rerun tries all again
        earlier_phases, commits = ([replace(c, try_again=True) for c in each] for each in (earlier_phases, commits))
        for commit in earlier_phases + commits:
            ledger.add(commit)
    if failure and ledger.workspace.success.stat():
        raise FacereduceError(f"{failure}\nThe earlier result is kept as it was.")

    suffixes: Counter[str] = Counter()
    parts = [OutputFile(part.name, part.name, part.size) for part in ledger.stored(commits, "part")]
    files = [*parts, *(file for commit in commits for file in commit.written)]
    files += _staged_list(phases, ERRORS, (file.read() for file in errors))
    files += _staged_list(phases, SKIPPED, _lines_of(map_side.skipped(), suffixes))
    run, workspace = ledger.run, ledger.workspace
    spared = sparing.files_to_spare(workspace, list(ledger.published.values()), files, phases.job.spare_files)
    manifest: dict[str, Any] = {name: run[name] for name in ("job", "about", "versions", "limit")} | {
        "run": run | {"overwrites_with": None, "has_results": True},
        "inputs": inputs,
        "finished": datetime.now().astimezone().isoformat(timespec="seconds"),
        "parts": {part.name: part.size for part in parts},
        "counters": counters,
        "seconds": {stage: round(spent, 2) for stage, spent in seconds.items()},
        "damage": damage,
        "spared": sparing.sentences(workspace, spared),
        "spared_paths": sorted(spared),
        "skipped_suffixes": suffixes,
        "sort_column": settings.sort_column,
        "keeps_order": settings.keeps_order,
        "partitions": phases.partitions,
    }
    ledger.publish(files, manifest, not (failure or run["limit"]), phases.workers.options.overwrite, spared)
    sparing.announce(workspace, manifest["spared"])
    ledger.record(overwrites_with=None)
    workspace.behind.delete()
    ledger.keep_only(earlier_phases + commits)
    if damage:
        return f"{failure} Whole records are saved."
    return failure and failure + (f"\nThe reasons are in {ledger.workspace.home(ERRORS)}" if errors else "")


def _failure(phases: Phases, counters: Counter[str], damage: list[str], errors: list[Location]) -> str | None:
    if damage:
        return "\n".join([*damage[:10], "Nobody can tell what the damage hid."])
    if counters["errors"] and not counters["records_done"]:
        with errors[0].open() as stream:
            first = json.loads(stream.readline())
        return f"every record failed. The first is of {first['source']}: {first['reason']}"
    if counters["files_skipped"] and not counters["records_in"]:
        return f"the input holds no {phases.job.input_format.record_name}."
    return None


def _lines_of(skipped: Iterable[Skipped], suffixes: Counter[str]) -> Iterator[bytes]:
    """It counts the suffixes of those that are no copies."""
    for each in skipped:
        if not each.reason.startswith(COPY_OF):
            suffixes[posixpath.splitext(each.key)[1].lower()] += 1
        yield json.dumps(each._asdict()).encode() + b"\n"


def _staged_list(phases: Phases, name: str, chunks: Iterator[bytes]) -> list[OutputFile]:
    """None at all if it would be empty."""
    if (first := next(chunks, None)) is None:
        return []
    staged, crc32 = f"{name}-{phases.ledger.run['token']}", 0
    with phases.ledger.workspace.staged(staged).create(phases.job.output_settings.private) as stream:
        for chunk in chain([first], chunks):
            stream.write(chunk)
            crc32 = zlib.crc32(chunk, crc32)
        return [OutputFile(name, staged, stream.tell(), crc32)]
