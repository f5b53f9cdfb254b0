"""Follows traced numbers through a function under `lru_cache`.

Hashing a traced number pins it, so `recipe(x.shape)` would tie the trace to one shape. If the function only works out
plain values, its cache makes no difference to what it gives. Then the numbers get hashes that no key has, the cache
misses, and the trace records the function's arithmetic like any other.
"""

from __future__ import annotations

import random
from typing import Any

import numpy
import torch
from torch.overrides import TorchFunctionMode

from rushlight._tracing import numbers, structures

_PLAIN = (bool, int, float, str, type(None), tuple, list, dict, slice, torch.Size)


class _UsesTensors(BaseException):
    pass


class _NoTensors(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        raise _UsesTensors


def _random_state() -> tuple[Any, ...]:
    return random.getstate(), numpy.random.get_state()


def _is_plain_arithmetic(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Tries the function with no cache. It must draw nothing, use no tensor, and give what the cache gives."""
    before = _random_state()
    try:
        with _NoTensors():
            fresh = function.__wrapped__(*args, **kwargs)
    except (Exception, _UsesTensors):
        return False
    finally:
        after = _random_state()
        random.setstate(before[0])
        numpy.random.set_state(before[1])
    if before[0] != after[0] or not all(map(numpy.array_equal, before[1], after[1])):
        return False
    if not all(type(part) in _PLAIN or hasattr(part, "_fields") for part in structures.walk(fresh)):
        return False
    return repr(function(*args, **kwargs)) == repr(fresh)


def can_follow(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether this call has traced numbers, and may as well miss the cache."""
    leaves = list(structures.walk((args, kwargs)))
    if not any(numbers.is_number(leaf) and leaf.trace.is_running for leaf in leaves):
        return False
    if any(isinstance(leaf, (torch.Tensor, list, dict)) for leaf in leaves if leaf is not kwargs):
        return False  # it is no plain key
    return _is_plain_arithmetic(function, *structures.mapped(numbers.plain, (args, kwargs)))
