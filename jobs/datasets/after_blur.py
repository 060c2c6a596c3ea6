"""What a data set says about its photos, in JSON or in a table, once they are blurred: no EXIF, and the new hashes."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from facereduce.jobs.datasets.decisions import HASHES, Decision

Sample = Sequence[Decision]
_RECORD_COLUMNS = (
    "json",
    "metadata",
    "meta",
)  # that hold the sample's own record. A hash deeper in is of something else.


def refreshed(record: Any, sample: Sample) -> Any:
    if isinstance(record, list):
        return [refreshed(each, ()) for each in record]
    if isinstance(record, dict):
        return {name: _refreshed_value(str(name).lower(), value, sample) for name, value in record.items()}
    return record


def _refreshed_value(name: str, value: Any, sample: Sample) -> Any:
    if not value or not isinstance(value, str | bytes | dict | list):
        return value
    if "exif" in name:
        return "{}" if isinstance(value, str) else {} if isinstance(value, dict) else None  # img2dataset has JSON text
    if name in HASHES and sample and isinstance(value, str | bytes):
        return _new_hash(name, value, sample)
    inner = sample if name in _RECORD_COLUMNS else ()
    if isinstance(value, str) and value[0] in "{[":
        return refreshed_json(value.encode(errors="surrogatepass"), inner).decode(errors="surrogatepass")
    return refreshed_json(value, inner) if isinstance(value, bytes) and value[:1] == b"{" else refreshed(value, inner)


def _new_hash(name: str, old: str | bytes, sample: Sample) -> str | bytes:
    """Of the picture that had the old one, as far as its digest shows that, or else of the first."""
    start = (old if isinstance(old, str) else old.hex()).lower()
    photo = next((each for each in sample if each.digest and start.startswith(each.digest)), sample[0])
    digest = (photo.hashes or [])[HASHES.index(name)]
    return digest.hex() if isinstance(old, str) else digest


def refreshed_json(data: bytes, sample: Sample) -> bytes:
    """As it was, if it is no JSON or nothing in it changes."""
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        return data
    if (new := refreshed(record, sample)) == record:
        return data
    text = json.dumps(new, indent=4 if b"\n" in data.strip() else None, ensure_ascii=data.isascii())
    return text.encode(errors="backslashreplace") + data[len(data.rstrip()) :]


def refreshed_rows(rows: pa.Table, samples: Sequence[Sample]) -> pa.Table:
    for at, field in enumerate(rows.schema):
        if _may_change(field, rows[at]):
            records = zip(rows.select([at]).to_pylist(), samples, strict=True)
            rows = rows.set_column(at, field, pa.array([refreshed(*each)[field.name] for each in records], field.type))
    return rows


def _may_change(field: pa.Field, values: pa.ChunkedArray) -> bool:
    if field.name.lower() in (*HASHES, *_RECORD_COLUMNS) or "exif" in f"{field.name} {field.type}".lower():
        return True
    is_text = pa.types.is_string(field.type) or pa.types.is_large_string(field.type)
    return is_text and bool(pc.any(pc.match_substring(values, "exif", ignore_case=True)).as_py())
