"""Functions that we write for compiled code to call."""

from __future__ import annotations

import inspect
import itertools
import linecache
from typing import Any

from rushlight._errors import Error
from rushlight._source.annotation_text import annotations_of, signature_of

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


def left_to_python(function: Any) -> Any:
    """For the stand-in of a function that is written in C: a way to fall back on that function."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    vars(call)["_rushlight_host_reason"] = f"{function.__name__} is not written in Python"
    return call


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


def caller_of(decorated: Any) -> Any:
    """A function that only calls a decorated one, and has the parameters of the function inside it."""
    inner, signature = inspect.unwrap(decorated), signature_of(decorated)
    bare = [part.replace(default=part.empty, annotation=part.empty) for part in signature.parameters.values()]
    passed = [f"{part}={part}" if part.kind is part.KEYWORD_ONLY else str(part) for part in bare]
    name = inner.__name__ if inner.__name__.isidentifier() else "function"
    names = {**getattr(inner, "__globals__", {}), "_decorated": decorated}
    caller = define(name, str(inspect.Signature(bare))[1:-1], [f"return _decorated({', '.join(passed)})"], names)
    for attribute in ("__defaults__", "__kwdefaults__"):
        setattr(caller, attribute, getattr(inner, attribute, None))
    caller.__annotations__ = annotations_of(inner)
    return caller
