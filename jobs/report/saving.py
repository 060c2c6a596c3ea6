"""Writing a page or a plot, without replacing a file that is the user's."""

import zlib

from facereduce.toolkit import Location, UsersFileError

_SEAL = b"\n<!-- facereduce %08x -->\n"
# Release 0.1.0 sealed nothing. Its pages and plots are known by a line that each has.
_UNSEALED_MARKS = (
    b"  .bar { height: 1em; margin-top: .25em;",
    b'viewBox="0 0 640 420" font-family="sans-serif" font-size="13">',
)


def refuse_users_file(target: Location, overwrite: bool) -> None:
    if not overwrite and target.stat() and not is_untouched(target):
        raise UsersFileError(target)


def is_untouched(target: Location) -> bool:
    data = target.read()
    is_unsealed = b"<!-- facereduce " not in data and any(mark in data for mark in _UNSEALED_MARKS)
    return is_unsealed or data == _sealed(data[: -len(_SEAL % 0)])


def save(target: Location, text: str) -> None:
    target.parent.make_folder()
    target.write(_sealed(text.encode()))


def _sealed(body: bytes) -> bytes:
    return body + _SEAL % zlib.crc32(body)
