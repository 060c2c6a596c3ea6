"""An inverted index, and search over it.

Every row has a text `key`. Documents are numbered within blocks, one for each map batch, so that no task needs
to know of another. A key is one of:

    field NUL term      one block's postings: `documents`, `frequencies`, their `lengths` in the field, `positions`
    NUL blocks          one row for each block, whose `lengths` holds its number of documents
    NUL fields          one row for each block and field: `ids` has the name, `lengths` (documents, tokens)
    NUL ids NUL block   the block's `ids`
"""

import pyarrow as pa

BLOCKS, FIELDS = "\0blocks", "\0fields"
SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "block": pa.int64(),
        "documents": pa.list_(pa.int32()),
        "frequencies": pa.list_(pa.int32()),
        "lengths": pa.list_(pa.int32()),
        "positions": pa.list_(pa.int32()),  # of all the documents, one after the other
        "ids": pa.list_(pa.string()),
    }
)


def ids_key(block: int) -> str:
    return f"\0ids\0{block}"
