"""Python's own parser, made safe for threads."""

from __future__ import annotations

import ast
from typing import Any


def parse(text: str, mode: str = "exec", type_comments: bool = False) -> Any:
    """Retries, since some versions of CPython fail if another thread parses meanwhile.

    A lock would not help, since other libraries call the parser too.
    """
    while True:
        try:
            return ast.parse(text, mode=mode, type_comments=type_comments)
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise
