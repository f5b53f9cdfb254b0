"""After a trace, replaces the traced numbers that the program has stored anywhere by plain ones."""

from __future__ import annotations

import gc
import types
from typing import Any

from rushlight._tracing import numbers, structures

_DEEPEST_TUPLE = 4


def replace_numbers(survivors: list[Any]) -> None:
    pairs = [(number, number.value) for number in survivors]
    for _ in range(_DEEPEST_TUPLE):
        if not pairs:
            return
        pairs = _replace(pairs)


def _replace(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Replaces each old object in its referrers. Tuples are immutable, so it returns (old, rebuilt) pairs for them."""
    olds = tuple(old for old, _ in pairs)
    news = {id(old): new for old, new in pairs}
    ours = {id(olds), *map(id, pairs)}
    tuples = []
    for holder in gc.get_referrers(*olds):
        if id(holder) in ours:
            continue
        if isinstance(holder, types.CellType):
            holder.cell_contents = news[id(holder.cell_contents)]
        elif isinstance(holder, tuple):
            parts = {index: news.get(id(item), numbers.plain(item)) for index, item in enumerate(holder)}
            if type(holder) is tuple or hasattr(holder, "_make") or hasattr(holder, "numel"):
                tuples.append((holder, structures.rebuilt(holder, parts)))
        elif isinstance(holder, list):
            for index, item in enumerate(holder):
                holder[index] = news.get(id(item), item)
        elif isinstance(table := holder if isinstance(holder, dict) else getattr(holder, "__dict__", None), dict):
            table.update({key: news[id(item)] for key, item in table.items() if id(item) in news})
    return tuples
