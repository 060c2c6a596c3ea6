"""Python keys and values in Arrow columns, so that what a job yields is exactly what comes back.

A column whose values share a plain type is a native Arrow column. Any other holds tagged JSON, and its field
says so. Arrow's own inference would turn 1 into 1.0 beside a 2.5, and the result would follow the batch size.
"""

import base64
import datetime
import json
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError

Pair = tuple[Any, Any]
# Marks in a field's metadata.
TAGGED = {b"facereduce.encoding": b"json"}
NUMBERS = {b"facereduce.holds": b"ints and floats"}  # on a column of floats, whose whole ones come back as ints
TAGGED_NUMBERS = TAGGED | NUMBERS
SOURCE = {b"facereduce.role": b"source"}  # the column says where a record was read, and is no part of it
LARGEST_WHOLE_FLOAT = 2**53
_SCALARS = {str, bytes, int, float, bool}
_FROM_TAG: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$dict": dict,
    "$bytes": base64.b64decode,
    "$datetime": datetime.datetime.fromisoformat,
    "$date": datetime.date.fromisoformat,
    "$decimal": Decimal,
}


def table_of(pairs: Sequence[Pair]) -> pa.Table:
    return table_of_columns({"key": [key for key, _ in pairs], "value": [value for _, value in pairs]})


def table_of_columns(values: dict[str, list[Any]]) -> pa.Table:
    fields, columns = zip(*map(_column, values, values.values()), strict=True)
    return pa.table(list(columns), schema=pa.schema(fields))


def has_sources(table: pa.Table) -> bool:
    return any(marks_of(field) == SOURCE for field in table.schema)


def column_values(table: pa.Table, column: int | str) -> list[Any]:
    try:
        values = table[column].to_pylist()
    except ValueError:
        values = list(map(_python_value, table[column]))
    if is_tagged(table.field(column)):
        return [text and json.loads(text, object_hook=_untagged) for text in values]
    if table.field(column).type == pa.float64() and marks_of(table.field(column)) == NUMBERS:
        return list(map(_as_int_if_whole, values))
    return values


def rows_of(table: pa.Table) -> Iterator[dict[str, Any]]:
    columns, names = [column_values(table, number) for number in range(table.num_columns)], table.column_names
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def pairs_of(table: pa.Table) -> Iterator[Pair]:
    """The first column is the key. The value is None, the one other column, or a dict of the others."""
    keys = column_values(table, 0)
    if table.num_columns == 1:
        return ((key, None) for key in keys)
    if table.num_columns == 2 or (table.num_columns == 3 and has_sources(table)):
        return zip(keys, column_values(table, 1), strict=True)
    return zip(keys, rows_of(table.remove_column(0)), strict=True)


def marks_of(field: pa.Field) -> dict[bytes, bytes]:
    return {name: mark for name, mark in (field.metadata or {}).items() if name.startswith(b"facereduce.")}


def is_tagged(field: pa.Field) -> bool:
    return TAGGED.items() <= (field.metadata or {}).items()


def order_key(key: Any) -> bytes:
    """Bytes that sort and compare as the keys do: None, numbers, bytes, text (as UTF-8), dates, tuples."""
    if isinstance(key, str):
        return b"\x04" + key.encode(errors="surrogatepass").replace(b"\0", b"\0\xff") + b"\0"
    if isinstance(key, bytes):
        return b"\x03" + key.replace(b"\0", b"\0\xff") + b"\0"
    if isinstance(key, int | float):
        nearest = float(key) + 0.0 if key == key else math.nan  # no negative zero, and one NaN
        (bits,) = struct.unpack(">Q", struct.pack(">d", nearest))
        rest = key - int(nearest) if isinstance(key, int) else 0  # what a float cannot hold of a large int
        size = (abs(rest).bit_length() + 7) // 8
        head = struct.pack(">BQB", 2, bits ^ (2**64 - 1 if bits >> 63 else 2**63), 128 + (size if rest > 0 else -size))
        return head + (rest % 256**size).to_bytes(size)
    if isinstance(key, tuple | list):
        return b"\x06" + b"".join(map(order_key, key)) + b"\0"
    if key is None:
        return b"\x01"
    if isinstance(key, datetime.datetime) and key.utcoffset() is not None:
        key = key.astimezone(datetime.UTC)  # one moment is one key, in any time zone
    if isinstance(key, datetime.date):
        return b"\x05" + key.isoformat().encode() + b"\0"
    if isinstance(key, np.generic):
        return order_key(key.item())
    raise FacereduceError(f"a key must be text, bytes, a number, a date, None or a tuple of those, not {key!r:.80}")


def to_json(value: Any) -> str:
    """JSON as users see it, with bytes in base64."""
    return json.dumps(value, ensure_ascii=False, default=_plain)


def to_text(value: Any) -> str:
    plain = _plain(value) if not isinstance(value, str | int | float | list | tuple | dict | None) else value
    return plain if isinstance(plain, str) else "" if plain is None else to_json(plain)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return sorted(value, key=order_key) if isinstance(value, set | frozenset) else str(value)


def _column(name: str, values: list[Any]) -> tuple[pa.Field, pa.Array]:
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, np.generic | np.ndarray) for kind in kinds):
        values = [value.tolist() if isinstance(value, np.generic | np.ndarray) else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if kinds <= _SCALARS | {list, dict, datetime.date, datetime.datetime} and len(kinds) <= 1:
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            array = pa.array(values)
            if kinds <= _SCALARS or (_is_portable(array.type) and repr(array.to_pylist()) == repr(values)):
                return pa.field(name, array.type), array
    marks = TAGGED_NUMBERS if kinds == {int, float} else TAGGED
    return pa.field(name, pa.string(), metadata=marks), tagged_array(values)


def _is_portable(kind: pa.DataType) -> bool:
    """Parquet cannot store the struct that an empty dict gives. A time zone comes back as another class."""
    return "struct<>" not in str(kind) and "tz=" not in str(kind)


def _python_value(cell: pa.Scalar) -> Any:
    """A time with nanoseconds, which Python's cannot hold, is text."""
    with suppress(ValueError):
        return cell.as_py()
    return cell.cast(pa.string()).as_py()


def _as_int_if_whole(number: float | None) -> float | None:
    return int(number) if number is not None and number.is_integer() and abs(number) <= LARGEST_WHOLE_FLOAT else number


def tagged_array(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else json.dumps(_tagged(value)) for value in values], pa.string())


def _tagged(value: Any) -> Any:
    match value:
        case None | str() | int() | float():
            return value
        case list():
            return [_tagged(item) for item in value]
        case dict() if all(isinstance(key, str) and key not in _FROM_TAG for key in value):
            return {key: _tagged(item) for key, item in value.items()}
        case dict():
            return {"$dict": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
        case tuple():
            return {"$tuple": _tagged(list(value))}
        case set() | frozenset():
            return {"$set" if isinstance(value, set) else "$frozenset": _tagged(_plain(value))}
        case np.generic() | np.ndarray():
            return _tagged(value.tolist())
    for kind in bytes, datetime.datetime, datetime.date, Decimal:
        if isinstance(value, kind):
            return {f"${kind.__name__.lower()}": _plain(value)}
    raise FacereduceError(f"a result cannot hold a {type(value).__name__}: yield plain data such as a dict or tuple")


def _untagged(entries: dict[str, Any]) -> Any:
    tag = next(iter(entries), None)
    return _FROM_TAG[tag](entries[tag]) if tag in _FROM_TAG else entries
