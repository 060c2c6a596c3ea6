import pytest
from sequences import KINDS, check


@pytest.mark.parametrize("seed", range(15))
def test_the_output_is_the_last_good_result_or_a_fresh_runs(request, tmp_path, seed):
    if (kind := KINDS[seed % len(KINDS)]) in ("faces", "acting"):
        request.getfixturevalue("models")
    check(tmp_path, kind, seed)
