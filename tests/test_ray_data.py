"""Under real Ray Data, on the private Ray that a laptop gets."""

import re
import shutil

from photo_files import shard_of, tar_of, zip_of
from support import HERE, ROOT, cat, write
from training_sets import with_data_libraries

from facereduce import run
from facereduce.jobs.faces import Faces

SCRIPT = """
import json, os
import numpy as np, pyarrow.parquet as pq, ray
from PIL import Image
from facereduce.cluster.runtime import local_ray

local_ray.start()
gallery = os.path.abspath("people")
%s
found = {"manual": pq.read_table("found").drop_columns("bytes").to_pylist()}
found["blocks"] = read_photos("large.seq", override_num_blocks=4).materialize().num_blocks()
found["ids"] = [row["image_id"] for row in read_photos("large.seq", override_num_blocks=4).take_all()]
try:
    read_photos("cut.seq").count()
except Exception as error:
    found["cut"] = str(error)

arrays = [np.asarray(Image.open(f"people/{name}")) for name in sorted(os.listdir("people"))]
items = [{"image": each, "label": at} for at, each in enumerate([*arrays, np.zeros((9, 9, 3), np.uint8)])]
options = {"fn_constructor_kwargs": {"gallery": gallery, "column": "image"}}
rows = sorted(ray.data.from_items(items).map_batches(FindFaces, **options).take_all(), key=lambda row: row["label"])
found["arrays"] = [(row["image"].shape, row["width"], [face["name"] for face in row["faces"]]) for row in rows]

finder, data = FindFaces(gallery, column="image"), open("people/grace-hopper.jpg", "rb").read()
batch = {"image": np.array([{"bytes": data, "path": "a"}, None], object), "label": np.arange(2)}
table = finder(batch)
forms = table, finder(table), finder(table.to_pandas()), finder(table[:0])
found["forms"] = [each["error"].to_pylist() for each in forms]
unread = read_photos("shards/broken.parquet").map_batches(FindFaces, fn_constructor_args=[gallery])
found["unread"] = [row["error"] for row in unread.take_all()]
found["nulls"] = finder({"image": np.array([np.nan], np.float32)})["error"].to_pylist()
found["floats"] = finder({"image": np.zeros((1, 9, 9, 3))})["error"].to_pylist()
print(json.dumps(found))
"""


def test_photos_are_read_and_faces_found_as_by_the_face_job(models, portraits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(portraits, "people")
    photos = {path.name: path.read_bytes() for path in sorted(portraits.iterdir())}
    for kind, pack in ("seq", shard_of), ("tar", tar_of), ("zip", zip_of):
        write(
            f"shards/0.{kind}", pack({f"{kind}/{name}": data for name, data in (photos | {"bad.jpg": b"bad"}).items()})
        )
    write("shards/broken.parquet", "PAR1"), write("shards/notes.txt", "no photo")
    write("large.seq", large := shard_of({f"{number:02}": photos["grace-hopper.jpg"] for number in range(80)}))
    write("cut.seq", large[:100_000])
    [example] = re.findall(
        r"```python\n(from facereduce.ray_data.*?)```", (ROOT / "docs/datasets.md").read_text(), re.DOTALL
    )
    found = with_data_libraries(SCRIPT % example.replace("/data", str(tmp_path)))

    run(Faces("people"), "shards", "faces", **HERE)
    due = {row["image_id"]: (row["source"], row["width"], bool(row["error"]), row["faces"]) for row in cat("faces")}
    assert {
        row["image_id"]: (row["source"], row["width"], bool(row["error"]), row["faces"]) for row in found["manual"]
    } == due
    assert len(due) == 10 and found["blocks"] >= 4 and sorted(found["ids"]) == [f"{number:02}" for number in range(80)]
    assert "cut.seq is damaged" in found["cut"] and "must be uint8" in found["floats"][0]
    assert [names for *_, names in found["arrays"]] == [["eileen-collins"], ["grace-hopper"], []]
    assert all(shape[1] == width for shape, width, _ in found["arrays"])
    assert found["unread"] == found["nulls"] == ["the row holds no photo"]
    assert found["forms"] == [[None, "the row holds no photo"]] * 3 + [[]]
