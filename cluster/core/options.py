from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """How a job runs. None of these changes its results, but for `limit`."""

    overwrite: bool = False  # start afresh on an output that holds other results
    allow_incomplete: bool = False  # take the output of a failed run or a trial as input
    limit: int | None = None  # a trial on only the first records
    max_errors: int | None = None  # fail once more records than this are rejected
    local: bool = False  # run in this process, without Ray, and let the job's exceptions through
    workers: int | None = None  # tasks at once; by default, all that the cluster has room for
    split_size: int | None = None  # bytes of input for each map task
    sort_memory: int = 64 << 20  # bytes of rows that a task holds before it spills
    wait_seconds: float = 900  # for a cluster to offer a worker
    stall_seconds: float = 60  # of silence before an attempt is given up
    record_seconds: float | None = None  # that one call of the map may take; by default, ten stalls
    print_summary: bool = True  # print a summary at the end
    quiet: bool = False  # no progress and no summary
