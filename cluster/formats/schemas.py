"""One schema for tables whose types differ, since a column's type follows the values that a task happened to see."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

import pyarrow as pa

from facereduce.cluster.core.errors import FacereduceError
from facereduce.cluster.formats.values import (
    LARGEST_WHOLE_FLOAT,
    NUMBERS,
    TAGGED,
    TAGGED_NUMBERS,
    column_values,
    is_tagged,
    marks_of,
    tagged_array,
)


class InexactNumbers(Exception):
    """A column of whole numbers and fractions holds a whole number that no float can."""


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """A schema that holds the rows of all the others without changing a value."""
    first, *others = schemas
    fields = list(first)
    for schema in others:
        if schema.names != first.names:
            raise FacereduceError(f"the job's tables differ in their columns: {first.names} and {schema.names}")
        fields = [_common_field(*both) for both in zip(fields, schema, strict=True)]
    return pa.schema(fields, first.metadata)


def for_other_tools(schema: pa.Schema, numbers_fit_floats: bool) -> pa.Schema:
    """Whole numbers beside fractions are tagged JSON while a job runs, and floats in the Parquet that it leaves."""
    kind, marks = (pa.float64(), NUMBERS) if numbers_fit_floats else (pa.string(), TAGGED)
    return pa.schema(pa.field(f.name, kind, metadata=marks) if marks_of(f) == TAGGED_NUMBERS else f for f in schema)


def same_columns(first: pa.Schema, second: pa.Schema) -> bool:
    return first.equals(second) and list(map(marks_of, first)) == list(map(marks_of, second))


def schema_digest(schema: pa.Schema) -> str:
    described = [(field.name, str(field.type), field.nullable, marks_of(field)) for field in schema]
    return blake2b(repr(described).encode(), digest_size=6).hexdigest()


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    return pa.table([_conformed(table, number, field) for number, field in enumerate(schema)], schema=schema)


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables(conformed(table, schema) for table in tables)


def _conformed(table: pa.Table, number: int, wanted: pa.Field) -> pa.Array | pa.ChunkedArray:
    field = table.field(number)
    if is_tagged(wanted) and not is_tagged(field):
        return tagged_array(column_values(table, number))
    if marks_of(wanted) == NUMBERS and (is_tagged(field) or pa.types.is_integer(field.type)):
        values = column_values(table, number)
        if any(isinstance(value, int) and abs(value) > LARGEST_WHOLE_FLOAT for value in values):
            raise InexactNumbers
        return pa.array(values, pa.float64())
    return table[number].cast(wanted.type)


def _common_field(first: pa.Field, second: pa.Field) -> pa.Field:
    if pa.types.is_null(first.type) or pa.types.is_null(second.type):
        return (second if pa.types.is_null(first.type) else first).with_nullable(True)
    if marks_of(first) == marks_of(second) and (kind := _common_type(first.type, second.type)) is not None:
        return first.with_type(kind).with_nullable(first.nullable or second.nullable)
    are_numbers = _holds_numbers(first) and _holds_numbers(second)
    return pa.field(first.name, pa.string(), metadata=TAGGED_NUMBERS if are_numbers else TAGGED)


def _holds_numbers(field: pa.Field) -> bool:
    return pa.types.is_integer(field.type) or pa.types.is_floating(field.type) or marks_of(field) == TAGGED_NUMBERS


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """None if no plain type holds both exactly."""
    both = first, second
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):  # as inside an empty list
        return second
    if all(map(pa.types.is_integer, both)) and pa.uint64() not in both:
        return pa.int64()
    if all(map(pa.types.is_floating, both)):
        return pa.float64()
    if set(both) == {pa.string(), pa.large_string()}:
        return pa.large_string()
    if all(map(pa.types.is_list, both)):
        item = _common_type(first.value_type, second.value_type)
        return None if item is None else pa.list_(item)
    if all(map(pa.types.is_struct, both)) and first.names == second.names:
        members = {a.name: _common_type(a.type, b.type) for a, b in zip(first, second, strict=True)}
        return None if any(kind is None for kind in members.values()) else pa.struct(members)
    return None
