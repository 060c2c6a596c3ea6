import json
import math
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import HERE, cat, json_lines, write

from facereduce import FacereduceError, Job, run
from facereduce.jobs.index.build import build_index
from facereduce.jobs.index.search import Index

DOCUMENTS = [
    {"id": "1", "title": "Popular", "content": "Football is Popular in US"},
    {"id": "2", "title": "Common Sport", "content": "Soccer is commonly played in Europe"},
    {"id": "3", "title": "National Sport", "content": "Cricket is played all over India"},
]
TSV = "id\ttitle\tcontent\n" + "".join("\t".join(row.values()) + "\n" for row in DOCUMENTS)


def indexed(folder, source, **options):
    return Index(build_index(source, folder / "index", **options, **HERE).location)


def of_texts(folder, texts, **options):
    lines = "".join(json.dumps({"id": number, "text": text}) + "\n" for number, text in enumerate(texts))
    return indexed(folder, write(folder / "in.jsonl", lines), **options)


def ids(index, query):
    return "".join(sorted(id for id, _ in index.search(query)))


@pytest.fixture(scope="module")
def sports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sports")
    return indexed(folder, write(folder / "in.tsv", TSV))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("title:sport", "23"),
        ("content:is", "123"),
        ("Content:FOOTBALL", "1"),
        ("title:football", ""),
        ("cricket soccer", "23"),
        ("sport AND europe", "2"),
        ("sport NOT europe", "3"),
        ("sport AND NOT (europe OR india)", ""),
        ("NOT sport", "1"),
        ("NOT sport OR india", "13"),
        ("india OR NOT sport", "13"),
        ("football OR sport AND india", "13"),
        ('"played in"', "2"),
        ("“is played”", "3"),
        ('"in played"', ""),
        ('content:"national sport"', ""),
        ("title:(popular national)", "13"),
        ("Question: where's cricket (the game?", "3"),
        ('AND ) "europe OR', "2"),
        ("?!", ""),
        ("", ""),
    ],
)
def test_queries(sports, query, expected):
    assert ids(sports, query) == expected


def test_no_query_crashes(sports):
    chance = random.Random(0)
    for _ in range(400):
        words = chance.choices(
            ["AND", "OR", "NOT", "(", ")", '"', "title:", "title:(", "is", "1:", "-", "\0", " ", " ", " "], k=7
        )
        try:
            assert set(ids(sports, "".join(words))) <= set("123")
        except FacereduceError as error:
            assert "has no field" in str(error)


@pytest.mark.parametrize("query", ["title:sport NOT yeer:2023", 'yeer:"2023"', "yeer:(2023 2024)"])
def test_a_field_that_the_index_lacks_is_an_error(sports, query):
    with pytest.raises(FacereduceError, match="no field 'yeer'. It has: content, title"):
        sports.search(query)


@pytest.mark.parametrize("query", ["cricket at 10:30", "cricket https://example.org/x", 'cricket "yeer:2023"'])
def test_other_colons_are_text(sports, query):
    assert ids(sports, query) == ids(sports, "cricket") != ""


@pytest.mark.parametrize("name", ["in.csv", "in.txt", "in.jsonl", "in.parquet"])
def test_every_table_format_gives_the_same_index(tmp_path, sports, name):
    texts = {
        "in.csv": "Sports\n" + TSV.replace("\t", ";").replace("id;title", "ID;Title"),
        "in.txt": TSV,
        "in.jsonl": "\n".join(map(json.dumps, DOCUMENTS)),
    }
    write(tmp_path / name, texts[name]) if name in texts else pq.write_table(
        pa.Table.from_pylist(DOCUMENTS), tmp_path / name
    )
    assert list(indexed(tmp_path, tmp_path / name).entries()) == list(sports.entries())
    assert {
        "field": "content",
        "term": "played",
        "documents": ["2", "3"],
        "frequencies": [1, 1],
        "positions": [[3], [2]],
    } in cat(tmp_path / "index")


def test_text_files_and_sequence_files(tmp_path):
    write(tmp_path / "books/a/one.txt", "\ufeffid, please\r\nand more")
    write(tmp_path / "books/empty.txt", "")
    assert ids(indexed(tmp_path / "first", tmp_path / "books"), '"please and"') == "a/one.txt"
    run(Job(), write(tmp_path / "lines", "red\ngreen"), tmp_path / "lines.seq", **HERE)
    assert ids(indexed(tmp_path / "second", tmp_path / "lines.seq"), "content:green") == "4"


def test_any_script(tmp_path):
    index = of_texts(
        tmp_path,
        [
            "STRASSE Cafe\u0301 ＡＢＣ",
            "हिन्दी भाषा",
            "我爱北京天安门",
            "京都と北海道",
            "ภาษาไทยง่าย",
            "İstanbul co\xadoperate",
        ],
    )
    queries = {
        "straße": "0",
        "café": "0",
        "abc": "0",
        "हिन्दी": "1",
        "ह": "",
        "北京": "2",
        "京": "23",
        '"北京天安"': "2",
        "ไทย": "4",
        "istanbul AND cooperate": "5",
    }
    assert {query: ids(index, query) for query in queries} == queries


def test_stemming_is_an_option(tmp_path):
    assert ids(of_texts(tmp_path / "a", ["playing"]), "played") == ""
    assert ids(of_texts(tmp_path / "b", ["playing"], stem="english"), "played") == "0"


def test_a_repeated_id_is_named(tmp_path):
    with pytest.raises(FacereduceError, match="the id '2' is given to more than one"):
        indexed(tmp_path, write(tmp_path / "in.tsv", TSV + "2\tagain\t\n"), split_size=40)


@pytest.mark.parametrize("split_size", [300, 100_000])
def test_scores_are_bm25(tmp_path, split_size):
    chance = random.Random(1)
    texts = [chance.choices("abcdefghijklmnop", k=chance.randrange(1, 12)) for _ in range(120)]
    index, mean = (
        of_texts(tmp_path, [", ".join(words) for words in texts], split_size=split_size),
        sum(map(len, texts)) / 120,
    )

    def score(words, term):
        holders, count = sum(term in other for other in texts), words.count(term)
        return (
            math.log(1 + (120.5 - holders) / (holders + 0.5))
            * count
            * 2.2
            / (count + 1.2 * (0.25 + 0.75 * len(words) / mean))
        )

    scores = [(str(number), round(score(words, "a") + score(words, "p"), 4)) for number, words in enumerate(texts)]
    assert index.search("a p", top=15) == sorted(scores, key=lambda hit: (-hit[1], hit[0]))[:15]


@pytest.mark.parametrize(("name", "least_ndcg", "least_found"), [("cranfield", 0.372, 0), ("xquad", 0, 0.9)])
def test_ranking_quality(shared, tmp_path, name, least_ndcg, least_found):
    index, gains = indexed(tmp_path, shared / f"data/text/{name}.jsonl"), []
    for query in json_lines((shared / f"data/text/{name}-queries.jsonl").read_text()):
        gain = sum(
            1 / math.log2(rank + 2)
            for rank, (id, _) in enumerate(index.search(query["text"]))
            if id in query["relevant"]
        )
        gains.append(gain / sum(1 / math.log2(rank + 2) for rank in range(min(10, len(query["relevant"])))))
    assert sum(gains) / len(gains) >= least_ndcg and sum(map(bool, gains)) / len(gains) >= least_found
