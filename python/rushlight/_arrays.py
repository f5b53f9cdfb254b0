"""NumPy's arrays as inputs that require grad."""

from __future__ import annotations

import sys
from typing import TypeVar

from rushlight import _native

_Array = TypeVar("_Array")


def requires_grad(array: _Array) -> _Array:
    """A view of a NumPy array that compiled code takes for a tensor which requires grad. It needs no PyTorch."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(array, numpy.ndarray):
        raise TypeError(f"requires_grad takes a NumPy array, not {type(array).__name__}")
    if array.dtype.kind not in "fc":
        raise TypeError(f"only an array of floating-point numbers can require grad, not one of {array.dtype}")
    view: _Array = array.view()
    _native.mark_as_leaf(view)
    return view
