"""The sorts, against Python's."""

import math
import random
from itertools import accumulate, chain, count, pairwise

import pyarrow as pa
import pytest

from facereduce import FacereduceError
from facereduce.cluster.formats.values import order_key
from facereduce.cluster.shuffle import ordering
from facereduce.cluster.shuffle.file import hash_partitions
from facereduce.cluster.shuffle.held_pairs import HeldPairs
from facereduce.cluster.shuffle.pairs import in_chunks
from facereduce.cluster.shuffle.sorting import merged, sorted_tables


def random_keys(chance, size):
    alphabet = chance.choice([b"ab", b"\0", b"\0\1", b"0123456789\t", b"\x7f\x80\xff\0", bytes(range(256))])
    prefixes = [bytes(chance.choices(alphabet, k=chance.choice([0, 0, 7, 8, 30, 255, 300]))) for _ in range(3)]
    least, most = chance.choice([(0, 3), (0, 12), (8, 8), (5, 40)])
    tails = [bytes(chance.choices(alphabet, k=chance.randint(least, most))) for _ in range(chance.choice([2, size]))]
    return [chance.choice(prefixes[: chance.choice([1, 3])]) + chance.choice(tails) for _ in range(size)]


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


KINDS_OF_KEYS = [
    ["", "a", "é😀", "\4"],
    ["a", "a\0b"],
    ["a", "\ud800"],
    ["a", Name("b")],
    ["a", "b" * 100],
    [0, -1, 1, 2**53, -(2**53)],
    [1, 2**53 + 1],
    [1, 1.0, True, None, math.nan, float("nan"), ("a", 1), b"a", "a"],
]


def held_pairs(chunks):
    held = HeldPairs()
    for keys in chunks:
        [pairs] = in_chunks(zip(keys, count(held.count)))
        held.add(pairs)
    return held


@pytest.mark.parametrize("seed", range(30))
def test_pairs_are_grouped_as_by_order_key_whatever_kinds_of_keys_meet(seed):
    chance, expected = random.Random(seed), {}
    chunks = [chance.choices(kind, k=20) for kind in chance.choices(KINDS_OF_KEYS, k=chance.choice([1, 5]))]
    for place, key in enumerate(chain(*chunks)):
        expected.setdefault(order_key(key), (key, type(key), []))[2].append(place)
    groups = held_pairs(chunks).grouped()
    assert groups.sort_keys.to_pylist() == sorted(expected)
    found = [(key, type(key), list(values)) for key, values in zip(groups.whole_keys(), groups.lists(), strict=True)]
    assert repr(found) == repr([expected[sort_key] for sort_key in sorted(expected)])


def test_a_long_key_is_held_once_however_often_it_is_yielded():
    assert held_pairs([["x" * 100_000] * 1000]).weight < 10 << 20


def test_a_list_is_no_key():
    with pytest.raises(FacereduceError, match=r"hashable, such as a tuple, not \[2\]"):
        held_pairs([[(0,)], [(1,), [2], (3,)]])


def test_the_default_partitioner_never_changes():
    """Indexes that users have stored depend on it."""
    assert hash_partitions(pa.array(["", "a", "title\0sport", "é" * 9]), 4096).tolist() == [0, 392, 656, 3749]
