import pytest
from library_sequences import check


@pytest.mark.parametrize("seed", [*range(5), 110, 123])
def test_no_decision_is_lost(shared, models, tmp_path, seed):
    check(tmp_path, seed)
