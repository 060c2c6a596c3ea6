"""Records that hang, crash or exhaust real workers."""

import ctypes
import os
import re
import signal
import time

import psutil
import pytest
from rig import memory_threshold
from support import facereduce, write

from facereduce import Job, Result, run

QUICK = {"quiet": True, "stall_seconds": 0.5, "record_seconds": 2, "split_size": 1000}


class Troubled(Job):
    def __init__(self, trouble):
        self.trouble = trouble

    def fingerprint_fields(self):
        return {}

    def map(self, key, line):
        if line == "b" and self.trouble:
            self.trouble()
        yield line, 1


class InBatches(Troubled):
    def map_batch(self, batch):
        return Job.map_batch(self, batch)


@pytest.mark.parametrize(
    ("kind", "trouble", "reason", "lasts"),
    [
        (Troubled, lambda: time.sleep(1e6), "does not end", False),
        (InBatches, lambda: re.match("(a+)+$", "a" * 60 + "!"), "does not end", False),  # which holds the GIL
        (Troubled, lambda: os.kill(os.getpid(), signal.SIGKILL), "crashes", False),  # as the kernel does for memory
        (Troubled, lambda: ctypes.string_at(0), "crashes", True),
    ],
    ids=["sleeps", "spins", "is killed", "segfaults"],
)
def test_the_record_is_listed_and_only_its_own_fault_lasts(tmp_path, kind, trouble, reason, lasts):
    source = write(tmp_path / "in", "a\nb\nc\n")
    result = run(kind(trouble), source, tmp_path / "out", **QUICK)
    (error,) = result.errors()
    assert (error["key"], error["source"], list(dict(result))) == ("2", str(source), ["a", "c"])
    assert reason in error["reason"] and ("test_bad_records.py" in (error["traceback"] or "")) == lasts
    assert ("b" in dict(run(kind(None), source, tmp_path / "out", **QUICK))) != lasts


def test_a_slow_setup_or_a_slow_record_is_no_hang(tmp_path):
    class Slow(Troubled):
        def setup(self):
            write(tmp_path / f"setups/{os.getpid()}", "")
            ctypes.PyDLL(None).sleep(6)  # which holds the GIL

    result = run(Slow(lambda: time.sleep(1.5)), write(tmp_path / "in", "a\nb\n"), tmp_path / "out", **QUICK)
    assert list(dict(result)) == ["a", "b"] and len(os.listdir(tmp_path / "setups")) == 1


GREEDY = """
import time
from facereduce import Job
class Greedy(Job):
    def map(self, key, megabytes):
        held = b"x" * (int(megabytes) << 20)
        time.sleep(2)
        yield key, len(held) >> 20
"""


def test_two_records_that_each_fit_alone_are_both_done(tmp_path):
    if psutil.cpu_count() < 2 or psutil.virtual_memory().available < 8 << 30 or not psutil.LINUX:
        pytest.skip("it takes Linux, two cores and 8 GB of free memory")
    write(tmp_path / "job.py", GREEDY)
    write(tmp_path / "in/a", "2000")
    write(tmp_path / "in/b", "2000")
    arguments = "run", "job.py:Greedy", "in", "-o", "out", "--split-size", "10"
    done = facereduce(*arguments, cwd=tmp_path, env=memory_threshold(spare_bytes=3500 << 20))
    assert "ran out of memory, so only 1 of the tasks will run at once" in done.stderr
    assert list(Result(tmp_path / "out")) == [(0, 2000)] * 2
