"""When two spellings are one name."""

from collections.abc import Iterable
from unicodedata import normalize

import regex

_INVISIBLE = regex.compile(r"(?V1)[\p{Default_Ignorable_Code_Point}--\u200b]")


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    # Turkish İ folds to i and a dot above, which nobody types.
    return normalize("NFKC", normalize("NFKC", _INVISIBLE.sub("", text)).casefold()).replace("i\u0307", "i")


def whole_name(text: str) -> str:
    return " ".join(fold(text).replace("_", " ").split())


def mentions(text: str, names: Iterable[str]) -> bool:
    return any(whole_name(name) in whole_name(text) for name in names)
