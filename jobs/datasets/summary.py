"""What both jobs have done, in a few lines."""

from collections.abc import Iterator
from itertools import islice

from facereduce import Result

MOST_SUFFIXES, MOST_ERRORS = 12, 5
_REMARKS = {
    "files_emptied": "Files with no photo left, which some loaders refuse",
    "sidecars_left_out": "Sidecars and clips that were left out",
}


def summary(written: Result, decided: Result, seconds: float) -> Iterator[str]:
    counters = written.counters
    yield (
        f"{counters['records_in']:,} photos in: {counters['kept']:,} kept, {counters['dropped']:,} dropped, "
        f"{counters['errors']:,} errors. The files are in {written.location}, {seconds:.1f} s"
    )
    if written.trial_notice:
        yield f"  {written.trial_notice}"
    yield from (f"  {remark}: {counters[name]:,}" for name, remark in _REMARKS.items() if counters[name])
    if others := decided.skipped_suffixes.most_common():
        counts = [f"{count:,} {suffix or 'with no suffix'}" for suffix, count in others[:MOST_SUFFIXES]]
        yield f"  Not searched for faces: {', '.join(counts)}{', and others' * (len(others) > MOST_SUFFIXES)}"
    yield from (
        f"  {each['source']}: {each['key']}: {each['reason']}" for each in islice(written.errors(), MOST_ERRORS)
    )
    if counters["errors"]:
        yield f"  Every error is listed in {written.errors_file}"
