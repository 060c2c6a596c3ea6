"""`dedup` and `wordcount` against Hadoop, Spark, Ray Data and DuckDB, each as a whole process.

Usage: python benchmarks/text.py ROWS WORDS [--scale]     (the files of `make-text rows|words 500`)

The output is checked against Hadoop's. With --scale, time and peak memory at ten times the size are shown instead.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import FACEREDUCE, SHARED, hardware, measured, row, table


def ours(job: str, source: Path, target: Path) -> list[object]:
    return [*FACEREDUCE, job, source, "-o", target, "--overwrite", *(["--key", "2"] if job == "dedup" else [])]


def against_peers(job: str, source: Path, scratch: Path) -> None:
    seconds = sorted(measured(*ours(job, source, scratch / "ours.txt")).seconds for _ in range(3))[1]
    variables = {"PYSPARK_PYTHON": sys.executable, "HADOOPJOB_CLASSES": str(scratch), "SPARK_LOCAL_IP": "127.0.0.1"}

    def hadoop(source: object, name: str) -> float:
        arguments = ["-D", "mapreduce.job.reduces=2", job, source, scratch / name, *["1"] * (job == "dedup")]
        return measured(SHARED / "hadoop/hadoopjob", *arguments, **variables).seconds

    hadoop(__file__, "compiled")
    peers = [hadoop(source, "hadoop")]
    expected = sorted(line for part in scratch.glob("hadoop/part-*") for line in part.read_bytes().splitlines())
    if (scratch / "ours.txt").read_bytes().splitlines() != expected:
        sys.exit(f"{job} differs from Hadoop's")
    for peer in "spark", "ray-data", "duckdb":
        script = Path(__file__).with_name("text_peers.py")
        peers.append(measured(sys.executable, script, peer, job, source, scratch / peer, **variables).seconds)
    row(job, seconds, *(f"{each:.1f} ({each / seconds:.1f}x)" for each in peers))


def at_scale(job: str, source: Path, scratch: Path) -> None:
    with (scratch / "large.txt").open("wb") as large:
        data = source.read_bytes()
        for copy in range(10):
            # As in make-text, more rows bring more distinct goods, while the vocabulary stays.
            large.write(data.replace(b"\t2010", b"%d\t2010" % copy) if job == "dedup" else data)
        del data
    small, big = (
        measured(*ours(job, each, scratch / "ours.txt"), memory=True) for each in (source, scratch / "large.txt")
    )
    row(
        job,
        small.seconds,
        big.seconds,
        f"{big.seconds / small.seconds:.1f}x",
        round(small.peak_mb),
        round(big.peak_mb),
        f"{big.peak_mb / small.peak_mb:.2f}x",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("words", type=Path)
    parser.add_argument("--scale", action="store_true")
    args = parser.parse_args()
    print(hardware())
    if args.scale:
        table("", "Seconds", "At 10x", "Ratio", "Peak MB", "At 10x", "Ratio")
    else:
        table("Seconds", "facereduce", "Hadoop", "Spark", "Ray Data", "DuckDB")
    for job, source in ("dedup", args.rows), ("wordcount", args.words):
        with tempfile.TemporaryDirectory() as scratch:
            (at_scale if args.scale else against_peers)(job, source.absolute(), Path(scratch))


if __name__ == "__main__":
    main()
