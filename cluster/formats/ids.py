"""Ids for records whose keys clash: each gets as much of the path that leads to it as tells it from the others."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from facereduce.cluster.formats.format import InputFile
from facereduce.cluster.formats.hadoop.sequencefile import SHARD_NAME


class Claimant(NamedTuple):
    key: str
    origin: str  # what the key is relative to: a folder that was given, or the file that holds the record


def origin_of(file: InputFile, key: str) -> str:
    return str(file.base if key == file.id else file.location)


def distinct_ids(claimants: Sequence[Claimant], are_keys: Callable[[list[str]], Sequence[bool]]) -> list[str]:
    """In input order, and with all that share a key. `are_keys` says which texts some record may have as its key."""
    groups: dict[str, list[int]] = defaultdict(list)
    repeats: Counter[Claimant] = Counter()
    ids, present = [], set(claimants)
    for number, claimant in enumerate(claimants):
        groups[claimant.key].append(number)
        repeats[claimant] += 1
        while repeats[claimant] > 1 and claimant._replace(key=numbered(claimant.key, repeats[claimant])) in present:
            repeats[claimant] += 1
        ids.append(numbered(claimant.key, repeats[claimant]))
    names, depth = list(ids), 0
    unsettled = [group for group in groups.values() if len(group) > 1]
    while unsettled:
        members = [number for group in unsettled for number in group]
        for number in members:
            ids[number] = _prefix(claimants[number].origin, depth) + names[number]
        uses = Counter(ids)
        is_key = dict(zip(members, are_keys([ids[number] for number in members]), strict=True))
        unsettled = [
            group
            for group in unsettled
            if any(uses[ids[n]] > 1 or (is_key[n] and ids[n] != claimants[n].key) for n in group)
        ]
        depth += 1
    return ids


def numbered(key: str, count: int) -> str:
    """The second `a.jpg` in one file is `a#2.jpg`."""
    stem, suffix = posixpath.splitext(key)
    return key if count == 1 else f"{stem}#{count}{suffix}"


def _prefix(origin: str, depth: int) -> str:
    """Its last `depth` names. Past the whole path come slashes, for when another record's key is that very path."""
    parts = origin.split("/")
    if depth == 1 and SHARD_NAME.match(parts[-1]):
        return f"{parts[-2]}/"  # a shard's own name says little, and changes when it is packed again
    return "".join(f"{part}/" for part in ([""] * depth + parts)[len(parts) :])
