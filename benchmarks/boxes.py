"""Recall and precision of `faces` on scenes and on made-up 12 MP photos, against their true boxes.

Usage: python benchmarks/boxes.py [OPTIONS OF faces...]        (by default, --detector yunet)
"""

import json
import sys
import tempfile
from pathlib import Path

from measure import FACEREDUCE, SHARED, camera_sets, measured, row, table

if __name__ == "__main__":
    table("Set", "Recall", "Precision")
    for photo_set in SHARED / "data/wider", *sorted(camera_sets().iterdir()):
        with tempfile.TemporaryDirectory() as folder:
            rows = Path(folder) / "rows.jsonl"
            measured(*FACEREDUCE, "faces", photo_set / "photos", "-o", rows, *(sys.argv[1:] or ["--detector", "yunet"]))
            scoring = measured(sys.executable, SHARED / "tools/score-faces", "boxes", rows, photo_set / "truth.jsonl")
        row(photo_set.name, *(f"{json.loads(scoring.stdout)[name]:.3f}" for name in ("recall", "precision")))
