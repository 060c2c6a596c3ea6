"""`dedup` and `wordcount` against Hadoop, Spark, Ray Data and DuckDB, each as a whole process.

Usage: python benchmarks/text.py ROWS WORDS [--scale | --per-record]     (the files of `make-text rows|words 500`)

The output is checked against Hadoop's. With --scale, time and peak memory at ten times the size are shown instead.
With --per-record, jobs with `map` and `reduce` in Python run beside the same in PySpark.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import FACEREDUCE, SHARED, hardware, measured, median_seconds, phase_seconds, row, table, ten_times

HERE = Path(__file__).absolute().parent
PEERS = [sys.executable, HERE / "text_peers.py"]
JOB_FILES = {"FirstOrder": HERE / "per_record.py", "WordCount": HERE.parent / "examples/wordcount.py"}
SPARK_VARIABLES = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}


def ours(job: str, source: Path, target: Path) -> list[object]:
    return [*FACEREDUCE, job, source, "-o", target, "--overwrite", *(["--key", "2"] if job == "dedup" else [])]


def against_peers(job: str, source: Path, scratch: Path) -> None:
    with source.open("rb") as lines:
        (scratch / "one-line").write_bytes(lines.readline())
    start_up = median_seconds(*ours(job, scratch / "one-line", scratch / "start-up.txt"))
    seconds = median_seconds(*ours(job, source, scratch / "ours.txt"))
    variables = SPARK_VARIABLES | {"HADOOPJOB_CLASSES": str(scratch)}

    def hadoop(source: object, name: str) -> float:
        arguments = ["-D", "mapreduce.job.reduces=2", job, source, scratch / name, *["1"] * (job == "dedup")]
        return measured(SHARED / "hadoop/hadoopjob", *arguments, **variables).seconds

    hadoop(__file__, "compiled")
    peers = [hadoop(source, "hadoop")]
    if (scratch / "ours.txt").read_bytes().splitlines() != sorted_lines(scratch / "hadoop"):
        sys.exit(f"{job} differs from Hadoop's")
    for peer in "spark", "ray-data":
        peers.append(measured(*PEERS, peer, job, source, scratch / peer, **variables).seconds)
    duckdb = median_seconds(*PEERS, "duckdb", job, source, scratch / "duckdb")
    ratios = [f"{each:.1f} ({each / seconds:.1f}x)" for each in peers]
    row(
        job,
        seconds,
        *ratios,
        duckdb,
        start_up,
        f"{(seconds - start_up) / duckdb:.2f}",
        phase_seconds(scratch / "ours.txt"),
    )


def per_record(job: str, source: Path, scratch: Path) -> None:
    target, spark = scratch / "ours.txt", scratch / "spark"
    seconds = measured(*FACEREDUCE, "run", f"{JOB_FILES[job]}:{job}", source, "-o", target).seconds
    peer = measured(*PEERS, "spark-python", job, source, spark, **SPARK_VARIABLES).seconds
    if target.read_bytes().splitlines() != sorted_lines(spark):
        sys.exit(f"{job} differs from PySpark's")
    row(job, seconds, f"{peer:.1f} ({peer / seconds:.2f}x)", phase_seconds(target))


def sorted_lines(folder: Path) -> list[bytes]:
    return sorted(line for part in folder.glob("part-*") for line in part.read_bytes().splitlines())


def at_scale(job: str, source: Path, scratch: Path) -> None:
    large = ten_times(source, scratch)
    small, big = (measured(*ours(job, each, scratch / "ours.txt"), memory=True) for each in (source, large))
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
    parser.add_argument("--per-record", action="store_true")
    args = parser.parse_args()
    print(hardware())
    jobs = {"dedup": args.rows, "wordcount": args.words}
    if args.scale:
        measure = at_scale
        table("", "Seconds", "At 10x", "Ratio", "Peak MB", "At 10x", "Ratio")
    elif args.per_record:
        measure, jobs = per_record, {"FirstOrder": args.rows, "WordCount": args.words}
        table("Seconds", "facereduce", "PySpark", "Phases")
    else:
        measure = against_peers
        table(
            "Seconds", "facereduce", "Hadoop", "Spark", "Ray Data", "DuckDB", "Start-up", "The rest / DuckDB", "Phases"
        )
    for job, source in jobs.items():
        with tempfile.TemporaryDirectory() as scratch:
            measure(job, source.absolute(), Path(scratch))


if __name__ == "__main__":
    main()
