"""What earlier maps made of photos that have not changed, so that they need not be mapped again."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from facereduce.cluster.formats.schemas import concatenated
from facereduce.cluster.formats.tally import Rejection
from facereduce.cluster.output.layout import Workspace
from facereduce.cluster.output.result import read_part
from facereduce.cluster.tasks.listing import Listed, Place, as_listed, listing_table, with_places
from facereduce.cluster.tasks.splits import Earlier


class Made(NamedTuple):
    row: int | None  # in `Reuse.rows`
    error: Rejection | None
    note: str | None = None


class Reuse:
    """Files are known by their places in the split that is being mapped now."""

    def __init__(self, earlier: Iterable[Earlier], workspace: Workspace) -> None:
        self.made: dict[Place, Made] = {}
        self.listings: dict[int, list[Listed]] = {}  # by file, if that is all that reading it again would give
        self._tables: list[pa.Table] = []
        for each in earlier:
            self._add(each, workspace)

    def rows(self, numbers: list[int]) -> pa.Table:
        return concatenated(self._tables).take(numbers)

    def _add(self, earlier: Earlier, workspace: Workspace) -> None:
        commit, files = earlier.commit, earlier.files
        made = self._by_source_and_id(earlier, workspace)
        if commit.try_again or not commit.is_listed:  # or format 1, which could read fewer kinds of photo
            made = {name: each for name, each in made.items() if not each.error}
        if not commit.is_listed:
            places = {file.former_source: file.place for file in files.values()}
            self.made |= {Place(places[source], id, 0): each for (source, id), each in made.items() if source in places}
            return
        listing = [listed for listed in as_listed(listing_table(workspace, commit)) if listed.file in files]
        for place, listed in with_places(listing):
            if each := made.get((files[place.file].former_source, listed.id or "")):
                self.made[place._replace(file=files[place.file].place)] = each._replace(note=listed.note)
        if not commit.damage:
            self.listings |= {file.place: [] for file in files.values()}
            for listed in listing:
                self.listings[files[listed.file].place].append(listed)

    def _by_source_and_id(self, earlier: Earlier, workspace: Workspace) -> dict[tuple[str, str], Made]:
        """Less those that two records share, whose rows cannot be told apart."""
        commit, rows, errors = earlier.commit, [], []
        if part := commit.file("part"):
            location = workspace.staging / part if earlier.is_withdrawn else workspace.home(part)
            table = concatenated(list(read_part(location, commit.files[part])))
            rows = list(zip(table["source"].to_pylist(), table[0].to_pylist(), strict=True))
            first = sum(map(len, self._tables))
            self._tables.append(table)
        if name := commit.file("errors"):
            errors = [Rejection(**json.loads(line)) for line in workspace.home(name).read().splitlines()]
        row_of = {name: first + number for number, name in enumerate(rows)}
        error_of = {(error.source, error.key): error for error in errors}
        repeats = Counter(rows) | Counter((error.source, error.key) for error in errors)
        return {name: Made(row_of.get(name), error_of.get(name)) for name, count in repeats.items() if count == 1}
