"""Annotations as text that the core can read, with aliases, strings, type comments and named tuples resolved."""

from __future__ import annotations

import ast
import collections.abc
import contextlib
import inspect
import re
import sys
import textwrap
import types
import typing
from typing import Any

from rushlight._source import finding, syntax

_SIMPLE = {int: "int", float: "float", bool: "bool", str: "str", type(None): "NoneType"}
_TORCH_NAMES = {"dtype": "dtype", "device": "Device", "Size": "Tuple[int, ...]"}
_GENERIC: dict[object, str] = {
    list: "List",
    collections.abc.Sequence: "List",
    dict: "Dict",
    collections.OrderedDict: "Dict",
    tuple: "Tuple",
    typing.Union: "Union",
    types.UnionType: "Union",
}
_DEEPEST = 16

# Where a compiled module keeps the (name, type) of each attribute that was given as an Attribute.
STATED_TYPES = "_rushlight_stated_types"


def annotations_of(owner: Any) -> dict[str, Any]:
    """A function's or a class's own annotations. They may use undefined names, as under TYPE_CHECKING."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return dict(annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF))
    own = vars(owner).get("__annotations__") if isinstance(owner, type) else getattr(owner, "__annotations__", None)
    return own if isinstance(own, dict) else {}


def signature_of(function: Any) -> inspect.Signature:
    """Like inspect.signature, which from Python 3.14 on would raise for an undefined name in an annotation."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def parameter_types(function: types.FunctionType) -> dict[str, str]:
    """For the parameters whose types are stated and can be resolved."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    stated = _shared_by_overloads(function) | _type_comments(function) | annotations_of(function)
    cells = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the cell is still empty
            cells[name] = cell.cell_contents
    scope = collections.ChainMap(cells, function.__globals__)
    return {name: text for name in names if name in stated and (text := _text(stated[name], scope)) != "Any"}


def attribute_types(cls: Any) -> tuple[dict[str, str], frozenset[str]]:
    """The types that a class declares for its attributes, and those of them that are Final."""
    texts, final = {}, set()
    for base in reversed(cls.__mro__):
        if (base.__module__, base.__name__) == ("torch.nn.modules.module", "Module"):
            continue
        scope = vars(sys.modules[base.__module__]) if base.__module__ in sys.modules else {}
        for name, stated in annotations_of(base).items():
            texts[name] = _text(stated, scope)
            if re.match(r"([\w.]+\.)?Final\b", str(getattr(stated, "__forward_arg__", stated))):
                final.add(name)
    return texts, frozenset(final)


def is_attribute(value: object) -> bool:
    """Whether it is an Attribute, of ours or of torch.jit's."""
    return isinstance(value, tuple) and type(value).__name__ in ("Attribute", "_Attribute") and hasattr(value, "type")


def stated_types(module: object) -> tuple[tuple[str, str], ...]:
    scope = getattr(sys.modules.get(type(module).__module__), "__dict__", {})
    return tuple((name, _text(value.type, scope)) for name, value in vars(module).items() if is_attribute(value))


def _shared_by_overloads(function: types.FunctionType) -> dict[str, Any]:
    overloads = [annotations_of(overload) for overload in getattr(typing, "get_overloads", lambda _: [])(function)]
    first = overloads[0] if overloads else {}
    return {name: stated for name, stated in first.items() if all(other.get(name) == stated for other in overloads)}


def _type_comments(function: types.FunctionType) -> dict[str, str]:
    if annotations_of(function) or not finding.has_source(function):
        return {}
    text = finding.find_source(function).text
    if "type:" not in text:
        return {}
    try:
        node = syntax.parse(textwrap.dedent(text), type_comments=True).body[0]
        if not isinstance(node, ast.FunctionDef):
            return {}
        parameters = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
        stated = {parameter.arg: parameter.type_comment for parameter in parameters if parameter.type_comment}
        given = syntax.parse(node.type_comment, mode="func_type").argtypes if node.type_comment else []
    except SyntaxError:
        return {}
    # A method's comment may leave out self.
    pairs = zip(reversed(parameters), reversed(given), strict=False)
    return {parameter.arg: ast.unparse(comment) for parameter, comment in pairs} | stated


def _text(annotation: Any, scope: collections.abc.Mapping[str, Any], depth: int = 0) -> str:
    def inner(part: Any) -> str:
        return "..." if part is ... else _text(part, scope, depth + 1)

    if depth > _DEEPEST:
        return "Any"
    if isinstance(annotation, (str, typing.ForwardRef)):
        torch = sys.modules.get("torch")
        fallback = vars(typing) | ({"torch": torch, "Tensor": torch.Tensor} if torch else {})
        try:
            resolved = eval(annotation if isinstance(annotation, str) else annotation.__forward_arg__, fallback, scope)
        except Exception:
            return "Any"
        return inner(resolved)
    if type(annotation).__name__ == "TypeAliasType":  # of a `type` statement, which is evaluated only now
        with contextlib.suppress(NameError):
            return inner(annotation.__value__)
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Final, typing.Annotated):
        return inner(parts[0])
    if origin in _GENERIC and parts:
        return f"{_GENERIC[origin]}[{', '.join(map(inner, parts))}]"
    cls = type(None) if annotation is None else origin or annotation
    if not isinstance(cls, type) or cls in (object, Any):
        return "Any"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        declared = attribute_types(cls)[0]
        fields = ", ".join(f"{field!r}: {declared.get(field, 'Tensor')}" for field in cls._fields)
        return f"NamedTuple[{cls.__name__!r}, {{{fields}}}]"
    if any((base.__module__, base.__name__) == ("torch", "Tensor") for base in cls.__mro__):
        return "Tensor"
    if cls.__module__ == "torch" and cls.__name__ in _TORCH_NAMES:
        return _TORCH_NAMES[cls.__name__]
    return _SIMPLE.get(cls) or _GENERIC.get(cls) or (cls.__name__ if cls.__name__.isidentifier() else "Any")
