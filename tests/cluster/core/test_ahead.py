import threading
from itertools import count

import pytest

from facereduce.toolkit import made_ahead


def test_items_come_in_order_from_another_thread_and_then_the_error():
    def items():
        yield from ((number, threading.current_thread()) for number in range(9))
        raise KeyError("late")

    seen = []
    with pytest.raises(KeyError, match="late"):
        for item in made_ahead(items(), 4):
            seen.append(item)
    assert [number for number, _ in seen] == list(range(9)) and seen[0][1] is not threading.current_thread()


def test_closing_ends_the_thread_with_few_items_made():
    numbers, threads = count(), threading.active_count()
    ahead = made_ahead(numbers, 4)
    assert next(ahead) == 0
    ahead.close()
    assert next(numbers) <= 5 and threading.active_count() <= threads
