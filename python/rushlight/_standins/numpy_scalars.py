"""NumPy's functions where they serve for `math`, as in `int(np.ceil(height / 7))` and `np.prod(x.shape[1:])`.

Any other argument goes to NumPy itself, and so does one for which it would warn.
"""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

from rushlight._source.generated import left_to_python

# The function of `math`, and the open range of arguments in which the two agree.
_UNARY: dict[str, tuple[Any, float, float]] = {
    "ceil": (math.ceil, -(2.0**53), 2.0**53),
    "floor": (math.floor, -(2.0**53), 2.0**53),
    "rint": (round, -(2.0**53), 2.0**53),
    "sqrt": (math.sqrt, -math.ulp(0), math.inf),
    "exp": (math.exp, -700, 700),
    "log": (math.log, 0, math.inf),
    "log2": (math.log2, 0, math.inf),
    "log10": (math.log10, 0, math.inf),
}


def _is_wide(value: Any, int64: type) -> bool:
    return isinstance(value, (int, float, int64)) and not isinstance(value, bool)


def _unary(original: Any, one: Any, int_one: Any) -> Any:
    plain, least, most = _UNARY[original.__name__]
    in_python, int64 = left_to_python(original), type(int_one)
    rounds, keeps_ints = least < -1000, isinstance(original(1), int64)

    def unary(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or len(kwargs) != 0 or not _is_wide(args[0], int64) or not least < args[0] < most:
            return in_python(*args, **kwargs)
        if keeps_ints and not isinstance(args[0], float):
            return int_one * args[0]
        value = float(args[0])
        return one * (math.copysign(plain(value), value) if rounds else plain(value))

    return unary


def _product(original: Any, one: Any, int_one: Any) -> Any:
    in_python, int64 = left_to_python(original), type(int_one)

    def prod(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or len(kwargs) != 0 or not isinstance(args[0], (list, tuple)):
            return in_python(*args, **kwargs)
        total = int_one if len(args[0]) > 0 else one
        for item in args[0]:
            if not _is_wide(item, int64):
                return in_python(*args)
            total = total * item
        return total

    return prod


@functools.cache
def _stand_ins(numpy: Any) -> dict[int, Any]:
    makers = {"prod": _product} | dict.fromkeys(_UNARY, _unary)
    originals = {getattr(numpy, name): make for name, make in makers.items()}
    return {id(original): make(original, numpy.float64(1), numpy.int64(1)) for original, make in originals.items()}


def stand_in(value: Any) -> tuple[Any, ...] | None:
    if type(value).__module__ != "numpy" or not callable(value):
        return None
    found = _stand_ins(sys.modules["numpy"]).get(id(value))
    return None if found is None else (found,)
