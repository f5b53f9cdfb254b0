"""A generator of compiled code's, as Python sees it."""

from __future__ import annotations

import collections.abc
from typing import Any

from rushlight import _native


class Generator(collections.abc.Generator[Any, Any, None]):
    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle
        self._methods: dict[str, Any] = {name: handle.method(name) for name in ("send", "throw")}

    def send(self, value: Any) -> Any:
        return self._methods["send"](value)

    def throw(self, error: Any, *_: Any) -> Any:
        return self._methods["throw"](error)

    def _to_core(self) -> _native.Handle:
        return self._handle
