"""`stream` against `mapper | LC_ALL=C sort | reducer`, and against the conventions in Hadoop's PipeMapRed."""

import gzip
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import HERE, ROOT, cat, facereduce, write

from facereduce import FacereduceError, Result, stream
from facereduce.cluster.formats.text import raw_lines
from facereduce.cluster.formats.values import table_of
from facereduce.cluster.formats.writers import SequenceFile
from facereduce.cluster.launch import side_files

SCRIPTS = ROOT / "examples/streaming"
JOBS = {
    "words": (["orders.tsv"], f"awk -f {SCRIPTS}/words.awk", f"awk -f {SCRIPTS}/sum.awk", {}),
    "join": (["customers.tsv", "orders.tsv"], f"{SCRIPTS}/tag.py", f"{SCRIPTS}/join.py", {"key_fields": 2}),
    "first": (["orders.tsv"], "cat", f"awk -f {SCRIPTS}/first.awk", {"key_fields": 2}),
}


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance = random.Random(13)
    ids = ["é", "Z", "a", "a b", "1", "1.0", *(f"c{number}" for number in range(200))]
    write("customers.tsv", "".join(f"{id}\tname of {id}\n" for id in ids[:-20]))
    orders = (
        f"{chance.choice(ids[: chance.choice([1, 300])])}\t{chance.randrange(400):03}\tthing" for _ in range(5000)
    )
    write("orders.tsv", "\n".join(orders) + "\n")
    write("one.txt", "x\n")


def piped(files, mapper, reducer):
    script = f"for f; do mapreduce_map_input_file=$f {mapper} <$f; done | LC_ALL=C sort | {reducer}"
    return subprocess.run(["bash", "-c", script, "-", *files], capture_output=True, check=True).stdout


def streamed(*arguments, inputs="one.txt", **options):
    stream(inputs, "out.txt", *arguments, **HERE | {"overwrite": True} | options)
    return Path("out.txt").read_bytes()


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("how", [{}, {"reducers": 3, "partition_fields": 1, "split_size": 20_000, "sort_memory": 9000}])
def test_it_gives_the_bytes_of_the_pipeline(name, how):
    files, mapper, reducer, fields = JOBS[name]
    expected = piped(files, mapper, reducer)
    assert len(expected.splitlines()) > 200 and streamed(mapper, reducer, inputs=files, **fields, **how) == expected


def test_it_still_does_after_workers_are_killed_and_their_commands_end_with_them(tmp_path):
    # The first mapper and the first reducer each print a line, kill the worker above their wrapper, and stay.
    write("once.sh", 'mkdir "$1" 2>/dev/null || exit 0; echo $$ >"$1/pid"; echo junk; kill -9 "$2"; exec sleep 300\n')
    for name, (files, mapper, reducer, fields) in JOBS.items():
        kill = f"sh once.sh {tmp_path}/{name}-$mapreduce_task_ismap $(ps -o ppid= -p $PPID); "
        commands = ["--mapper", kill + mapper, "--reducer", kill + reducer, "--key-fields", fields.get("key_fields", 1)]
        done = facereduce("stream", *files, "-o", f"{name}.txt", *commands, "--split-size", "30k")
        assert Path(f"{name}.txt").read_bytes() == piped(files, mapper, reducer)
        assert done.stderr.count("its worker died") == 2
    pids = [int(file.read_text()) for file in tmp_path.glob("*/pid")]
    assert len(pids) == 6 and all(map(has_ended, pids))


def has_ended(pid):
    for _ in range(50):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.1)
    return False


def test_the_commands_of_the_manual():
    shutil.copytree(SCRIPTS, ".", dirs_exist_ok=True)
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/hadoop.md").read_text(), re.DOTALL))
    in_process = f'facereduce() {{ {sys.executable} -m facereduce "$@" $([ $1 = stream ] && echo --local); }}\n'
    printed = subprocess.run(["bash", "-ec", in_process + script], capture_output=True, text=True, check=True).stdout
    assert "Stream: finished" in printed and re.search(r'"join.unmatched": [1-9]', printed)
    for name, output in ("words", "words.txt"), ("join", "joined.txt"), ("first", "first.txt"):
        assert Path(output).read_bytes() == piped(*JOBS[name][:3])


def test_a_combiner_gets_sorted_lines_and_changes_nothing():
    files, mapper, reducer, _ = JOBS["words"]
    combiner = f"cat >got; LC_ALL=C sort -c got && {reducer} <got && echo reporter:counter:runs,combiner,1 >&2"
    assert streamed(mapper, reducer, combiner, inputs=files, split_size=30_000) == piped(files, mapper, reducer)
    assert Result("out.txt").counters["runs.combiner"] > 1


@pytest.mark.parametrize(
    ("printed", "options", "received"),
    [
        (r"b\na\tx\ty\n\nb\t\r\nc\rd", {}, b"|\na|x|y\nb|\nb|\nc|\nd|\n"),
        (r"a\tb\tc\na\tb\na\n", {"key_fields": 2}, b"a|\na|b|\na|b|c\n"),
        (r"1.2.3.4\n1.2\n\351.a.b\n", {"key_fields": 2, "separator": "."}, b"1.2|\n1.2|3.4\n\xe9.a|b\n"),
        (r"a^b^c\n", {"separator": "^"}, b"a|b^c\n"),
    ],
)
def test_a_reducer_gets_key_tab_value(printed, options, received):
    assert streamed(f"printf '{printed}'", r"tr '\t' '|'", **options) == received


def test_partition_fields_keep_a_prefix_together_and_spread_the_rest():
    def reducers_of_hot_customer(**options):
        reducer = r"""awk -F'\t' '{print $1 "\t" ENVIRON["mapreduce_task_partition"]}' | uniq"""
        lines = streamed("cat", reducer, inputs="orders.tsv", reducers=3, key_fields=2, **options).decode().splitlines()
        assert {line[-1] for line in lines} == set("012")
        return sum(line.startswith("é") for line in lines)

    assert (reducers_of_hot_customer(partition_fields=1), reducers_of_hot_customer()) == (1, 3)


def test_the_order_of_the_output():
    write("one.txt", "b\tx\n\nc\na\t\n")
    assert streamed("cat") == b"\na\t\nb\tx\nc\n"
    assert streamed("cat", reducers=0) == b"b\tx\n\nc\na\t\n"
    assert streamed("cat", "cut -f1 | sort -r") == b"c\nb\na\n\n"
    assert [row["key"] for row in cat("out.txt")] == ["c", "b", "a", ""]


def test_a_reducer_that_gets_no_input_prints_nothing():
    assert streamed("cat", "wc -l | tr -d ' '", reducers=4) == b"1\n"


@pytest.mark.parametrize("reducers", [0, 1])
def test_the_separator_becomes_a_tab_without_a_reducer_too(reducers):
    assert streamed("echo a,1,2", separator=",", reducers=reducers) == b"a\t1,2\n"


@pytest.mark.parametrize(
    "mapper", ['awk "{print $2}"', 'awk "{print $0}" | sort', 'awk "{print $NF}"', r"sed s/\t/,/", "cut -d; -f1"]
)
def test_what_a_shell_would_change_stops_with_the_cause(mapper):
    with pytest.raises(FacereduceError, match="Hadoop has none"):
        streamed(mapper)


@pytest.mark.parametrize("mapper", ["awk '{print $1}'", r'awk "{print \$1}"', r"cut -d$'\t' -f1", "f() { $1; }; f cat"])
def test_what_was_written_for_a_shell_runs(mapper):
    assert streamed(mapper) == b"x\n"


@pytest.mark.parametrize("ending", ["", "; true", " && true"])
def test_a_crash_anywhere_in_a_pipeline_fails_it(ending):
    with pytest.raises(FacereduceError, match="exited with status"):
        streamed(f"(seq 500000; exit 3) | sort | head -1{ending}")


def test_a_task_has_its_number_its_ids_and_a_temporary_folder():
    mapper = "touch $TMPDIR/$mapreduce_task_id; echo $mapreduce_task_partition $(ls $TMPDIR) ${mapred_task_id%_*}"
    assert streamed(mapper, inputs=["one.txt", "customers.tsv"], split_size=9999).decode().splitlines() == [
        f"{n} task_0_0001_m_00000{n} attempt_0_0001_m_00000{n}" for n in range(2)
    ]


def test_bytes_that_are_not_utf8_pass_through_two_jobs():
    write("one.txt", lines := b"a\0b\tplain and long enough\ncaf\xe9\t\xff\n")
    stream("one.txt", "first", "cat", **HERE)
    assert streamed("cat", inputs="first") == lines
    stream("first", "out.csv", "cat", **HERE)
    assert Path("out.csv").read_text().endswith("caf\\xe9,\\xff\n")


def test_files_as_people_have_them_and_names_that_would_be_shell_text():
    names = ["$(touch hacked).txt", "it's; b.gz", 'c"`.seq']
    write(f"in/{names[0]}", b"\xef\xbb\xbfa\r\nb")
    write(f"in/{names[1]}", gzip.compress(b"c\n"))
    with open(f"in/{names[2]}", "wb") as file:
        SequenceFile()(file, (table := table_of([(7, b"\xff\x01")])).schema, [table])
    mapper = 'while read -r line; do echo "$line in ${map_input_file##*/} $SIDE"; done'
    assert streamed(mapper, inputs="in", env={"SIDE": "$x"}).decode().splitlines() == [
        f"7\tff 01 in {names[2]} $x",
        f"a in {names[0]} $x",
        f"b in {names[0]} $x",
        f"c in {names[1]} $x",
    ]


def test_a_file_is_cut_only_where_hadoop_would(monkeypatch):
    assert streamed("wc -l | tr -d ' '", inputs="orders.tsv") == b"5000\n"
    monkeypatch.setattr(raw_lines, "HADOOP_BLOCK_BYTES", int(os.path.getsize("orders.tsv") / 2.05))
    counts = list(map(int, streamed("wc -l", inputs="orders.tsv").split()))
    assert (len(counts), sum(counts)) == (2, 5000)


def test_counters_are_those_of_the_winning_attempt(tmp_path):
    report = r"printf 'reporter:counter:g,n,5\nreporter:counter:bad,1\nreporter:status:x\nreporter:counter:g,n,-2' >&2"
    assert streamed(f"cat; {report}; ! mkdir {tmp_path}/failed 2>/dev/null") == b"x\n"
    assert Result("out.txt").counters == {"records_in": 1, "records_done": 1, "errors": 0, "records_out": 1, "g.n": 3}


@pytest.mark.parametrize("role", ["mapper", "combiner", "reducer"])
def test_a_failure_shows_the_end_of_standard_error_and_keeps_no_output(role):
    commands = dict.fromkeys(["mapper", "combiner", "reducer"], "cat") | {role: "(cat; seq 20000 >&2; exit 3) | cat"}
    with pytest.raises(FacereduceError, match=rf"(?s)the {role} .* status 3.*19999\n20000$") as raised:
        stream("orders.tsv", "out", **commands, **HERE)
    assert len(str(raised.value)) < 3000 and os.listdir("out") == ["_facereduce"]


@pytest.mark.parametrize(
    ("command", "lines"),
    [("seq 600000; cat >/dev/null", 600_000), ("tee /dev/stderr", 30_000), ("sort | head -2", 2), ("true", 0)],
)
def test_no_pipe_blocks_another(command, lines):
    write("big.txt", (b"k\t" + b"x" * 100 + b"\n") * 30_000)
    for commands in (command, "cat"), ("cat", command):
        assert streamed(*commands, inputs="big.txt", record_seconds=20).count(b"\n") == lines


def test_no_child_outlives_its_task(tmp_path):
    assert streamed(f"sleep 300 & echo $! >{tmp_path}/pids; cat") == b"x\n"
    with pytest.raises(FacereduceError, match=r"did nothing for 0\.2 s"):
        streamed(f"sleep 300 & echo $! >>{tmp_path}/pids; wait", record_seconds=0.2)
    mapper = f"echo $$ >{tmp_path}/last; exec sleep 300"
    command = [sys.executable, "-m", "facereduce", "stream", "one.txt", "-o", "killed", "--local", "--mapper", mapper]
    with subprocess.Popen(command) as driver:
        while driver.poll() is None and not (os.path.exists("last") and Path("last").read_text()):
            time.sleep(0.05)
        driver.send_signal(signal.SIGKILL)
    pids = (Path("pids").read_text() + Path("last").read_text()).split()
    assert len(pids) == 6 and all(has_ended(int(pid)) for pid in pids)


def test_side_files_travel_and_others_do_not(tmp_path, monkeypatch):
    write("lib/map.sh", "#!/bin/sh\ncat table words/a ../up.txt\n")
    for name in "lib/v2.txt", "lib/words/a", "up.txt":
        write(name, f"{name}\n")
    monkeypatch.chdir("lib")
    files = ["v2.txt#table", "words"]
    assert streamed("map.sh ../up.txt", inputs="../one.txt", files=files) == b"lib/v2.txt\nlib/words/a\nup.txt\n"
    with pytest.raises(FacereduceError, match=r"(?s)table: No such file.*--file"):
        streamed("map.sh", inputs="../one.txt")
    with pytest.raises(FacereduceError, match=r"gone\.txt does not exist"):
        streamed("cat", inputs="../one.txt", files=["gone.txt"])
    monkeypatch.setattr(side_files, "MOST_BYTES", 20)
    with pytest.raises(FacereduceError, match=r"limit.*map\.sh"):
        streamed("map.sh", inputs="../one.txt")


@pytest.mark.parametrize("mapper", ["sh bin/edit", "./bin/edit", "{here}/bin/edit", "edit", "sh -c '. ./edit'"])
def test_an_edited_script_is_another_job(mapper, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")
    arguments = {"files": ["bin/edit"] * ("-c" in mapper), "overwrite": False}
    mapper = mapper.format(here=tmp_path) + f"; echo >> {tmp_path}/runs"
    Path(write("bin/edit", "echo 1\n")).chmod(0o755)
    assert streamed(mapper, **arguments) == streamed(mapper, **arguments) == b"1\n" and Path("runs").read_text() == "\n"
    Path("bin/edit").write_text("echo 2\n")
    with pytest.raises(FacereduceError, match=r"different data in \S*edit\. Use"):
        streamed(mapper, **arguments)
