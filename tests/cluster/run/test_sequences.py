import pytest
from sequences import KINDS, check


@pytest.mark.parametrize("seed", range(12))
def test_the_output_is_the_last_good_result_or_a_fresh_runs(request, tmp_path, seed):
    if (kind := KINDS[seed % len(KINDS)]) == "faces":
        request.getfixturevalue("models")
    check(tmp_path, kind, seed)
