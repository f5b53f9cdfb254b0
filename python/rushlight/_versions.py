"""Which versions of PyTorch we work with."""

from __future__ import annotations

import functools
import re
import sys

from rushlight._errors import Unsupported

_OLDEST_TORCH = (2, 6)


def check_torch() -> None:
    """Raises for a PyTorch that is too old, before anything trips over what it lacks."""
    # It has no version yet while it is being imported.
    version = getattr(sys.modules.get("torch"), "__version__", None)
    if version is not None and _is_too_old(str(version)):
        oldest = ".".join(map(str, _OLDEST_TORCH))
        raise Unsupported(f"Rushlight needs PyTorch {oldest} or newer, but this is PyTorch {version}")


@functools.cache
def _is_too_old(version: str) -> bool:
    numbers = re.match(r"(\d+)\.(\d+)", version)
    return numbers is not None and (int(numbers[1]), int(numbers[2])) < _OLDEST_TORCH
