"""A job of `text.py --per-record`, beside the example's word count. `text_peers.py` has PySpark's."""

from collections.abc import Iterator

from facereduce import Job


class FirstOrder(Job):
    """What each buyer bought first. It has no combiner, so every row crosses the shuffle."""

    def map(self, offset: int, line: str) -> Iterator[tuple[str, tuple[str, str]]]:
        buyer, goods, time = line.split("\t")
        yield buyer, (time, goods)

    def reduce(self, buyer: str, orders: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        yield buyer, min(orders)[1]
