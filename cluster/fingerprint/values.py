"""A digest of any value that is the same in every process, which its pickle is not."""

import copyreg
import dis
import hashlib
import sys
import threading
from collections.abc import Iterator, Mapping, MappingView
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from facereduce.cluster.fingerprint.source_files import is_ours, is_users

_CLASS_BOOKKEEPING = {
    "__annotate_func__",
    "__annotations__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}
_LOCKS = type(threading.Lock()), type(threading.RLock())


class ValueDigest:
    """Follows the user's functions into the values that they refer to. Installed code counts by its name alone.

    Our own does so without its module, so that it can move.
    """

    def __init__(self, value: Any) -> None:
        self.user_modules: set[str] = set()
        self.unreadable: set[str] = set()  # names of types whose content cannot be seen
        self.names_our_code = False
        self._seen: dict[int, tuple[Any, str]] = {}  # holding each value keeps its id from being reused
        self.digest = self._digest(value)

    def _digest(self, value: Any) -> str:
        if value is None or type(value) in (str, int, float, bool):
            return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest()
        if isinstance(value, bytes | bytearray):
            return hashlib.blake2b(value, digest_size=8, person=b"bytes").hexdigest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            self._seen[id(value)] = value, self._digest("".join(map(self._digest, self._parts(value))))
        return self._seen[id(value)][1]

    def _follows(self, module: str | None) -> bool:
        if module and is_users(module):
            self.user_modules.add(module)
            return True
        return module not in sys.modules  # defined by exec, or loaded without being registered

    def _parts(self, value: Any) -> Iterator[Any]:
        yield type(value).__name__
        if type(value) in (list, tuple):
            yield from value
        elif type(value) is dict:
            yield from value.items()
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self._digest, value))
        elif isinstance(value, ModuleType):
            file = getattr(value, "__file__", None)
            yield Path(file).read_bytes() if file and self._follows(value.__name__) else value.__name__
            if value.__name__ in self.user_modules:
                yield [item for name, item in vars(value).items() if not name.startswith("__")]
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, FunctionType) and self._follows(value.__globals__.get("__name__")):
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            yield [value.__globals__[name] for name in _global_names(value.__code__) if name in value.__globals__]
            yield list(_closure(value))
            yield from ((name, item) for name, item in vars(value).items() if not name.startswith("_"))
        elif isinstance(value, type) and self._follows(value.__module__):
            yield value.__bases__
            yield {name: item for name, item in vars(value).items() if name not in _CLASS_BOOKKEEPING}
        elif isinstance(value, FunctionType | type):
            self.names_our_code |= is_ours(value.__module__)
            yield from ("facereduce" if is_ours(value.__module__) else value.__module__, value.__qualname__)
            yield getattr(value, "__wrapped__", None)
            if isinstance(value, FunctionType) and "<locals>" in value.__qualname__:  # a library made it to order
                yield list(_closure(value)), value.__defaults__
        elif isinstance(value, staticmethod | classmethod | property) or type(value).__name__ == "_lru_cache_wrapper":
            yield getattr(value, "__wrapped__", None) or getattr(value, "fget", None)
        elif type(value).__module__ == "torch" and hasattr(value, "numpy"):
            yield value.detach().cpu().double().numpy()  # a tensor's pickle holds its address
        else:
            yield from self._reduced(value)

    def _reduced(self, value: Any) -> Iterator[Any]:
        try:
            reducer: Any = copyreg.dispatch_table.get(type(value))
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            yield from self._without_a_pickle(value)
            return
        for item in [recipe] if isinstance(recipe, str) else recipe:
            yield list(item) if isinstance(item, Iterator) else item

    def _without_a_pickle(self, value: Any) -> Iterator[Any]:
        if isinstance(value, Mapping):
            yield dict(value)
        elif isinstance(value, MappingView):
            yield list(value)  # type: ignore[call-overload]
        elif isinstance(value, memoryview):
            yield value.tobytes()
        elif not isinstance(value, _LOCKS) and value is not sys.stdout and value is not sys.stderr:
            self.unreadable.add(type(value).__name__)


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
