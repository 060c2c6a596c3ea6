"""Seeded faults on a real cluster of three nodes. For a hundred random runs: python tests/faults.py 100 [FIRST_SEED]"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import sabotage
from rig import Rig

from facereduce import Result, run

EVERYWHERE = ["kill worker", "kill node", "kill driver", "freeze"]
FAULTS = [(action, phase) for action in EVERYWHERE for phase in ("map", "reduce", "merge")]
FAULTS += [
    ("straggle", "map"),
    ("straggle", "reduce"),
    ("poison", "none"),
    ("fill disk", "map"),
    ("fill disk", "merge"),
]
FAULTS += [(action, phase) for action in ("cut file", "delete file") for phase in ("reduce", "merge", "after")]


def check(rig, folder, seed, action, phase, keyed):
    """The output, the counters and the listed errors must be those of a calm run."""
    chance = random.Random(seed)
    words = [f"w{chance.randrange(40)}" for _ in range(600)]
    (folder / "input.txt").write_text("".join(f"{number} {word}\n" for number, word in enumerate(words)))
    record, poison = chance.sample(range(len(words)), 2)
    fault = {
        "folder": str(folder),
        "input": str(folder / "input.txt"),
        "seed": seed,
        "keyed": keyed or phase == "reduce",
    }
    fault |= {"record": str(record), "word": words[record], "poison": str(poison)}
    job = (sabotage.Gather if fault["keyed"] else sabotage.Relabel)(fault | {"action": "none", "phase": "none"})
    calm = run(job, fault["input"], folder / "calm.txt", local=True, quiet=True)

    def drive(workers=None):
        settings = fault | {
            "action": action,
            "phase": phase,
            "workers": workers,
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
        if action in ("kill driver", "fill disk") or phase == "after":
            done = drive(workers=chance.choice([1, 2]))
        assert done.returncode == 0, done.stderr
        assert struck.exists() or phase in ("none", "after"), "the fault never happened"
    finally:
        if action == "freeze" and struck.exists():
            sabotage.thaw(struck)
        assert rig.replace_dead_nodes() == (action == "kill node")

    result = Result(folder / "result.txt")
    assert (folder / "result.txt").read_bytes() == (folder / "calm.txt").read_bytes()
    assert result.counters == calm.counters and result.counters["records_done"] == len(words) - 1
    assert list(result.errors()) == list(calm.errors())
    assert {path.name for path in (folder / "_result.txt.work").glob("part-*")} == {
        part.name for part in result.parts()
    }


if __name__ == "__main__":
    runs, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    with Rig() as cluster:
        for seed in range(first, first + runs):
            choice = random.Random(seed)
            (action, phase), keyed = choice.choice(FAULTS), choice.random() < 0.5
            print(
                f"seed {seed}: {action}, {phase}, {'keyed' if keyed or phase == 'reduce' else 'map-only'}", flush=True
            )
            with tempfile.TemporaryDirectory() as scratch:
                check(cluster, Path(scratch), seed, action, phase, keyed)
    print(f"{runs} runs, no record lost or doubled")
