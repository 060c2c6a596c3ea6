"""The one tokenizer, for index and query. The `regex` library supplies Unicode's scripts and graphemes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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


class WordTokens(NamedTuple):
    """The tokens of many words."""

    terms: pa.Array  # [tokens]
    offsets: np.ndarray  # [tokens], from their word's position
    firsts: np.ndarray  # [words], where each one's tokens begin
    counts: np.ndarray  # [words]
    widths: np.ndarray  # [words], the positions that each takes


def one_by_one(tokenize: Callable[[str], tuple[list[Token], int]], words: pa.Array) -> WordTokens:
    terms, offsets, counts, widths = [], [], [], []  # flat, or the garbage collector would take most of the time
    for tokens, width in map(tokenize, words.to_pylist()):
        counts.append(len(tokens))
        widths.append(width)
        for term, offset in tokens:
            terms.append(term)
            offsets.append(offset)
    sizes = np.array(counts, np.int64)
    firsts = sizes.cumsum() - sizes
    return WordTokens(
        pa.array(terms, pa.string()), np.array(offsets, np.int32), firsts, sizes, np.array(widths, np.int64)
    )


class Tokenizer:
    """Words are runs of letters, marks and digits. Scripts without spaces give each letter and each pair."""

    def __init__(self, language: str | None) -> None:
        self._language = language
        self._stem: Callable[[str], str] = str
        if language:
            import Stemmer

            try:
                self._stem = Stemmer.Stemmer(language.lower()).stemWord
            except KeyError:
                raise FacereduceError(f"--stem takes one of {', '.join(Stemmer.algorithms())}") from None

    def tokens_of_words(self, words: pa.Array) -> WordTokens:
        """A word of ASCII letters and digits is one token, so it skips the regular expression."""
        is_plain = pc.ascii_is_alnum(words).to_numpy(zero_copy_only=False)
        terms = pc.utf8_slice_codeunits(pc.ascii_lower(words.filter(is_plain)), 0, MAX_TERM)
        if self._language:
            terms = pa.array(map(self._stem, terms.to_pylist()), pa.string())
        others = one_by_one(self.tokens, words.filter(~is_plain))
        firsts, counts, widths = np.ones((3, len(words)), np.int64)
        firsts[is_plain] = len(others.terms) + np.arange(len(terms))
        firsts[~is_plain], counts[~is_plain], widths[~is_plain] = others.firsts, others.counts, others.widths
        offsets = np.append(others.offsets, np.zeros(len(terms), np.int32))
        return WordTokens(pa.concat_arrays([others.terms, terms]), offsets, firsts, counts, widths)

    def tokens(self, text: str, for_query: bool = False) -> tuple[list[Token], int]:
        """The tokens and how many positions they take. A query needs no single letters where it has pairs."""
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
