"""What a data set says about a photo, in JSON or in a table's row. Some of it is untrue or too much after a blur."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from facereduce.jobs.datasets.decisions import HASHES, Decision

_JSON_COLUMNS = "json", "metadata", "meta"


def refreshed(record: Any, sample: Sequence[Decision]) -> Any:
    """Without EXIF, and with the hashes of the sample's first picture. Only a blur changes anything."""
    if not (isinstance(record, dict) and sample and sample[0].hashes):
        return record
    return {name: _refreshed_value(name.lower(), value, sample) for name, value in record.items()}


def _refreshed_value(name: str, value: Any, sample: Sequence[Decision]) -> Any:
    if name in HASHES and value and isinstance(value, str | bytes):
        digest = (sample[0].hashes or [])[HASHES.index(name)]
        return digest.hex() if isinstance(value, str) else digest
    if name not in _JSON_COLUMNS:
        return _without_exif(name, value)
    if isinstance(value, str):
        return refreshed_json(value.encode(errors="surrogatepass"), sample).decode(errors="surrogatepass")
    return refreshed_json(value, sample) if isinstance(value, bytes) else refreshed(value, sample)


def _without_exif(name: str, value: Any) -> Any:
    """img2dataset keeps it as JSON in a text."""
    if name == "exif":
        return "{}" if isinstance(value, str) and value else {} if isinstance(value, dict) else value and None
    if isinstance(value, dict):
        return {key: _without_exif(key.lower(), inner) for key, inner in value.items()}
    return [_without_exif("", each) for each in value] if isinstance(value, list) else value


def refreshed_json(data: bytes, sample: Sequence[Decision]) -> bytes:
    """As it was, if it is no JSON or nothing in it changes."""
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        return data
    if (new := refreshed(record, sample)) == record:
        return data
    text = json.dumps(new, indent=4 if b"\n" in data.strip() else None, ensure_ascii=data.isascii())
    return text.encode(errors="backslashreplace") + data[len(data.rstrip()) :]


def refreshed_rows(rows: pa.Table, samples: Sequence[Sequence[Decision]]) -> pa.Table:
    if not any(sample and sample[0].hashes for sample in samples):
        return rows
    for at, field in enumerate(rows.schema):
        if field.name.lower() in (*HASHES, "exif", *_JSON_COLUMNS) or "exif" in str(field.type).lower():
            records = zip(rows.select([at]).to_pylist(), samples, strict=True)
            rows = rows.set_column(at, field, pa.array([refreshed(*each)[field.name] for each in records], field.type))
    return rows
