"""Photos, less the copies that `dedup-images` found."""

import posixpath
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from facereduce import FacereduceError, Photos, Result
from facereduce.toolkit import Location, step_output

_SHARD = re.compile(r"part(-[mr])?-\d+.*|.*\.seq")


def duplicates_at(location: str) -> Result:
    if (result := Result(location)).job != "PickCopies":
        raise FacereduceError(f"{result.location} is not the output of dedup-images.")
    refuse_stale_verdicts(result)
    return result


def refuse_stale_verdicts(result: Result) -> None:
    """People delete photos by them."""
    if result.is_behind:
        raise FacereduceError(f"a photo that {result.location} keeps may have gone. Run dedup-images to its end first.")


class WithoutCopies(Photos):
    def __init__(self, duplicates: str) -> None:
        super().__init__()
        self.copies = KnownCopies(duplicates_at(duplicates))


class _Member(NamedTuple):
    source: str
    id: str
    twin: tuple[str, str] | None  # the digest and id of the photo that is kept, unless it is this one


class KnownCopies:
    """A photo is one of them if it has the same bytes and name, and is in the same file.

    It also is if that file has gone or the photo is in a shard, so that one result serves for a folder after it has
    been moved or packed.
    """

    def __init__(self, duplicates: Result) -> None:
        # By digest, and then by each member's source and again by its file name.
        self._members: dict[str, dict[str, list[_Member]]] = {}
        if not duplicates.counters["copies"]:
            return
        rows = _with_digests(duplicates)
        groups_with_copies = rows["group"].filter(pc.invert(rows["keep"])).unique()
        members = rows.filter(pc.is_in(rows["group"], groups_with_copies)).to_pylist()
        kept = {row["group"]: (row["digest"], row["image_id"]) for row in members if row["keep"]}
        for row in members:
            twin = None if row["keep"] else kept.get(row["group"])
            with_its_bytes = self._members.setdefault(row["digest"], {})
            for name in row["source"], posixpath.basename(row["image_id"]):
                with_its_bytes.setdefault(name, []).append(_Member(row["source"], row["image_id"], twin))

    def involves(self, digest: str) -> bool:
        return digest in self._members

    def twin_of(self, source: str, key: str, digest: str) -> tuple[str, str] | None:
        def candidates(name: str) -> list[_Member]:
            return [member for member in self._members.get(digest, {}).get(name, ()) if _names_agree(member.id, key)]

        if not (matches := candidates(source)):
            is_packed = _SHARD.fullmatch(posixpath.basename(source))
            matches = [each for each in candidates(posixpath.basename(key)) if is_packed or _has_gone(each.source)]
        # Of several, the one with that very id, and else the one whose path ends most like this photo's.
        best = max(matches, key=lambda member: (member.id == key, _shared_ending(member.source, source)), default=None)
        return best.twin if best else None


def _names_agree(id: str, key: str) -> bool:
    """An id that clashed has more of its path in front."""
    return f"/{id}".endswith(f"/{key}") or f"/{key}".endswith(f"/{id}")


def _shared_ending(first: str, second: str) -> int:
    return len(posixpath.commonprefix([first[::-1], second[::-1]]))


def _has_gone(source: str) -> bool:
    return "://" not in source and not Location.parse(source).stat()


def _with_digests(duplicates: Result) -> pa.Table:
    rows = duplicates.table()
    if "digest" not in rows.column_names:  # format 1 has them only in its first step
        signed = Result(step_output(duplicates.location, "signed")).table().select(["image_id", "source", "digest"])
        rows = rows.join(signed, ["image_id", "source"], use_threads=False)
    return rows.select(["image_id", "source", "group", "keep", "digest"])
