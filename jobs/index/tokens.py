"""The one tokenizer, for index and query. The `regex` library supplies Unicode's scripts and graphemes."""

from collections.abc import Callable

import regex

from facereduce import FacereduceError
from facereduce.jobs.results.names import fold

_UNSPACED = (
    r"[[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Hang}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]&&[\p{L}\p{N}]]"
)
_RUN = regex.compile(rf"(?V1)((?:{_UNSPACED}\p{{M}}*)+)|((?:[[\p{{L}}\p{{N}}]--{_UNSPACED}]\p{{M}}*)+)")
_LETTER = regex.compile(r"\P{M}\p{M}*")
MAX_TERM = 255

Token = tuple[str, int]  # term and position


class Tokenizer:
    """Words are runs of letters, marks and digits. Scripts without spaces give each letter and each pair."""

    def __init__(self, language: str | None) -> None:
        self._stem: Callable[[str], str] = str
        if language:
            import Stemmer

            try:
                self._stem = Stemmer.Stemmer(language.lower()).stemWord
            except KeyError:
                raise FacereduceError(f"--stem takes one of {', '.join(Stemmer.algorithms())}") from None

    def tokens(self, text: str, for_query: bool = False) -> tuple[list[Token], int]:
        """The tokens and how many positions they take. A query needs no single letters where it has pairs."""
        if text.isascii() and text.isalnum():
            return [(self._stem(text.lower()[:MAX_TERM]), 0)], 1
        tokens, position = [], 0
        for unspaced, word in _RUN.findall(fold(text)):
            letters = _LETTER.findall(unspaced) or [self._stem(word[:MAX_TERM])]
            for at, letter in enumerate(letters):
                if not for_query or len(letters) == 1:
                    tokens.append((letter, position + at))
                if at + 1 < len(letters):
                    tokens.append((letter + letters[at + 1], position + at))
            position += len(letters)
        return tokens, position
