"""A generator of compiled code's, as Python sees it."""

from __future__ import annotations

import collections.abc
import sys
from collections.abc import Callable
from typing import Any

from rushlight import _native


class Generator(collections.abc.Generator[Any, Any, Any]):
    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle
        self._methods: dict[str, Any] = {name: handle.method(name) for name in ("send", "throw", "__result__")}

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self._methods.clear()
            self._handle.clear()

    def send(self, value: Any) -> Any:
        return self._resume("send", value)

    def throw(self, error: Any, *_: Any) -> Any:
        return self._resume("throw", error)

    def _resume(self, method: str, argument: Any) -> Any:
        try:
            return self._methods[method](argument)
        except StopIteration:
            # An exception of the core's comes with only its message.
            raise StopIteration(self._methods["__result__"]()) from None

    def _to_core(self) -> _native.Handle:
        return self._handle
