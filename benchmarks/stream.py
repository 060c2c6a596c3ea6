"""`stream` against `mapper | LC_ALL=C sort | reducer`, as whole processes. The outputs must be the same bytes.

Usage: python benchmarks/stream.py ROWS WORDS [--hot-key | --scale]     (the files of `make-text rows|words 500`)

With --hot-key, peak memory is shown instead, for joins of a tenth of ROWS and of all, with half the rows under one key.
With --scale, it is shown for the secondary sort of ROWS and of ten times as many.
"""

import argparse
import filecmp
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from measure import CORES, FACEREDUCE, hardware, measured, phase_seconds, row, table, ten_times

from facereduce import Job

SCRIPTS = Path(__file__).absolute().parents[1] / "examples/streaming"
BY_CUSTOMER = ["--key-fields", "2", "--partition-fields", "1"]


def script(name: str) -> str:
    return shlex.join([*(["awk", "-f"] if name.endswith(".awk") else [sys.executable]), str(SCRIPTS / name)])


def ours(inputs: list[Path], target: Path, mapper: str, reducer: str, options: list[str]) -> list[object]:
    commands = ["--mapper", mapper, "--reducer", reducer]
    return [*FACEREDUCE, "stream", *inputs, "-o", target, "--overwrite", *commands, *options]


def against_the_pipeline(rows: Path, words: Path, scratch: Path) -> None:
    table("Seconds", "Pipeline", "`stream`", f"With `--reducers {CORES}`", "Phases with one")
    for label, inputs, mapper, reducer, options in [
        ("Word count, awk", [words], script("words.awk"), script("sum.awk"), []),
        ("Join, Python", [customers(scratch), rows], script("tag.py"), script("join.py"), BY_CUSTOMER),
        ("Secondary sort, awk", [rows], "cat", script("first.awk"), BY_CUSTOMER),
    ]:
        pipeline = f'for f; do mapreduce_map_input_file=$f {mapper} <"$f"; done | LC_ALL=C sort | {reducer} >"$0"'
        peer, cells = measured("bash", "-c", pipeline, scratch / "peer.txt", *inputs).seconds, []
        for reducers in CORES, 1:
            command = ours(inputs, scratch / "ours.txt", mapper, reducer, [*options, "--reducers", str(reducers)])
            seconds = measured(*command).seconds
            if not filecmp.cmp(scratch / "ours.txt", scratch / "peer.txt", shallow=False):
                sys.exit(f"{label} differs from the pipeline's")
            cells.insert(0, f"{seconds:.1f} ({peer / seconds:.2f}x)")
        row(label, peer, *cells, phase_seconds(scratch / "ours.txt"))


def customers(scratch: Path) -> Path:
    (file := scratch / "customers.tsv").write_text("".join(f"{id}\tcustomer {id}\n" for id in range(10_000, 99_999)))
    return file


class Join(Job):
    def map(self, offset: int, line: str) -> Iterator[tuple[str, str]]:
        customer, _, rest = line.partition("\t")
        yield customer, rest

    def reduce(self, customer: str, values: Iterator[str]) -> Iterator[tuple[str, str]]:
        name = next(values)
        return ((name, order) for order in values)


def with_a_hot_key(rows: Path, scratch: Path) -> None:
    with rows.open("rb") as lines:
        count = sum(1 for _ in lines)
    names, orders, target = customers(scratch), scratch / "orders.tsv", scratch / "joined"
    named = ["--input", f"customers={names}", "--input", f"orders={orders}"]
    commands = {
        "`run` with named inputs": [*FACEREDUCE, "run", f"{__file__}:Join", *named, "-o", target, "--overwrite"],
        "`stream`": ours([names, orders], target, script("tag.py"), script("join.py"), BY_CUSTOMER),
    }
    peaks: dict[str, list[float]] = {label: [] for label in commands}
    for size in count // 10, count:
        with rows.open("rb") as lines, orders.open("wb") as file:
            file.writelines(b"10000" + line[5:] if at % 2 else line for at, line in enumerate(islice(lines, size)))
        for label, command in commands.items():
            peaks[label].append(measured(*command, memory=True).peak_mb)
    table("Peak MB", f"{count // 10:,} rows", f"{count:,} rows", "Ratio")
    for label, (small, large) in peaks.items():
        row(label, round(small), round(large), f"{large / small:.2f}x")


def at_scale(rows: Path, scratch: Path) -> None:
    table("Secondary sort", "Seconds", "Peak MB", "Phases")
    for label, source in ("Once", rows), ("Ten times", ten_times(rows, scratch)):
        done = measured(*ours([source], scratch / "ours.txt", "cat", script("first.awk"), BY_CUSTOMER), memory=True)
        row(label, done.seconds, round(done.peak_mb), phase_seconds(scratch / "ours.txt"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("words", type=Path)
    parser.add_argument("--hot-key", action="store_true")
    parser.add_argument("--scale", action="store_true")
    args = parser.parse_args()
    os.environ.pop("PYTHONUNBUFFERED", None)  # which would make each line a system call, on both sides
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        if args.hot_key:
            with_a_hot_key(args.rows, Path(scratch))
        elif args.scale:
            at_scale(args.rows, Path(scratch))
        else:
            against_the_pipeline(args.rows, args.words, Path(scratch))


if __name__ == "__main__":
    main()
