"""Two chained jobs find the commonest word of each length: python examples/top_words.py books/ out/"""

import sys
from collections.abc import Iterator

from wordcount import WordCount

from facereduce import Job, run

Counted = tuple[int, str]


class CommonestByLength(Job):
    def map(self, word: str, count: int) -> Iterator[tuple[int, Counted]]:
        yield len(word), (count, word)

    def reduce(self, length: int, words: Iterator[Counted]) -> Iterator[tuple[int, Counted]]:
        yield length, max(words)

    combine = reduce


if __name__ == "__main__":
    books, output = sys.argv[1:]
    counts = run(WordCount(), books, f"{output}/counts")
    for length, (count, word) in sorted(run(CommonestByLength(), counts, f"{output}/commonest")):
        print(length, word, count)
