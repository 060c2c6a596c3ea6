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


def tidy_name(text: str) -> str:
    """As it is stored: composed, on one line, and with no control characters. Empty if nothing of it would show."""
    name = " ".join(regex.sub(r"[\p{Cc}\p{Cs}]", " ", normalize("NFC", text)).split())
    return name if whole_name(name).strip("\u200b") else ""


def one_spelling_each(names: Iterable[str]) -> dict[str, str]:
    """From each spelling to the first of that name."""
    first: dict[str, str] = {}
    return {name: first.setdefault(whole_name(name), name) for name in dict.fromkeys(names)}


def mentions(text: str, names: Iterable[str], as_words: bool = False) -> bool:
    form, text = "(?<![a-z]){}(?![a-z])" if as_words else "{}", whole_name(text)
    return any(regex.search(form.format(regex.escape(whole_name(name))), text) for name in names)
