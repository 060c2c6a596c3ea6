"""The user's source files that a process has loaded, however it came to import them."""

import ast
import hashlib
import importlib
import os
import sys
import sysconfig
from collections.abc import Collection
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple


class Source(NamedTuple):
    module: str
    path: str
    digest: str


# By module: its spec, which is new after each import or reload, and its source as it was when first seen.
_as_loaded: dict[str, tuple[Any, Source]] = {}


def is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] == "facereduce"


def is_users(module: str | None) -> bool:
    """Neither installed, nor Python's, nor ours."""
    return module == "__main__" or (not is_ours(module) and _is_users_file(_file_of(module)))


def loaded_source(module: str) -> Source | None:
    """None for code with no file, as in a notebook."""
    if not (path := _file_of(module)):
        return None
    spec = getattr(sys.modules[module], "__spec__", None)
    if module not in _as_loaded or _as_loaded[module][0] is not spec:
        if not (digest := _digest_of(path)):
            return None
        _as_loaded[module] = spec, Source(module, os.path.abspath(path), digest)
    return _as_loaded[module][1]


def loaded_sources(packages: frozenset[str]) -> list[Source]:
    """The user's modules but the script, and those of the installed `packages`."""
    return _loaded_sources(packages, len(sys.modules))


@lru_cache(maxsize=1)
def _loaded_sources(packages: frozenset[str], _module_count: int) -> list[Source]:
    modules = [name for name in list(sys.modules) if is_users(name) or name.partition(".")[0] in packages]
    return [source for name in modules if name != "__main__" and (source := loaded_source(name))]


def forget_edited_modules(in_use: Collection[str] = ()) -> None:
    """So that a hook's `import` gets the file as it is now, and not as an earlier job in this process read it."""
    for module, (_, source) in list(_as_loaded.items()):
        if module not in (*in_use, "__main__") and _digest_of(source.path) not in (None, source.digest):
            if loaded_source(module) == source:
                del sys.modules[module]
            del _as_loaded[module]
    importlib.invalidate_caches()
    _loaded_sources.cache_clear()


def digest_now(source: Source) -> str | None:
    """Of the module that has that name today, since its project may have moved. None if there is none here."""
    if (source.module != "__main__" or _is_users_file(_file_of("__main__"))) and (now := loaded_source(source.module)):
        return now.digest
    return _digest_of(_users_file_for(source.module) or source.path)


def _users_file_for(module: str) -> str | None:
    """Where `import` would find one of the user's modules. Nothing is imported."""
    if module == "__main__":
        return None
    stem = module.replace(".", os.sep)
    paths = (os.path.join(folder, stem + ending) for folder in sys.path for ending in ("/__init__.py", ".py"))
    found = next(filter(os.path.isfile, paths), None)
    return found if not is_ours(module) and _is_users_file(found) else None


def _file_of(module: str | None) -> str | None:
    # Not `getattr`, which would make a lazy module import what it stands for.
    file = getattr(sys.modules.get(module or ""), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


@cache
def _is_users_file(file: str | None) -> bool:
    if not file or not file.endswith(".py"):
        return False
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not path.is_relative_to(sysconfig.get_path("stdlib"))


def _digest_of(path: str) -> str | None:
    try:
        return _digest_of_code(Path(path).read_bytes())
    except OSError:
        return None


@lru_cache(maxsize=1024)
def _digest_of_code(code: bytes) -> str:
    """Comments and layout do not count."""
    with suppress(SyntaxError, ValueError):  # a compiled module, or a file in the middle of an edit
        code = ast.dump(ast.parse(code)).encode()
    return hashlib.blake2b(code, digest_size=8).hexdigest()
