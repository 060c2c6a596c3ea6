"""The query language. What does not parse as an operator or a field is words."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from facereduce import FacereduceError
from facereduce.toolkit import comparable_name

MOST_TOKENS = 2000
MOST_DEPTH = 100
LONGEST_NAME, MOST_QUOTES = 300, 8
_QUOTE = re.compile('["“”]')
_TOKEN = re.compile(r'[()]|(?:(?P<field>[^\s:"“”„()]+):)?(?:["“„](?P<phrase>[^"“”]*)["“”]|(?P<word>[^\s"“”„()]+))')


@dataclass(frozen=True)
class Words:
    field: str | None
    text: str
    is_phrase: bool


@dataclass(frozen=True)
class Operation:
    operator: str  # AND, OR or NOT
    operands: list["Query"]


Query = Words | Operation


def parse(text: str, fields: Collection[str], is_name: Callable[[str], bool] | None = None) -> Query:
    """NOT binds tightest, then AND, then OR, which is also what a space means.

    Quotes may hold further quotes, plain, doubled or after a backslash, if `is_name` knows the whole.
    """

    def is_field(name: str) -> bool:
        """Or is meant for one, as the 10 of 10:30 is not."""
        return comparable_name(name) in fields or (name[:1].isalpha() and ":" not in name)

    def field_named(name: str) -> str:
        if comparable_name(name) not in fields:
            raise FacereduceError(
                f"the index has no field {name!r}. It has: {', '.join(fields) or 'none'}. To search for text that "
                "holds a colon, put it in quotes."
            )
        return comparable_name(name)

    tokens: list[Words | str] = []
    for match, name in _scan(text, is_name):
        if name is not None:
            tokens.append(Words(match["field"] and field_named(match["field"]), name, True))
            continue
        text_of_match = match["phrase"] or match["word"] or ""
        if match[0] in ("(", ")", "AND", "OR", "NOT"):
            tokens.append(match[0])
        elif match["word"] and match[0].endswith(":") and text.startswith("(", match.end()) and is_field(match[0][:-1]):
            tokens.append(match[0])  # field:(...)
        elif match["field"] and (not is_field(match["field"]) or text_of_match.startswith("//")):
            tokens += [Words(None, match["field"], False), Words(None, text_of_match, not match["word"])]
        else:
            tokens.append(Words(match["field"] and field_named(match["field"]), text_of_match, not match["word"]))
    if len(tokens) > MOST_TOKENS:
        raise FacereduceError(f"the query has more than {MOST_TOKENS:,} words.")
    tokens.reverse()

    def any_of(field: str | None, depth: int) -> Query:
        wanted: list[Query] = []
        unwanted: list[Query] = []
        while tokens and not (tokens[-1] == ")" and depth):
            is_explicit = tokens[-1] == "OR"
            if tokens[-1] in (")", "AND", "OR"):
                tokens.pop()
                if not is_explicit or not tokens or tokens[-1] in (")", "AND", "OR"):
                    continue
            clause = all_of(field, depth)
            # `a NOT b` excludes b, while `a OR NOT b` means what it says.
            excludes = not is_explicit and _is_negative(clause) and not (tokens and tokens[-1] == "OR" and not wanted)
            (unwanted if excludes else wanted).append(clause)
        either = [Operation("OR", wanted)] if wanted or not unwanted else []
        return Operation("AND", [*either, *unwanted])

    def all_of(field: str | None, depth: int) -> Query:
        operands = [single(field, depth)]
        while len(tokens) > 1 and tokens[-1] == "AND" and tokens[-2] not in (")", "AND", "OR"):
            tokens.pop()
            operands.append(single(field, depth))
        return operands[0] if len(operands) == 1 else Operation("AND", operands)

    def single(field: str | None, depth: int) -> Query:
        if depth > MOST_DEPTH:
            raise FacereduceError(f"the query is nested more than {MOST_DEPTH} deep.")
        token = tokens.pop()
        if isinstance(token, Words):
            return Words(token.field or field, token.text, token.is_phrase)
        if token == "NOT":
            if not tokens or tokens[-1] in (")", "AND", "OR"):
                return Words(field, "not", False)
            return Operation("NOT", [single(field, depth + 1)])
        if token != "(":
            return single(field_named(token[:-1]), depth)
        inner = any_of(field, depth + 1)
        del tokens[-1:]
        return inner

    return any_of(None, 0)


def _scan(text: str, is_name: Callable[[str], bool] | None) -> Iterator[tuple[re.Match[str], str | None]]:
    """Each token, and the name that it begins if that has quotes in it."""
    at = 0
    while match := _TOKEN.search(text, at):
        name, at = None, match.end()
        if is_name and match["phrase"] is not None:
            start = match.start("phrase")
            later_quotes = [quote.start() for quote in _QUOTE.finditer(text, at, start + LONGEST_NAME)]
            for end in reversed(later_quotes[:MOST_QUOTES]):
                spellings = (
                    text[start:end],
                    re.sub(r'\\(["\\])', r"\1", text[start:end]),
                    text[start:end].replace('""', '"'),
                )
                if name := next(filter(is_name, spellings), None):
                    at = end + 1
                    break
        yield match, name


def _is_negative(query: Query) -> bool:
    return isinstance(query, Operation) and (
        query.operator == "NOT" or (query.operator == "AND" and all(map(_is_negative, query.operands)))
    )
