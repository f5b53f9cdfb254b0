"""Python's own parser, made safe for threads."""

from __future__ import annotations

import ast
from typing import Any


def parse(text: str, mode: str = "exec", type_comments: bool = False) -> Any:
    """Some versions of CPython fail if another thread parses meanwhile. A lock would bind only our own threads."""
    while True:
        try:
            return ast.parse(text, mode=mode, type_comments=type_comments)
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise
