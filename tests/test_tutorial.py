"""The tutorial, which ties the face jobs together."""

import re
import shutil
import subprocess

import numpy as np
from PIL import Image
from support import ROOT, cat, write


def test_the_tutorial(shared, models, tmp_path):
    lfw = shared / "data/lfw/photos"
    most, fewer = (
        sorted(lfw.glob(f"{name}/*"))
        for name in sorted(
            (p.name for p in lfw.iterdir()), key=lambda name: (-len(list((lfw / name).iterdir())), name)
        )[:2]
    )
    (photos := tmp_path / "photos").mkdir()
    for name, paths in ("ada", most), ("alan", fewer[:3]):
        for number, path in enumerate(paths):
            shutil.copy(path, photos / f"{name}-{number}.jpg")
    together = Image.new("RGB", (500, 250))
    together.paste(Image.open(most[0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT), (0, 0))
    together.paste(Image.open(fewer[0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT), (250, 0))
    together.save(photos / "together.jpg", quality=95)
    together.save(photos / "together-copy.jpg", quality=60)

    def ids_printed_by(week):
        script = "\n".join(re.findall(r"```sh\n(.*?)```", week, re.DOTALL))
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr
        return [line.split("\t")[0] for line in done.stdout.splitlines() if "\t" in line]

    first_week, second_week = (ROOT / "docs/tutorial.md").read_text().split("## The second week")
    assert ids_printed_by(first_week) == ["together.jpg"]
    assert all(
        heading in (tmp_path / "report.html").read_text()
        for heading in ("Ada Lovelace", 'id="groups"', 'id="duplicates"')
    )

    write(tmp_path / "Downloads/corrections.csv", "image_id,x,y,name\nada-1.jpg,125,125,\n")
    shutil.copy(fewer[3], tmp_path / "visitor.jpg")
    write(photos / "Summit/both.jpg", (photos / "together.jpg").read_bytes())
    assert sorted(ids_printed_by(second_week)) == ["alan-0.jpg", "alan-1.jpg", "alan-2.jpg", "together.jpg"]
    names = {row["image_id"]: {face["name"] for face in row["faces"]} - {None} for row in cat(tmp_path / "named")}
    assert (names["ada-1.jpg"], names["together.jpg"], names["alan-0.jpg"]) == (set(), {"Ada Lovelace"}, set())
    assert "Ada Lovelace" in (photos / "together.jpg.xmp").read_text() and not (photos / "ada-1.jpg.xmp").exists()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"Turing" in path.read_bytes()]
    published, original = (
        np.asarray(Image.open(path), int) for path in (tmp_path / "public/both.jpg", photos / "together.jpg")
    )
    ada, alan = (np.abs(published - original)[100:150, left : left + 50].mean() for left in (100, 350))
    assert ada < 3 and alan > 10
