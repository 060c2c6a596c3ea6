"""A long list is shown in pages. Each starts after the key of the last item, so decisions skip no item."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Key = tuple[Any, ...]


@dataclass
class Page(Generic[Item]):
    items: list[Item]
    next: Key | None  # what the next page starts after, if there is one

    @classmethod
    def of(cls, items: Iterable[Item], size: int, key: Callable[[Item], Key]) -> "Page[Item]":
        first = list(islice(items, size + 1))
        return cls(first[:size], key(first[size - 1]) if len(first) > size else None)
