"""The command line and the examples, on the private Ray that a laptop gets."""

import ipaddress
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress

import psutil
import pytest
from support import ROOT, SAMPLES, WordCount, cat, facereduce, json_lines, need, write

from facereduce import FacereduceError, Job, Result, run


class Where(Job):
    def setup(self):
        self.setups = getattr(self, "setups", 0) + 1

    def map(self, key, line):
        time.sleep(0.05)
        yield os.getpid(), self.setups


def test_a_small_input_uses_every_core_and_sets_up_once(portraits, tmp_path):
    for number in range(60):
        write(portraits / f"{number}.jpg", "")
    pairs = set(run(Where(), portraits, tmp_path / "out", quiet=True))
    assert len(pairs) >= min(2, os.cpu_count()) and {setups for _, setups in pairs} == {1}


class LooksForAReducer(WordCount):
    def map(self, key, line):
        raylet = next(parent for parent in psutil.Process().parents() if parent.name() == "raylet")
        for _ in range(300):
            with suppress(psutil.Error):
                if any("".join(child.cmdline()).startswith("ray::Worker") for child in raylet.children()):
                    return [("found", 1)]
            time.sleep(0.1)
        return []


def test_a_reducer_starts_on_a_core_that_the_last_map_leaves_idle(tmp_path):
    need(os.cpu_count() > 1, "it takes two cores")
    assert dict(run(LooksForAReducer(), write(tmp_path / "in", "a"), tmp_path / "out", quiet=True)) == {"found": 1}


def test_ray_listens_and_connects_on_loopback_only(tmp_path):
    assert dict(run(WordCount(), write(tmp_path / "in", "a a"), tmp_path / "out", quiet=True)) == {"a": 2}
    import ray

    session, commands = ray._private.worker._global_node.get_session_dir_path(), {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # idle workers exit at any moment
            if session in " ".join(process.cmdline()) or process.ppid() in commands:
                commands[process.pid] = process.cmdline()
    assert any(command[0].endswith("raylet") for command in commands.values() if command)
    assert not any(
        "Dashboard" in command[0] or "dashboard.py" in " ".join(command[:3]) for command in commands.values() if command
    )
    sockets = [socket for socket in psutil.net_connections("inet") if socket.pid in commands]
    addresses = [ipaddress.ip_address(end.ip) for socket in sockets for end in (socket.laddr, socket.raddr) if end]
    assert len(addresses) > 5 and all(
        (getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses
    )


class BrokenReduce(WordCount):
    def reduce(self, word, counts):
        yield word, len(counts)


def test_a_failing_reduce_shows_the_users_line_and_the_key(tmp_path):
    with pytest.raises(FacereduceError, match=r"(?s)reduce of key 'a' failed.*len\(counts\).*TypeError"):
        run(BrokenReduce(), write(tmp_path / "in", "a"), tmp_path / "out", quiet=True)


def test_help_and_text_jobs_import_no_more_than_they_need(tmp_path):
    def imported(*arguments):
        report = facereduce(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        return {line.rpartition("|")[2].strip() for line in report.splitlines()}

    assert not imported("--help") & {"pyarrow", "numpy", "ray", "torch"}
    source = write(tmp_path / "in.csv", "id,text\n1,hello\n")
    for job in "dedup", "wordcount", "index":
        assert not imported(job, source, "-o", tmp_path / job, "--local") & {"ray", "torch"}
    assert imported("search", tmp_path / "index", "hello") & {"ray", "torch", "pyarrow"} == {"pyarrow"}


def test_the_chain_example_on_one_core(tmp_path):
    write(tmp_path / "books/a.txt", "to be or not to\n")
    one_core = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    printed = subprocess.check_output(
        [sys.executable, ROOT / "examples/top_words.py", "books", "out"],
        cwd=tmp_path,
        env=one_core,
        text=True,
        timeout=120,
    )
    assert printed == "2 to 2\n3 not 1\n"


def test_the_other_examples(portraits, tmp_path):
    facereduce(
        "run",
        ROOT / "examples/wordcount.py:WordCount",
        write(tmp_path / "in", "b a b"),
        "-o",
        tmp_path / "out.txt",
        "--local",
    )
    assert (tmp_path / "out.txt").read_text() == "a\t1\nb\t2\n"
    write(portraits / "broken.jpg", "")
    done = facereduce(
        "run",
        ROOT / "examples/thumbnails.py:Thumbnails",
        portraits,
        "-o",
        tmp_path / "out.seq",
        "--set",
        "side=16",
        "--local",
    )
    assert [len(row["value"]) < 1000 for row in cat(tmp_path / "out.seq")] == [
        True,
        True,
    ] and "not a readable photo" in done.stderr


def test_ctrl_c_and_the_same_command_again(tmp_path):
    write(
        tmp_path / "helper.py",
        "import time\ndef slowly(line):\n    time.sleep(0.02)\n    return line + open('suffix').read()\n",
    )
    write(
        tmp_path / "job.py",
        "import helper\nfrom facereduce import Job\n"
        "class Slow(Job):\n    def map(self, k, v): yield k, helper.slowly(v)\n",
    )
    write(tmp_path / "suffix", "!")
    write(tmp_path / "in", "line\n" * 300)
    arguments = ["run", "job.py:Slow", "in", "-o", "out", "--split-size", "50"]
    with subprocess.Popen(
        ["facereduce", *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job inherits "ignore"
    ) as process:
        while not list(tmp_path.glob("out/_facereduce/commits/*.json")) and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert "The same command resumes" in process.communicate(timeout=60)[1] and process.returncode == 130
    assert "from an earlier run" in facereduce(*arguments, cwd=tmp_path).stderr
    assert list(Result(tmp_path / "out")) == [(offset, "line!") for offset in range(0, 1500, 5)]


def test_when_ray_itself_dies_the_run_says_that_it_resumes(tmp_path):
    job = "import time\nfrom facereduce import Job\nclass Slow(Job):\n    def map(self, k, v): time.sleep(0.5)\n"
    write(tmp_path / "job.py", job)
    write(tmp_path / "in", "line\n" * 300)
    command = ["facereduce", "run", "job.py:Slow", "in", "-o", "out", "--split-size", "5"]
    variables = os.environ | {"RAY_gcs_rpc_server_reconnect_timeout_s": "2"}
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stderr=subprocess.PIPE, text=True) as process:
        while not list(tmp_path.glob("out/_facereduce/commits/*.json")) and process.poll() is None:
            time.sleep(0.05)
        next(child for child in psutil.Process(process.pid).children() if child.name() == "gcs_server").kill()
        assert "the same command resumes" in process.communicate(timeout=90)[1] and process.returncode


def test_in_process_a_job_is_not_given_a_gpu_that_is_not_there(tmp_path):
    job = "from facereduce import Job\nclass J(Job):\n  num_gpus = 1\n  def map(self, k, v): yield v, self.gpu_index"
    write(tmp_path / "job.py", job)
    arguments = "run", "job.py:J", write(tmp_path / "in", "a"), "-o", "out", "--local"
    assert "has none" in facereduce(*arguments, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}).stderr
    assert list(Result(tmp_path / "out")) == [("a", None)]


def test_the_wheel_runs_from_a_folder_with_its_own_models(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"facereduce"}
        archive.extractall(tmp_path / "site")
    write(tmp_path / "site/facereduce/models/__init__.py", "import sys; print('from the wheel', file=sys.stderr)")
    for trap in "models/__init__.py", "jobs.py", "colorsys.py":
        write(tmp_path / "project" / trap, "raise SystemExit('imported the wrong module')")
    shutil.copytree(SAMPLES, tmp_path / "project/photos")
    commands = "facereduce faces photos -o out && facereduce report out -o report.html && facereduce cat out"
    done = subprocess.run(
        commands,
        shell=True,
        cwd=tmp_path / "project",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert [len(row["faces"]) for row in json_lines(done.stdout)] == [1, 1], done.stderr
    assert "from the wheel" in done.stderr


def test_errors_are_one_line_and_a_status(tmp_path):
    assert (
        facereduce("faces", "absent", "-o", "out", status=1, cwd=tmp_path).stderr
        == f"facereduce: {tmp_path}/absent does not exist.\n"
    )
