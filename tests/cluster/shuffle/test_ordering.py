"""The sorts, against Python's."""

import math
import random
from itertools import accumulate, pairwise

import pyarrow as pa
import pytest

from facereduce import FacereduceError
from facereduce.cluster.formats.values import order_key
from facereduce.cluster.shuffle import ordering
from facereduce.cluster.shuffle.file import hash_partitions
from facereduce.cluster.shuffle.python_keys import key_from, order_keys
from facereduce.cluster.shuffle.sorting import merged, sorted_tables


def random_keys(chance, count):
    alphabet = chance.choice([b"ab", b"\0", b"\0\1", b"0123456789\t", b"\x7f\x80\xff\0", bytes(range(256))])
    prefixes = [bytes(chance.choices(alphabet, k=chance.choice([0, 0, 7, 8, 30, 255, 300]))) for _ in range(3)]
    least, most = chance.choice([(0, 3), (0, 12), (8, 8), (5, 40)])
    tails = [bytes(chance.choices(alphabet, k=chance.randint(least, most))) for _ in range(chance.choice([2, count]))]
    return [chance.choice(prefixes[: chance.choice([1, 3])]) + chance.choice(tails) for _ in range(count)]


@pytest.mark.parametrize("few_rows", [2, 50])
def test_the_order_is_stable_and_knows_where_keys_begin(monkeypatch, few_rows):
    monkeypatch.setattr(ordering, "FEW_ROWS", few_rows)
    for seed in range(300):
        chance = random.Random(seed)
        keys = random_keys(chance, chance.choice([1, 2, 64, 65, 400]))
        rows, is_new_key = ordering.order_of(pa.array([b"outside", *keys, b"the slice"])[1:-1])
        assert rows.tolist() == sorted(range(len(keys)), key=keys.__getitem__), seed
        assert is_new_key.tolist() == [True, *(before != key for before, key in pairwise(sorted(keys)))], seed


@pytest.mark.parametrize("keys", [[], ["b", None, "", None, "b"], [3, -1, 3, 2**62], [""] * 3000])
def test_the_first_row_of_each_key(keys):
    table = pa.table({"key": pa.array(keys, None if keys else pa.string()), "place": range(len(keys))})
    expected = [keys.index(key) for key in sorted(set(keys), key=order_key)]
    assert ordering.first_of_each_key(table)["place"].to_pylist() == expected


@pytest.mark.parametrize("seed", range(6))
def test_the_external_sort_is_stable(seed):
    chance = random.Random(seed)
    keys = [None if seed == 5 and chance.random() < 0.1 else key for key in random_keys(chance, 1500)]
    table = pa.table({"key": keys, "place": range(len(keys))})
    tables = sorted_tables((table.slice(at, 10) for at in range(0, 1500, 10)), memory=chance.choice([4000, 90_000]))
    assert pa.concat_tables(tables)["place"].to_pylist() == sorted(range(1500), key=lambda at: order_key(keys[at]))


@pytest.mark.parametrize("seed", range(20))
def test_a_merge_is_stable_whatever_the_sizes_of_runs_and_tables(seed):
    chance = random.Random(seed)
    keys = random_keys(chance, 1000) if seed % 4 else sorted(random_keys(chance, 1000))
    table, runs = pa.table({"key": keys, "place": range(1000)}), []
    for start, stop in pairwise([0, *sorted(chance.choices(range(1000), k=chance.randrange(9))), 1000]):
        run = ordering.sorted_by_key(table[start:stop])
        edges = accumulate(chance.choices([0, 1, 7, 200], k=len(run)), initial=0)
        runs.append([run[low:high] for low, high in pairwise([*(at for at in edges if at < len(run)), len(run)])])
    places = pa.concat_tables(merged(runs, memory=100_000))["place"].to_pylist()
    assert places == sorted(range(1000), key=keys.__getitem__)


class Name(str):
    pass


@pytest.mark.parametrize(
    ("keys", "are_text"),
    [
        (["", "a", "é😀", "\4", "a"], True),
        (["a", "a\0b"], False),
        (["a", "\ud800"], False),
        (["a", Name("b")], False),
        ([0, -1, 7, 2**53, -(2**53)], False),
        ([1, 2**53 + 1], False),
        ([1, 1.0, True, None, math.nan, float("nan"), ("a", 1), b"a", "a"], False),
    ],
)
def test_many_keys_get_the_orders_of_each(keys, are_text):
    orders, found_text = order_keys(keys)
    assert orders.to_pylist() == list(map(order_key, keys)) and found_text == are_text
    held = [None] * len(keys) if are_text else keys
    assert repr(list(map(key_from, held, orders.to_pylist()))) == repr(keys)


def test_a_list_is_no_key():
    with pytest.raises(FacereduceError, match=r"hashable, such as a tuple, not \[2\]"):
        order_keys([(1,), [2]])


def test_the_default_partitioner_never_changes():
    """Indexes that users have stored depend on it."""
    assert hash_partitions(pa.array(["", "a", "title\0sport", "é" * 9]), 4096).tolist() == [0, 392, 656, 3749]
