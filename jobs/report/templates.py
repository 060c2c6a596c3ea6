import shlex
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> str:
    """Everything that goes in is escaped."""
    loader = PackageLoader(str(__package__), ".")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"thousands": "{:,}".format, "of": _counted, "size": _size, "shell": shlex.quote}
    script = files(__package__).joinpath("page.js").read_text("utf-8")
    # The page's policy lets this very script run, and no other.
    values |= {"script": script, "script_hash": b64encode(sha256(script.encode()).digest()).decode()}
    return environment.get_template(template).render(values)


def _counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or f'{one}s'}"


def _size(count: int) -> str:
    return (
        f"{count / 1e6:,.1f} MB"
        if count >= 1e6
        else f"{count / 1e3:.1f} kB"
        if count >= 1e3
        else _counted(count, "byte")
    )
