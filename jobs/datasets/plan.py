"""On the driver: which decisions each input file depends on, so that it is written again only if those change."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from facereduce import FacereduceError, Records, Result
from facereduce.jobs.datasets.decisions import Stored
from facereduce.jobs.datasets.indexes import folder_described_by, is_metadata
from facereduce.jobs.datasets.samples import Samples
from facereduce.toolkit import InputFile, is_photo

LAST_CHARACTER = "\U0010ffff"


def refuse_namesakes(files: Sequence[InputFile]) -> None:
    first: dict[str, InputFile] = {}
    for file in files:
        if (other := first.setdefault(file.name, file)) is not file:
            raise FacereduceError(
                f"{other.location} and {file.location} would both be written as {file.id}. Give the folder that "
                "holds both, or run once for each."
            )


def with_decisions(files: Sequence[InputFile], decided: Result) -> list[InputFile]:
    """Each has a `Stored` as its `attachment`."""
    parts, checksums, places, loose = decided.parts(), Counter[str](), defaultdict[str, set[int]](set), set()
    ids = {str(file.location): file.id for file in files}
    for place, part in enumerate(parts):
        for table in Records().read_files([part]):
            sums = table.group_by("source", use_threads=False).aggregate(
                [("checksum", "sum"), ("key", "first"), ("digest", "count")]
            )
            for row in sums.to_pylist():
                checksums[source := row["source"]] += row["checksum_sum"]
                places[source].add(place)
                if row["key_first"] == ids[source] and (row["digest_count"] or is_photo(source, b"")):
                    loose.add(source)
    samples, in_order = Samples((source, source) for source in loose), sorted(places)

    def beginning_with(start: str) -> list[str]:
        return in_order[bisect_left(in_order, start) : bisect_left(in_order, start + LAST_CHARACTER)]

    def sources_for(path: str) -> list[str]:
        own, folder = [path] if path in places else [], folder_described_by(path)
        if is_metadata(path) or path.endswith(".parquet"):
            tars = [] if is_metadata(path) else beginning_with(f"{folder}.t")
            return own + tars + [each for each in beginning_with(f"{folder}/") if each in loose]
        return own if own and path not in loose else samples.of(path)

    def planned(file: InputFile) -> InputFile:
        sources = sorted(set(sources_for(str(file.location))))
        holding = sorted({place for source in sources for place in places[source]})
        variant = f"{sum(checksums[source] for source in sources) % (1 << 64):x}"
        return file._replace(variant=variant, attachment=Stored(tuple(sources), tuple(parts[at] for at in holding)))

    return list(map(planned, files))
