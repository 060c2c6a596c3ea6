"""The peers' versions of the jobs of text.py. Usage: text_peers.py spark|spark-python|ray-data|duckdb JOB IN OUT"""

import sys
from operator import add
from typing import Any


def spark_session() -> Any:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
    return builder.config("spark.driver.host", "127.0.0.1").config("spark.sql.shuffle.partitions", 8).getOrCreate()


def spark_python(job: str, source: str, target: str) -> None:
    def order_of(line: str) -> tuple[str, tuple[str, str]]:
        buyer, goods, time = line.split("\t")
        return buyer, (time, goods)

    lines = spark_session().sparkContext.textFile(source)
    if job == "FirstOrder":
        result = lines.map(order_of).groupByKey().mapValues(lambda orders: min(orders)[1])
    else:
        result = lines.flatMap(lambda line: ((word, 1) for word in line.split())).reduceByKey(add)
    result.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(target)


def spark(job: str, source: str, target: str) -> None:
    from pyspark.sql import functions

    session = spark_session()
    if job == "dedup":
        result = session.read.csv(source, sep="\t").select("_c1").distinct()
    else:
        result = (
            session.read.text(source)
            .select(functions.explode(functions.split("value", " ")).alias("word"))
            .groupBy("word")
            .count()
        )
    result.write.csv(target, sep="\t")


def ray_data(job: str, source: str, target: str) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    from facereduce.cluster.runtime import local_ray

    local_ray.start()
    import ray

    def counted(batch: Any) -> Any:
        counts = pc.value_counts(
            batch["f1"] if job == "dedup" else pc.list_flatten(pc.ascii_split_whitespace(batch["f0"]))
        )
        return pa.table({"key": counts.field("values"), "count": counts.field("counts")})

    options = {
        "read_options": csv.ReadOptions(autogenerate_column_names=True),
        "parse_options": csv.ParseOptions(delimiter="\t"),
    }
    counts = ray.data.read_csv(source, **options).map_batches(counted, batch_format="pyarrow", batch_size=None)
    # Combined in each block, shuffled by key, and summed by Arrow: the same plan as ours.
    counts.repartition(8, keys=["key"]).map_batches(
        lambda batch: batch.group_by("key").aggregate([("count", "sum")]), batch_format="pyarrow", batch_size=None
    ).write_csv(target)


def duckdb(job: str, source: str, target: str) -> None:
    import duckdb

    rows = duckdb.read_csv(source, sep="\t", header=False, all_varchar=True)
    if job == "dedup":
        rows.select("column1").distinct().write_csv(target)
    else:
        rows.select("unnest(string_split(column0, ' ')) AS word").aggregate("word, count(*)").write_csv(target)


if __name__ == "__main__":
    {"spark": spark, "spark-python": spark_python, "ray-data": ray_data, "duckdb": duckdb}[sys.argv[1]](*sys.argv[2:])
