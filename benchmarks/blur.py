"""How many of the WIDER scenes' true faces `blur` covers, and how fast it is. It takes about ten minutes."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from measure import FACEREDUCE, SHARED, camera_sets, hardware, measured, row, table
from PIL import Image

from facereduce import run
from facereduce.jobs.export.blur import Blur
from facereduce.models.images.blur import MARGIN

ANGLES = {"as they are": 0, "turned by 40°": 40, "dark": 0}
LEAST_SIDE, LEAST_COVERED = 20, 0.8


def covered_faces(state: str, scratch: Path, every: int = 1, **options: Any) -> list[bool]:
    truths = list(map(json.loads, (SHARED / "data/wider/truth.jsonl").read_text().splitlines()))[::every]
    (scratch / "in").mkdir()
    sizes, covered = {}, []
    for name in (truth["image_id"] for truth in truths):
        scene = Image.open(SHARED / "data/wider/photos" / name).convert("RGB")
        changed = scene.point(lambda level: level // 16) if state == "dark" else scene
        (changed := changed.rotate(ANGLES[state], Image.Resampling.BICUBIC, True)).save(
            scratch / "in" / name, quality=92
        )
        sizes[name] = scene.size, changed.size
    blurred = {
        row["image_id"]: row["blurred"] for row in run(Blur(), scratch / "in", scratch / "out", **options).rows()
    }
    for truth in truths:
        (width, height), size = sizes[truth["image_id"]]
        mask = Image.new("L", size)
        for box in map(np.array, blurred[truth["image_id"]]):
            margin = MARGIN * (box[2:] - box[:2])
            mask.paste(1, tuple(np.hstack([box[:2] - margin, np.ceil(box[2:] + margin)]).astype(int).tolist()))
        mask = mask.rotate(-ANGLES[state], expand=True)
        upright = np.asarray(mask)[(mask.height - height) // 2 :, (mask.width - width) // 2 :]
        for left, top, right, bottom in np.array(truth["boxes"], int).reshape(-1, 4):
            if max(right - left, bottom - top) >= LEAST_SIDE:
                covered.append(upright[top:bottom, left:right].mean() >= LEAST_COVERED)
    return covered


if __name__ == "__main__":
    print(hardware())
    table("Scenes", "Faces", "Covered")
    for state in ANGLES:
        with tempfile.TemporaryDirectory() as scratch:
            covered = covered_faces(state, Path(scratch), quiet=True)
        row(state, len(covered), f"{np.mean(covered):.1%}")
    table("The whole command", "Photos/s")
    for kind, folder in ("scenes", SHARED / "data/wider/photos"), ("12 MP", camera_sets(8) / "camera/photos"):
        with tempfile.TemporaryDirectory() as scratch:
            seconds = measured(*FACEREDUCE, "blur", folder, "-o", Path(scratch) / "out").seconds
        row(kind, f"{len(list(folder.iterdir())) / seconds:.2f}")
