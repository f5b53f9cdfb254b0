"""Functions that we write for compiled code to call."""

from __future__ import annotations

import itertools
import linecache
from typing import Any

from rushlight._errors import Error

# The names of the operators that functions stand for, by id, since not every callable can be hashed.
OPERATORS: dict[int, str] = {}
_numbers = itertools.count(1)


def primitive(name: str) -> Any:
    """A function that only compiled code can call, where it is the operator prim::name."""

    def placeholder(*args: Any, **kwargs: Any) -> Any:
        raise Error(f"{name} cannot run in Python")

    placeholder.__name__ = name
    OPERATORS[id(placeholder)] = f"prim::{name}"
    return placeholder


def define(name: str, parameters: str, body: list[str], names: dict[str, Any] | None = None) -> Any:
    """A function whose source can be found. `names` are its globals."""
    lines = [f"def {name}({parameters}):\n", *(f"    {line}\n" for line in body or ["pass"])]
    return define_all("".join(lines), {"__name__": __name__, **(names or {})}, name)[name]


def define_all(source: str, names: dict[str, Any], title: str = "definition") -> dict[str, Any]:
    """The functions in a source string, by name."""
    file = f"<rushlight {title} {next(_numbers)}>"
    linecache.cache[file] = (0, None, source.splitlines(keepends=True), file)
    made: dict[str, Any] = {}
    exec(compile(source, file, "exec", dont_inherit=True), names, made)
    return {name: value for name, value in made.items() if callable(value)}
