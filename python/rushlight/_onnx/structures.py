"""The tensors inside arguments and results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from rushlight._classify import loaded_torch
from rushlight._onnx.values import DTYPES, Refusal


def is_array(value: Any) -> bool:
    torch = loaded_torch()
    return isinstance(value, np.ndarray) or (torch is not None and isinstance(value, torch.Tensor))


def array_of(tensor: Any) -> Any:
    if str(tensor.dtype).removeprefix("torch.") not in map(str, DTYPES.values()):
        raise Refusal(f"tensors of the dtype {tensor.dtype} are not supported")
    return tensor if isinstance(tensor, np.ndarray) else tensor.numpy(force=True)


def leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """With the indices and keys that lead to each."""
    if isinstance(value, (dict, list, tuple)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def with_arrays(value: Any, arrays: Iterator[Any]) -> Any:
    """A copy that has these in place of its tensors."""
    if isinstance(value, dict):
        return {key: with_arrays(item, arrays) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [with_arrays(item, arrays) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    if not is_array(value):
        return value
    return next(arrays) if isinstance(value, np.ndarray) else loaded_torch().tensor(next(arrays))
