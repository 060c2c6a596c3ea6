"""dedup and wordcount."""

import csv
import gzip
import importlib.util
import io
import os
import random
import shutil
import subprocess
import sys
from collections import Counter

import pyarrow as pa
import pytest
from support import HERE, cat, need, write

from facereduce import FacereduceError, run
from facereduce.jobs.text.dedup import dedup_job
from facereduce.jobs.text.wordcount import WordCount

ORDERS = 'buyer,goods,note\n1,007,"a, b"\n2,7,"two\nlines"\n3,007,later\n'
FIRSTS = 'buyer,goods,note\n1,007,"a, b"\n2,7,"two\nlines"\n'
SAVED = {
    "bom": "\ufeff" + ORDERS,
    "crlf": ORDERS.replace("\n", "\r\n").replace("two\r", "two"),
    "no last newline": ORDERS.rstrip(),
    "gzip": gzip.compress(ORDERS.encode()),
    "empty rows": "\n" + ORDERS.replace("\n3", '\n\n,,\n"","",""\n  \n3') + ",,\n",
    "semicolons": ORDERS.replace(",", ";").replace("a; b", "a, b"),
    "tabs": ORDERS.replace(",", "\t").replace("a\t b", "a, b"),
    "spaces": ORDERS.replace(",", ", ").replace("a,  b", "a, b"),
    "spaces, except before quotes": ORDERS.replace(",", ", ").replace("a,  b", "a, b").replace(', "', ',"'),
    "title": "Orders, all shops\n\n" + ORDERS,
    "padded title": "Goods,,\n" + ORDERS,
    "sep line": "sep=,\n" + ORDERS,
    "trailing delimiters": 'buyer,goods,note,\n1,007,"a, b",\n2,7,"two\nlines",\n3,007,later,\n',
}


def dedup(source, output, key=None, run_options=None, **options):
    return run(dedup_job(source, key, **options), source, output, **HERE, **run_options or {})


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, form):
    result = dedup(
        write(tmp_path / "in.csv", SAVED[form]), tmp_path / "out.csv", "GOODS", {"split_size": 9}, keep_first=True
    )
    assert (tmp_path / "out.csv").read_text() == FIRSTS and result.counters["records_in"] == 3


def test_distinct_values_by_number_list_the_rows_that_lack_them(tmp_path):
    result = dedup(write(tmp_path / "in", '1\t9\tx\n2\t"10\ty\nshort\n3\t9\n4\t\tz"\n'), tmp_path / "out.txt", 2)
    assert (tmp_path / "out.txt").read_text() == '\n"10\n9\n'
    assert [(error["key"], error["reason"]) for error in result.errors()] == [("14", "the row has no column 2: short")]


@pytest.mark.parametrize("suffix", ["txt", "tsv"])
def test_whole_rows_without_a_header_keep_their_own_widths(tmp_path, suffix):
    dedup(write(tmp_path / "in", "b\t2\tx\ty\na\t1\nc\t2\n"), tmp_path / f"out.{suffix}", 2, keep_first=True)
    assert (tmp_path / f"out.{suffix}").read_text() == "a\t1\nb\t2\tx\ty\n"


def test_whole_lines(tmp_path):
    dedup(write(tmp_path / "in.txt", "b\na\r\nb\n a\na"), tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == " a\na\nb\n"
    dedup(write(tmp_path / "in.csv", ORDERS + '2,7,"two\nlines"\n'), tmp_path / "out.csv", header=True)
    assert (tmp_path / "out.csv").read_text() == ORDERS


def test_files_may_order_their_columns_differently(tmp_path):
    write(tmp_path / "in/a.csv", "id,name\n1,Ada\n")
    write(tmp_path / "in/b.csv", "Name;ID\nAlan;2\nother;1\n")
    write(tmp_path / "in/c.jsonl", '{"name": "Grace", "Id": 3.0}\n')
    write(tmp_path / "in/_SUCCESS", "")
    dedup(tmp_path / "in", tmp_path / "out.jsonl", "id", keep_first=True)
    assert cat(tmp_path / "out.jsonl") == [
        {"id": "1", "name": "Ada"},
        {"id": "2", "name": "Alan"},
        {"id": "3.0", "name": "Grace"},
    ]


def test_malformed_rows_are_listed_and_their_neighbours_kept(tmp_path):
    result = dedup(write(tmp_path / "in.csv", 'id,note\n1,"open\n2,fine\n3,a,b\n4,5" disk\n'), tmp_path / "out", "id")
    assert sorted(key for key, _ in result) == ["2", "4"] and result.counters["errors"] == 2


@pytest.mark.parametrize(
    ("name", "text", "options", "expected"),
    [
        ("in.csv", "1;2,5\n3;4,5\n", {}, ["2,5", "4,5"]),
        ("in.csv", "id,tags\n1,a;b\n2,c;d\n", {"header": True}, ["a;b", "c;d"]),
        ("in.csv", ",a,b\n0,x,y\n1,z,y\n", {"header": True}, ["x", "z"]),
        ("in.txt", "a,b\t1\nc,d\t2\ne,f\n", {}, ["1", "2"]),
        ("in.txt", '"1"\t"a"\n"2"\t"b"\n', {}, ["a", "b"]),
        ("in.tsv", '1\t"open\n2\tbetween\n3\tclose"\n', {}, ['"open', "between", 'close"']),
    ],
)
def test_delimiters_and_quotes_that_could_mislead(tmp_path, name, text, options, expected):
    assert sorted(key for key, _ in dedup(write(tmp_path / name, text), tmp_path / "out", 2, **options)) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("in.csv", "a,b;c\nd,e;f\n", "--delimiter"), ("in.json", '[\n{"a": 1}\n]', "JSON array")],
)
def test_what_cannot_be_read_safely_is_refused_with_the_cause(tmp_path, name, text, message):
    with pytest.raises(FacereduceError, match=message):
        dedup(write(tmp_path / name, text), tmp_path / "out", 1)


def test_an_unknown_column_is_refused_with_the_header(tmp_path):
    with pytest.raises(FacereduceError, match="in.csv has no column 'price'.*buyer, goods, note"):
        dedup(write(tmp_path / "in.csv", ORDERS), tmp_path / "out", "price")


@pytest.mark.parametrize("seed", range(8))
def test_keep_first_equals_the_csv_module_for_any_split_size(tmp_path, seed):
    chance = random.Random(seed)
    rows = [
        [f"k{chance.randrange(60)}", "".join(chance.choices('ab ,"\né', k=chance.randrange(7))), str(n)]
        for n in range(200)
    ]
    csv.writer(text := io.StringIO(), quoting=chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])).writerows(
        [["key", "text", "n"], *rows]
    )
    options = {"split_size": chance.randrange(20, 900), "sort_memory": chance.choice([500, 1 << 20])}
    result = dedup(write(tmp_path / "in.csv", text.getvalue()), tmp_path / "out", "key", options, keep_first=True)
    assert sorted(list(row.values()) for row in result.rows()) == sorted(
        {row[0]: row for row in reversed(rows)}.values()
    )


@pytest.mark.parametrize("letters", ["ab", "aé😀\v\x1f", "ab\0"])
def test_words_of_any_length_are_counted(tmp_path, letters):
    chance = random.Random(0)
    words = ["".join(chance.choices(letters, k=chance.randrange(12))) for _ in range(3000)]
    text = "start " * 200 + "".join(word + chance.choice([" ", "  ", "\t", "\f", "\n", "\r\n\n"]) for word in words)
    result = run(WordCount(), write(tmp_path / "in", text), tmp_path / "out", **HERE)
    assert dict(result) == Counter(filter(None, words)) + Counter(start=200)


def test_so_are_millions_of_distinct_words_in_one_line():
    counted = WordCount().map_batch(pa.table({"value": [" ".join(map(str, range(10**7, 10**7 + 2_200_000)))]}))
    assert len(counted) == 2_200_000 and counted["word"][-1].as_py().isdigit()


def test_both_jobs_equal_hadoop(shared, tmp_path):
    need(shutil.which("java") and importlib.util.find_spec("pyspark"), "real Hadoop needs a JDK and pyspark")
    pieces = ["a", "Z", "é", "😀", "～", "10", '"', " ", "\t", "\v", "\f", "\xa0", ",", ";"]
    chance = random.Random(0)
    lines = (
        f"x{''.join(chance.choices(pieces, k=4))}\t{''.join(chance.choices(pieces, k=3))}"
        + chance.choice(["\n", "\r\n"])
        for _ in range(3000)
    )
    source = write(tmp_path / "in.txt", "".join(lines))
    for name, job, extra in ("wordcount", WordCount(), []), ("dedup", dedup_job(source, 2), ["1"]):
        command = ["bash", shared / "hadoop/hadoopjob", name, source, tmp_path / name, *extra]
        subprocess.run(command, env=os.environ | {"PYSPARK_PYTHON": sys.executable}, check=True, capture_output=True)
        run(job, source, tmp_path / f"{name}.txt", **HERE, split_size=5000)
        assert (tmp_path / f"{name}.txt").read_bytes() == (tmp_path / name / "part-r-00000").read_bytes()


@pytest.mark.parametrize(
    ("top", "is_clear"),
    [
        ("id,name,,,", True),
        (",,id,,name", True),
        ("Staff,,,,\nid,name,,,", True),
        ("Exported,2024-01-31,,,\nid,name,c,d,e", True),
        ("Exported,2024-01-31\nid,name,c,d,e", True),
        ("id,,,,", False),
    ],
)
def test_a_header_with_empty_cells_is_told_from_a_title(tmp_path, top, is_clear):
    source = write(tmp_path / "in.csv", f"{top}\n1,a,x,y,z\n2,b,x,y,z\n3,c,x,y,z\n")
    if not is_clear:
        with pytest.raises(FacereduceError, match="either of two rows"):
            dedup_job(source, 1, header=True)
        return
    result = run(dedup_job(source, 1, header=True, keep_first=True), source, tmp_path / "out.csv", **HERE)
    rows = (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert rows == ["1,a,x,y,z", "2,b,x,y,z", "3,c,x,y,z"] and result.counters["errors"] == 0
