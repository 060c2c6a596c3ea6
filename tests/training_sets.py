"""The same samples in each format that training sets come in."""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from photo_files import shard_of, tar_of, zip_of
from support import need, write

from facereduce import Photos
from facereduce.toolkit import list_inputs

# It has pandas, which would slow the start of every process of the other tests.
DATA_PYTHON = Path(sys.prefix, "data/bin/python")
FEATURES = {"info": {"features": {"image": {"_type": "Image"}, "caption": {"dtype": "string", "_type": "Value"}}}}


def with_data_libraries(script, *arguments, cwd=None):
    """Gives the JSON that it prints last."""
    need(DATA_PYTHON.exists(), "Ray Data, datasets and webdataset are not installed: make test does that")
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": os.path.abspath("datasets-cache")}
    done = subprocess.run(
        [DATA_PYTHON, "-c", script, *map(str, arguments)], env=variables, capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def record_of(key, photo):
    """As img2dataset writes it."""
    facts = {"caption": f"of {key}", "url": f"https://example.test/{key}", "key": key, "status": "success"}
    return facts | {"exif": json.dumps({"GPS GPSLatitude": "[59, 54]"}), "sha256": hashlib.sha256(photo).hexdigest()}


def members_of(photos):
    """The JSON comes first, so it is written before its picture is."""
    for key, photo in photos.items():
        yield f"{key}.json", json.dumps(record_of(key, photo), indent=4).encode()
        yield from {f"{key}.jpg": photo, f"{key}.txt": f"of {key}".encode()}.items()


def parquet_of(table):
    pq.write_table(table, stream := io.BytesIO(), row_group_size=3)
    return stream.getvalue()


def write_each_format(folder, photos):
    """`photos` are by key."""
    members, records = list(members_of(photos)), [record_of(*each) for each in photos.items()]
    index = parquet_of(
        pa.Table.from_pylist([*records, dict.fromkeys(records[0]) | {"key": "lost", "status": "failed"}])
    )
    images = [
        {"image": {"bytes": photo, "path": f"{key}.jpg"}, "caption": f"of {key}"} for key, photo in photos.items()
    ]
    named = [{"file_name": f"{key}.jpg", "caption": f"of {key}"} for key in photos]
    files = {
        "wds/0.tar": tar_of(members),
        "wds/0.parquet": index,
        "wds/0_stats.json": b"{}",
        "zip/0.zip": zip_of(members[::-1]),
        "img2dataset/0.parquet": parquet_of(
            pa.Table.from_pylist(records).append_column("jpg", [list(photos.values())])
        ),
        "hub/train.parquet": parquet_of(
            pa.Table.from_pylist(images).replace_schema_metadata({"huggingface": json.dumps(FEATURES)})
        ),
        "hadoop/part-00000": shard_of(photos),
        "files/0.parquet": index,
        "imagefolder/metadata.jsonl": "".join(json.dumps(each) + "\n" for each in named),
        "csv/metadata.csv": "\ufefffile_name,caption\r\n" + "".join(f'{key}.jpg,"of\r\n{key}"\r\n' for key in photos),
    }
    files |= {f"files/0/{name}": data for name, data in members}
    files |= {f"{kind}/{key}.jpg": photo for kind in ("imagefolder", "csv") for key, photo in photos.items()}
    for name, data in files.items():
        write(Path(folder, name), data)
    return folder


def in_tar(path):
    with tarfile.open(path) as archive:
        return {info.name: archive.extractfile(info).read() for info in archive if info.isfile()}


def contents_of(folder):
    """For each file, what does not depend on how it was written."""

    def content(path):
        if path.suffix == ".parquet":
            return (table := pq.read_table(path)).schema, table.schema.metadata, table.to_pylist()
        if path.suffix == ".zip":
            return [(name, zipfile.Path(path, name).read_bytes()) for name in zipfile.ZipFile(path).namelist()]
        if path.name.startswith("part-") or path.suffix == ".seq":
            return [each.select([0, 1]).to_pylist() for each in Photos().read_files(list_inputs(path, Photos()))]
        return list(in_tar(path).items()) if path.suffix == ".tar" else path.read_bytes()

    return {str(path.relative_to(folder)): content(path) for path in Path(folder).rglob("*") if path.is_file()}
