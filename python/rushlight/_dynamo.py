"""Keeps torch.compile out of compiled code: it breaks its graph around such a call."""

from __future__ import annotations

import sys
from typing import Any


def is_in_dynamo() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def call_untraced(compiled: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from rushlight._untraced import untraced

    return untraced(compiled, args, kwargs)
