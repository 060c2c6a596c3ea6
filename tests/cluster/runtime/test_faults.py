import pytest
from faults import check
from support import phases_of

QUICK = [
    ("kill worker", "map", False),
    ("kill worker", "reduce", True),
    ("kill worker", "merge", False),
    ("kill node", "map", True),
    ("kill node", "reduce", True),
    ("kill driver", "map", False),
    ("kill driver", "reduce", True),
    ("kill driver", "merge", True),
    ("freeze", "map", False),
    ("straggle", "map", True),
    ("poison", "none", True),
    ("fill disk", "map", True),
    ("cut file", "reduce", True),
    ("delete file", "after", False),
]


@pytest.mark.parametrize(("action", "phase", "keyed"), QUICK)
def test_output_is_that_of_a_calm_run(rig, tmp_path, action, phase, keyed):
    check(rig, tmp_path, 1, action, phase, keyed, changes_input=action in ("kill driver", "delete file"))


@pytest.mark.parametrize(("action", "phase"), [("kill worker", "merge"), ("delete file", "reduce")])
def test_so_it_is_where_sorting_and_merging_are_spread_over_the_nodes(rig, tmp_path, action, phase):
    check(rig, tmp_path, 1, action, phase, keyed=phase == "reduce", side_by_side=True)
    assert ("sort" if phase == "reduce" else "fragments") in phases_of(tmp_path / "result.txt")
