"""Recognising a folder of photos that was moved or mounted elsewhere, by its files' names, sizes and times."""

import os
from collections import defaultdict
from collections.abc import Iterable

from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.output.ledger import Commit
from facereduce.cluster.storage.location import Location

SAMPLE_FILES = 32
MOST_CANDIDATES = 64
COMPARED_BYTES = 1 << 20


def find_moves(files: list[InputFile], commits: list[Commit], former_bases: Iterable[str]) -> dict[Location, str]:
    """For each folder of the input that earlier maps knew by another path, that path."""
    by_base: dict[Location, list[InputFile]] = defaultdict(list)
    for file in files:
        by_base[file.base].append(file)
    if not (gone := set(former_bases) - set(map(str, by_base))):
        return {}
    known = {stamp for commit in commits for stamp in commit.made_from.partition(":")[0].split(",")}
    by_name: dict[str, list[str]] = defaultdict(list)
    for former in sorted(gone):
        by_name[os.path.basename(former)].append(former)
    renamed, moves = sorted(gone)[:MOST_CANDIDATES], {}
    for base, own in by_base.items():
        sample = own[:: len(own) // SAMPLE_FILES + 1]
        if all(file.stamp() in known for file in sample):
            continue
        for former in dict.fromkeys([*by_name[base.name][:MOST_CANDIDATES], *renamed]):
            matches = [file for file in sample if file.stamp(former) in known]
            if former in gone and matches and not any(_differs_from_former(file, former) for file in matches):
                moves[base] = former
                gone.remove(former)
                break
    return moves


def _differs_from_former(file: InputFile, former_base: str) -> bool:
    """If the former file is still there, this may be another that only has the same size and time."""
    if "://" in former_base:  # its options and credentials were not recorded
        return False
    former = Location.parse(former_base) / file.name
    try:
        entry = former.stat()
        is_as_it_was = entry and (entry.size, entry.modified) == (file.size, file.modified)
        return bool(is_as_it_was) and former.read(COMPARED_BYTES) != file.location.read(COMPARED_BYTES)
    except PermissionError:
        return False
