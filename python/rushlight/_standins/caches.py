"""The entries of an `lru_cache`: reading them with no call of the function, and using a copy where Python is absent."""

from __future__ import annotations

import gc
from typing import Any

from rushlight._errors import Unsupported
from rushlight._source.generated import primitive

lasting_key = primitive("lasting_key")

# In a copy's keys, it stands for the object that Python puts between the positional arguments and the keywords.
KEYWORDS = "\0keywords"


def key_of(args: Any, kwargs: Any, is_typed: bool, mark: Any) -> Any:
    """Python's own key, by which f(1) and f(1.0) differ, and f(1, 2) and f(1.0, 2) do not."""
    if not kwargs and not is_typed and len(args) == 1 and (type(args[0]) is int or type(args[0]) is str):
        return args[0]
    parts = list(args)
    if kwargs:
        parts.append(mark)
        for name, value in kwargs.items():
            parts.append(name)
            parts.append(value)
    if is_typed:
        parts.extend([type(value) for value in (*args, *kwargs.values())])
    return tuple(parts)


class Entries:
    """Python has no way to ask for them, but shows them to its garbage collector."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.room, self.is_typed = (function.cache_parameters()[name] for name in ("maxsize", "typed"))
        # The keys and the results of a bounded cache come first, and may be of any type.
        parts = gc.get_referents(function)[::-1]
        self._table = next(part for part in parts if type(part) is dict and part is not vars(function))
        self._mark = next(part for part in parts if type(part) is object)

    def has(self, args: Any, kwargs: Any) -> bool:
        return key_of(args, kwargs, self.is_typed, self._mark) in self._table

    def copy(self) -> dict[Any, tuple[Any]]:
        """From the least recently used on, with each result in a tuple."""
        pairs = list(self._table.items()) if self.room is None else self._linked_pairs()
        return {self._renamed(key): (result,) for key, result in pairs}

    def _renamed(self, key: Any) -> Any:
        return tuple(KEYWORDS if part is self._mark else part for part in key) if type(key) is tuple else key

    def _linked_pairs(self) -> list[tuple[Any, Any]]:
        skipped = {id(type(self.function)), *(id(type(link)) for link in self._table.values())}
        parts = [part for part in gc.get_referents(self.function) if id(part) not in skipped][: 2 * len(self._table)]
        if {id(key) for key in parts[::2]} != {id(key) for key in self._table}:
            raise Unsupported(f"the cache of {self.function.__qualname__} cannot be read in this version of Python")
        return list(zip(parts[::2], parts[1::2], strict=True))


def call_cached(table: Any, room: Any, is_typed: bool, function: Any, args: Any, kwargs: Any) -> Any:
    key = key_of(args, kwargs, is_typed, KEYWORDS)
    if key not in table:
        key = lasting_key(key)
    for result in table.get(key, ()):
        if room is not None:
            table.pop(key, None)
            table[key] = (result,)
        return result
    result = function(*args, **kwargs)
    table[key] = (result,)
    if room is not None and len(table) > room:
        table.pop(next(iter(table)), None)
    return result
