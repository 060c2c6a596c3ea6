"""Where `filter` and `blur --same-format` keep their scan, which may hold embeddings."""

from facereduce.toolkit import Location

STEP_PREFIX = "decided-"


def deciding_steps(records: Location) -> list[Location]:
    """`records` is the `state` of the output."""
    return [records / name for name in records.names() if name.startswith(STEP_PREFIX)]
