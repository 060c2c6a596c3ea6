"""The stable order of a column of keys, in memory.

Comparing strings costs a cache miss each time, whereas NumPy sorts integers with vector instructions. So as many of a
string's first bytes as fit are packed into one integer, above the number of its row. Of each byte only the bits that
vary among the rows are kept, and a shared prefix takes none. Rows that still tie are sorted again, by their next bytes.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facereduce.cluster.formats.strings import PackedBytes, contents_of, edges_of

FEW_ROWS = 2000  # below this, Arrow's sort is faster
MOST_ROWS = 1 << 27  # with more, the numbers of a row and of its tie would leave no room for a byte
MOST_PACKED_BYTES = 256  # of a key. Arrow compares the rest.


class Order(NamedTuple):
    rows: np.ndarray  # by key, with nulls first. Those of one key stay as they were.
    is_new_key: np.ndarray  # for each of those, whether the one before it has another key


def sorted_by_key(table: pa.Table) -> pa.Table:
    """By the first column, which holds text, bytes or integers."""
    return pc.take(table, order_of(table[0].combine_chunks()).rows, boundscheck=False)


def first_of_each_key(table: pa.Table) -> pa.Table:
    """In the order of the keys."""
    rows, is_new_key = order_of(table[0].combine_chunks())
    return pc.take(table, rows[is_new_key], boundscheck=False)


def order_of(keys: pa.Array) -> Order:
    if not FEW_ROWS <= len(keys) <= MOST_ROWS or keys.null_count or keys.type not in (pa.string(), pa.binary()):
        return _by_comparing(keys)
    edges, packed = edges_of(keys), PackedBytes(contents_of(keys))
    starts, lengths = edges[:-1], np.diff(edges)
    order, depth = _by_packing(np.zeros(len(keys), np.uint64), starts, lengths, packed, 0)
    places = np.flatnonzero(_is_unsettled(order, lengths, depth))  # in the order
    while len(places) >= FEW_ROWS and depth < min(MOST_PACKED_BYTES, lengths[order.rows[places]].max()):
        rows, ties = order.rows[places], order.is_new_key[places].cumsum(dtype=np.uint64)
        finer, depth = _by_packing(ties, starts[rows], lengths[rows], packed, depth)
        order.rows[places], order.is_new_key[places] = rows[finer.rows], finer.is_new_key
        places = places[_is_unsettled(finer, lengths[rows], depth)]
    if len(places):
        rows = order.rows[places]
        finer = _by_comparing(keys.take(rows))
        order.rows[places], order.is_new_key[places] = rows[finer.rows], finer.is_new_key
    return order


def starts_of_keys(keys: pa.Array) -> np.ndarray:
    """Where a key differs from the one before it."""
    ends = pc.run_end_encode(keys, run_end_type=pa.int64()).run_ends.to_numpy()
    return np.append(0, ends)[:-1]


def _by_comparing(keys: pa.Array) -> Order:
    rows = pc.array_sort_indices(keys, null_placement="at_start").to_numpy()
    is_new_key = np.zeros(len(keys), bool)
    is_new_key[starts_of_keys(keys.take(rows))] = True
    return Order(rows, is_new_key)


def _by_packing(
    codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray, packed: PackedBytes, depth: int
) -> tuple[Order, int]:
    """Orders by `codes`, which ascend, and then by the bytes from `depth` on. Also gives the depth that it reached."""
    row_bits = (len(codes) - 1).bit_length()
    room = 64 - row_bits - int(codes[-1]).bit_length()
    end = min(MOST_PACKED_BYTES, int(lengths.max()))
    while depth < end and room >= 0:
        word = packed.at(starts + np.minimum(lengths, depth), lengths - depth)
        varying = int(np.bitwise_or.reduce(word) ^ np.bitwise_and.reduce(word))
        for column, mask in zip(word.view(np.uint8).reshape(-1, 8).T, varying.to_bytes(8, "little"), strict=True):
            bits = mask.bit_length()
            if (room := room - bits) < 0:
                break
            if bits:
                codes <<= np.uint64(bits)
                codes |= column & np.uint8((1 << bits) - 1)
            depth += 1
    codes <<= np.uint64(row_bits)
    codes |= np.arange(len(codes), dtype=np.uint64)
    codes.sort()
    rows = (codes & np.uint64((1 << row_bits) - 1)).view(np.int64)
    codes >>= np.uint64(row_bits)
    return Order(rows, np.append(True, codes[1:] != codes[:-1])), depth


def _is_unsettled(order: Order, lengths: np.ndarray, depth: int) -> np.ndarray:
    """For each place in the order: whether its row ties with others up to `depth`, and their keys may yet differ."""
    is_tied = ~order.is_new_key[1:]
    if not is_tied.any() or (lengths.max() <= depth and lengths.min() == lengths.max()):
        return np.zeros(len(lengths), bool)
    lengths = lengths[order.rows]
    may_differ = is_tied & ((lengths[1:] > depth) | (lengths[1:] != lengths[:-1]))  # "a" ties with "a\0"
    tie = order.is_new_key.cumsum()
    is_open = np.zeros(tie[-1] + 1, bool)
    is_open[tie[1:][may_differ]] = True
    return is_open[tie]
