"""The tutorial, which ties the face jobs together."""

import os
import re
import shutil
import subprocess

import numpy as np
from PIL import Image
from support import ROOT, write

from facereduce import Library


def test_the_tutorial(shared, models, tmp_path):
    lfw = shared / "data/lfw/photos"
    most, fewer = (
        sorted(lfw.glob(f"{name}/*"))
        for name in sorted(
            (p.name for p in lfw.iterdir()), key=lambda name: (-len(list((lfw / name).iterdir())), name)
        )[:2]
    )
    (photos := tmp_path / "photos").mkdir()
    for name, paths in ("ada", most[:-1]), ("alan", fewer[:3]):
        for number, path in enumerate(paths):
            shutil.copy(path, photos / f"{name}-{number}.jpg")
    together = Image.new("RGB", (500, 250))
    together.paste(Image.open(most[0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT), (0, 0))
    together.paste(Image.open(fewer[0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT), (250, 0))
    together.save(photos / "together.jpg", quality=95)
    together.save(photos / "together-copy.jpg", quality=60)

    def printed_by(section):
        script = "\n".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr
        return [line.split("\t")[0] for line in done.stdout.splitlines() if "\t" in line]

    def holding_his_name():
        return [path for path in tmp_path.rglob("*") if path.is_file() and b"Turing" in path.read_bytes()]

    _, first_month, second_month, without = (ROOT / "docs/tutorial.md").read_text().split("\n## ")
    printed_by(first_month)
    assert os.listdir(tmp_path / "album") == ["together.jpg"]

    write(photos / "new/party.jpg", most[-1].read_bytes())
    shutil.copy(fewer[3], tmp_path / "visitor.jpg")
    write(photos / "Summit/both.jpg", (photos / "together.jpg").read_bytes())
    with_alan = ["Summit/both.jpg", "alan-0.jpg", "alan-1.jpg", "alan-2.jpg", "together-copy.jpg", "together.jpg"]
    assert sorted(printed_by(second_month)) == with_alan
    names = {
        row["image_id"]: {face["name"] for face in row["faces"]} - {None} for row in Library(tmp_path / "lib").rows()
    }
    assert (names["new/party.jpg"], names["together.jpg"], names["alan-0.jpg"]) == (set(), {"Ada Lovelace"}, set())
    assert "Ada Lovelace" in (photos / "together.jpg.xmp").read_text() and not (photos / "new/party.jpg.xmp").exists()
    assert holding_his_name() == []
    published, original = (
        np.asarray(Image.open(path), int) for path in (tmp_path / "public/both.jpg", photos / "together.jpg")
    )
    ada, alan = (np.abs(published - original)[100:150, left : left + 50].mean() for left in (100, 350))
    assert ada < 3 and alan > 10

    shutil.rmtree(photos / "Summit")
    for sidecar in photos.glob("*.xmp"):
        sidecar.unlink()
    assert printed_by(without) == ["together.jpg"] and holding_his_name() == []
