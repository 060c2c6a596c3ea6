"""facereduce run examples/wordcount.py:WordCount books/ -o counts.txt"""

from collections.abc import Iterator

from facereduce import Job


class WordCount(Job):
    def map(self, key: int, line: str) -> Iterator[tuple[str, int]]:
        for word in line.split():
            yield word, 1

    def reduce(self, word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
        yield word, sum(counts)

    combine = reduce
