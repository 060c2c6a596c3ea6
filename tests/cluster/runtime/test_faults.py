import pytest
from faults import check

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
