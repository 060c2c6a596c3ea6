"""A hook or a setting that would be ignored is refused."""

import pytest
from support import HERE, write

from facereduce import FacereduceError, Job, run
from facereduce.toolkit import ExtendedJob, ScanJob


def hook(self, *arguments):
    pass


@pytest.mark.parametrize(
    ("base", "members", "advice"),
    [
        (Job, {"reducer": hook}, "Name it `reduce`"),
        (Job, {"reducer_final": hook}, "Run a second job"),
        (ExtendedJob, {"private_output": True}, r"Output\(private="),
        (ExtendedJob, {"photo_notes": hook}, "revision"),
        (ExtendedJob, {"map_split": hook}, "SplitJob"),
        (ScanJob, {"scan_batch": hook}, "would never scan"),
    ],
)
def test_it_is_refused_with_advice_before_anything_is_written(base, members, advice, tmp_path):
    with pytest.raises(FacereduceError, match=advice):
        run(type("Own", (base,), members)(), write(tmp_path / "in", "a"), tmp_path / "out", **HERE)
    assert not (tmp_path / "out").exists()
