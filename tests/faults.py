"""Seeded faults on a real cluster of three nodes. For a hundred random runs: python tests/faults.py 100 [FIRST_SEED]"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import sabotage
from rig import Rig, memory_threshold

from facereduce import Result, run
from facereduce.cluster.tasks.bad_records import Cause

SPARE_BYTES = 3 << 30  # before Ray starts, which takes about half of it
EVERYWHERE = ["kill worker", "kill node", "kill driver", "freeze", "exhaust memory"]
FAULTS = [(action, phase) for action in EVERYWHERE for phase in ("map", "reduce", "merge")]
FAULTS += [
    ("straggle", "map"),
    ("straggle", "reduce"),
    ("poison", "none"),
    ("hang", "none"),
    ("fill disk", "map"),
    ("fill disk", "merge"),
]
FAULTS += [(action, phase) for action in ("cut file", "delete file") for phase in ("reduce", "merge", "after")]


def check(rig, folder, seed, action, phase, keyed, changes_input=False, side_by_side=False):
    """The output, the counters and the listed errors must be those of a calm run on the input as it is at the end."""
    chance = random.Random(seed)
    words = [f"w{chance.randrange(40)}" for _ in range(600)]
    (folder / "input").mkdir()

    def write_input(name, numbers):
        (folder / "input" / name).write_text("".join(f"{number} {words[number % 600]}\n" for number in numbers))

    write_input("b.txt", range(600))
    write_input("c.txt", range(600, 700))
    write_input("d.txt", range(700, 710))
    record, poison = chance.sample(range(len(words)), 2)
    fault = {
        "folder": str(folder),
        "input": str(folder / "input"),
        "seed": seed,
        "keyed": keyed or phase == "reduce",
    }
    fault |= {"record": str(record), "word": words[record], "poison": str(poison)}
    fault["reason"] = (Cause.HANG if action == "hang" else Cause.CRASH).value
    job = (sabotage.Gather if fault["keyed"] else sabotage.Relabel)(fault | {"action": "none", "phase": "none"})

    def drive(workers=None):
        settings = fault | {
            "action": action,
            "phase": phase,
            "workers": workers,
            "sorts_side_by_side": side_by_side,
            "split_size": chance.randrange(400, 1200),
        }
        command = [sys.executable, sabotage.__file__, json.dumps(settings)]
        return subprocess.run(command, env=os.environ | rig.env, capture_output=True, text=True, timeout=60)

    done, struck = drive(), folder / "struck"
    try:
        if action == "kill driver":
            assert done.returncode == -9, done.stderr
        elif action == "fill disk":
            assert done.returncode == 1 and "the disk is full" in done.stderr, done.stderr
        elif phase == "after":
            assert done.returncode == 0, done.stderr
            sabotage.spoil(folder / "_result.txt.work", action, seed)
        if changes_input:
            write_input("a.txt", range(710, 750))
            write_input("c.txt", range(600, 650))
            (folder / "input/d.txt").unlink()
        if action in ("kill driver", "fill disk") or phase == "after" or changes_input:
            done = drive(workers=chance.choice([1, 2]))
        assert done.returncode == 0, done.stderr
        assert struck.exists() or phase in ("none", "after"), "the fault never happened"
    finally:
        if action == "freeze" and struck.exists():
            sabotage.thaw(struck)
        assert rig.replace_dead_nodes() == (action == "kill node")

    calm, result = run(job, fault["input"], folder / "calm.txt", local=True, quiet=True), Result(folder / "result.txt")
    assert (folder / "result.txt").read_bytes() == (folder / "calm.txt").read_bytes()
    assert result.counters == calm.counters and result.counters["records_done"] == (689 if changes_input else 709)
    assert [error | {"traceback": None} for error in result.errors()] == list(calm.errors())
    assert {path.name for path in (folder / "_result.txt.work").glob("part-*")} == {
        part.name for part in result.parts()
    }


if __name__ == "__main__":
    runs, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    with Rig(variables=memory_threshold(SPARE_BYTES)) as cluster:
        for seed in range(first, first + runs):
            choice = random.Random(seed)
            (action, phase), keyed, changes = choice.choice(FAULTS), choice.random() < 0.5, choice.random() < 0.4
            kind = "keyed" if keyed or phase == "reduce" else "map-only"
            print(f"seed {seed}: {action}, {phase}, {kind}{', changed input' * changes}", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                check(cluster, Path(scratch), seed, action, phase, keyed, changes, side_by_side=seed % 2 == 1)
    print(f"{runs} runs, no record lost or doubled")
