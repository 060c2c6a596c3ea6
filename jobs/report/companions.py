"""The groups and the duplicates that go with some results, and the check that they do."""

from collections import defaultdict
from dataclasses import dataclass

import pyarrow.compute as pc

from facereduce import FacereduceError, Result
from facereduce.jobs.duplicates.skip import duplicates_at
from facereduce.jobs.report.survey import PHOTO_COLUMNS, Row

MOST_GROUPS, PER_GROUP = 30, 10
LOOKED_AT = 300  # of the largest groups, since some may have been named by now
MOST_MEMBERS = 200  # of each, among which its best faces are sought
SAMPLE = 200  # of the kept photos, to look for in the results


@dataclass
class ShownGroup:
    number: int
    size: int  # of its faces that have no name
    faces: list[Row]  # the best few


class Groups:
    def __init__(self, location: str) -> None:
        self.result = Result(location)
        if self.result.job != "Group":
            raise FacereduceError(f"{self.result.location} is not the output of group.")
        self.count, self.named = self.result.counters["groups"], 0
        self.shown: list[ShownGroup] = []
        self._members: dict[int, list[Row]] = defaultdict(list)
        wanted = (pc.field("group") <= LOOKED_AT) & (pc.field("group_size") > 1)
        for table in self.result.batches():
            for row in table.filter(wanted).to_pylist():
                if len(members := self._members[row["group"]]) < MOST_MEMBERS:
                    members.append(row)

    @property
    def image_ids(self) -> set[str]:
        return {row["image_id"] for members in self._members.values() for row in members}

    def join(self, rows: list[Row], results: object) -> None:
        """Leaves out the faces that the results have named by now, or no longer have."""
        faces = {
            (row["image_id"], *face["box"]): {name: row[name] for name in PHOTO_COLUMNS} | face
            for row in rows
            for face in row["faces"]
        }
        found = missing = 0
        for number, members in sorted(self._members.items()):
            members.sort(key=lambda member: -member["quality"])
            present = [face for member in members if (face := faces.get((member["image_id"], *member["box"])))]
            unnamed = [face for face in present if not face["name"]]
            found, missing = found + len(present), missing + len(members) - len(present)
            if present and 2 * len(unnamed) <= len(present):
                self.named += 1
            elif unnamed and len(self.shown) < MOST_GROUPS:
                size = members[0]["group_size"] - len(members) + len(unnamed)
                self.shown.append(ShownGroup(number, size, unnamed[:PER_GROUP]))
        if missing > found:
            raise FacereduceError(
                f"the groups in {self.result.location} are not of {results}, which lacks most of their faces."
            )


class Duplicates:
    def __init__(self, location: str) -> None:
        self.result = duplicates_at(location)
        rows = self.result.table()
        repeated = rows.filter(pc.invert(rows["keep"])).group_by("group").aggregate([([], "count_all")])
        largest = repeated.sort_by([("count_all", "descending"), ("group", "ascending")])["group"][:MOST_GROUPS]
        self.copies, self.sets = self.result.counters["copies"], len(repeated)
        self.shown: list[tuple[int, list[Row]]] = []  # how many photos each set has, and the first of them
        for group in largest:
            members = rows.filter(pc.equal(rows["group"], group)).sort_by([("keep", "descending")])
            first = members[:PER_GROUP].to_pylist()
            for row in first:  # format 1 gave no reason, and had one rule
                row["why"] = row.pop("reason", "it has the most pixels, and then bytes" if row["keep"] else "")
            self.shown.append((len(members), first))
        kept = rows.filter(rows["keep"])
        self._sample: list[Row] = kept[:: len(kept) // SAMPLE + 1].to_pylist()
        self._all_ids, self._all_digests = rows["image_id"], rows["digest"] if "digest" in rows.column_names else None

    @property
    def image_ids(self) -> set[str]:
        return {row["image_id"] for row in self._sample}

    def check(self, rows: list[Row], samples: list[Row], results: object) -> None:
        """Either may be of only a part of the other's photos."""
        digests = {row["image_id"]: row["digest"] for row in rows}

        def is_in_results(kept: Row) -> bool:
            own = digests.get(kept["image_id"], "")
            return own != "" and (own is None or kept.get("digest") in (None, own))

        def is_in_duplicates(row: Row) -> bool:
            by_digest = row["digest"] and self._all_digests is not None
            column, value = (self._all_digests, row["digest"]) if by_digest else (self._all_ids, row["image_id"])
            return pc.index(column, value).as_py() >= 0

        if 2 * sum(map(is_in_results, self._sample)) < len(self._sample) and (
            2 * sum(map(is_in_duplicates, samples)) < len(samples)
        ):
            raise FacereduceError(f"the duplicates in {self.result.location} are not of the photos in {results}.")
