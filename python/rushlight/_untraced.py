"""Imported only under torch.compile, since this loads it."""

from __future__ import annotations

from typing import Any

import torch


@torch.compiler.disable  # type: ignore[untyped-decorator]
def untraced(compiled: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return compiled(*args, **kwargs)
