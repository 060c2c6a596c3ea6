"""Jobs that break their own cluster once, at a chosen moment, and the driver that runs them."""

import ctypes
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

import psutil

from facereduce import BadRecord, FacereduceError, Job, run
from facereduce.cluster.shuffle import runs

GREEDY_BYTES = 5 << 29


class Relabel(Job):
    """Map-only."""

    def __init__(self, fault):
        self.fault = fault

    def fingerprint_fields(self):
        return {}

    def map(self, key, line):
        number, word = line.split()
        if number == self.fault["poison"]:
            if self.fault["action"] == "poison":
                ctypes.string_at(0)
            if self.fault["action"] == "hang":
                time.sleep(1000)
            raise BadRecord(self.fault["reason"])
        self.strike("map", number == self.fault["record"])
        self.increment("letters", len(word))
        yield word, int(number)

    def export_batch(self, rows, suffix):
        self.strike("merge", True)
        return rows

    def strike(self, phase, now):
        folder, action = Path(self.fault["folder"]), self.fault["action"]
        struck = folder / "struck"
        if action == "freeze" and phase == "merge" and self.fault["phase"] != "merge" and struck.exists():
            thaw(struck)  # its replacement has finished by now
        if phase != self.fault["phase"] or not now or struck.exists():
            return
        try:
            with struck.open("x") as file:
                file.write(str(os.getpid()))
        except FileExistsError:  # another fragment of the merged file came first
            return
        if action == "kill node":
            next(parent for parent in psutil.Process().parents() if parent.name() == "raylet").kill()
        if action == "kill driver":
            os.kill(self.fault["driver"], signal.SIGKILL)
        if action.startswith("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        elif action == "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        elif action == "straggle":
            time.sleep(1000)
        elif action == "exhaust memory":
            held = b"x" * GREEDY_BYTES  # noqa: F841
            time.sleep(30)
            raise FacereduceError("Ray's memory monitor did not step in")
        elif action == "fill disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        elif action in ("cut file", "delete file"):
            spoil(folder / "_result.txt.work", action, self.fault["seed"])


class Gather(Relabel):
    """Keyed. Its output shows every value, in order."""

    def reduce(self, word, numbers):
        self.strike("reduce", word == self.fault["word"])
        yield word, list(numbers)


def thaw(struck):
    if psutil.pid_exists(pid := int(struck.read_text())):
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.3)


def spoil(folder, action, seed):
    files = sorted([*folder.rglob("part-*"), *folder.glob("_facereduce/shuffle-*")])
    victim = files[seed % len(files)]
    victim.unlink() if action == "delete file" else os.truncate(victim, victim.stat().st_size // 2)


if __name__ == "__main__":
    fault = json.loads(sys.argv[1]) | {"driver": os.getpid()}
    job = (Gather if fault["keyed"] else Relabel)(fault)
    options = {"workers": fault["workers"], "split_size": fault["split_size"], "stall_seconds": 4}
    options["record_seconds"] = 3 if fault["action"] == "hang" else None
    if fault["sorts_side_by_side"]:  # one reducer with more runs than it can merge, and a merged file in fragments
        job.num_partitions = 4 if fault["action"] == "straggle" else 1  # a straggler is known by the others' times
        options["sort_memory"], runs.FAN_IN = 8000, 4
    try:
        run(job, fault["input"], Path(fault["folder"], "result.txt"), **options)
    except FacereduceError as error:
        sys.exit(f"facereduce: {error}")
