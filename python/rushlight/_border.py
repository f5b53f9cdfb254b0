"""Everything in Python that the core calls."""

from __future__ import annotations

import builtins
import collections
import functools
import sys
import warnings
from typing import Any

from rushlight._classify import (
    builtin_named,
    classify,
    is_constant,
    is_subclass,
    loaded_torch,
    native_array,
    operator_of,
)
from rushlight._errors import Unsupported, make_exception
from rushlight._generator import Generator
from rushlight._host import (
    custom_operator,
    data_attribute,
    host_operator,
    is_operand,
    on_arrays,
    overrides_functions,
    refuse_torch_tracers,
    sparse_parts,
    warn_of_foreign_tensors,
    why_foreign,
)
from rushlight._modules.native import wrap
from rushlight._outline import outline_of
from rushlight._packed import make_packed, make_quantized, packed_parts, quantized_parts
from rushlight._source.annotation_text import parameter_types
from rushlight._source.finding import default_values, enclosing_class, find_source, may_define
from rushlight._standins.classes import (
    allocate,
    attribute_reader,
    class_subscript,
    constructor_of,
    descriptor_writer,
    find_inherited,
    own_new,
    special_method,
    tuple_method,
    write_own_way,
)
from rushlight._standins.imports import importer_for
from rushlight._standins.inspections import default_of_variable, levels_of_logger, log_by_name
from rushlight._standins.subclasses import builtin_of, fill

__all__ = [
    "Generator",
    "Unsupported",
    "allocate",
    "attribute_reader",
    "builtin_named",
    "builtin_of",
    "class_subscript",
    "classify",
    "constructor_of",
    "custom_operator",
    "data_attribute",
    "default_of_variable",
    "default_values",
    "descriptor_writer",
    "enclosing_class",
    "fill",
    "find_inherited",
    "find_source",
    "host_operator",
    "importer_for",
    "is_constant",
    "is_operand",
    "is_subclass",
    "levels_of_logger",
    "log_by_name",
    "make_exception",
    "make_packed",
    "make_quantized",
    "may_define",
    "native_array",
    "on_arrays",
    "operator_of",
    "outline_of",
    "overrides_functions",
    "own_new",
    "packed_parts",
    "parameter_types",
    "quantized_parts",
    "refuse_torch_tracers",
    "sparse_parts",
    "special_method",
    "tuple_method",
    "warn_of_foreign_tensors",
    "why_foreign",
    "wrap",
    "write_own_way",
]


def __getattr__(name: str) -> Any:
    """The core asks for these only once torch has been imported."""
    if name not in (
        "BUFFER_HOOKS",
        "DTYPE_CODES",
        "GLOBAL_HOOKS",
        "draw_seed",
        "fix_memory",
        "has_backward_hooks",
        "seed_generator",
        "view_of",
    ):
        raise AttributeError(name)
    from rushlight._standins import pytorch

    return globals().setdefault(name, getattr(pytorch, name))


def make_dtype(name: str, for_torch: bool) -> Any:
    if for_torch:
        return getattr(loaded_torch(), name)
    if name.startswith("q"):  # NumPy has no quantized dtypes
        return getattr(loaded_torch(), name, name)
    import numpy

    return numpy.dtype(name)


def make_number(plain: Any, kind: str, torch_name: str) -> Any:
    if torch_name:
        return getattr(loaded_torch(), torch_name, plain)
    import numpy

    return numpy.dtype(kind.removeprefix("numpy.")).type(plain)


def make_device(name: str, for_torch: bool) -> Any:
    return loaded_torch().device(name) if for_torch else name


@functools.cache
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name.rpartition(".")[2], fields, rename=True)


def make_named_tuple(cls: Any, name: str, fields: tuple[str, ...], items: list[Any]) -> Any:
    if cls is None and loaded_torch() is not None:
        cls = getattr(loaded_torch().return_types, name, None)
    cls = cls or _named_tuple_class(name, fields)
    return cls._make(items) if hasattr(cls, "_make") else cls(items)


_warned: set[tuple[str, str, int]] = set()


_DEEPEST_LEVEL = 1 << 20
_registries: dict[str, dict[Any, Any]] = collections.defaultdict(dict)


def warn_at(message: str, category: Any, level: int, places: list[tuple[str, int, str]]) -> None:
    """`places` are the lines of the compiled calls, innermost first. A saved program has only a category's name."""
    if isinstance(category, str):
        category = getattr(builtins, category.rpartition(".")[2], None)
    if not isinstance(category, type) or not issubclass(category, Warning):
        category = UserWarning
    if max(level, 1) > len(places):
        # Past this function, and the wrapper that Python has called.
        warnings.warn(message, category, stacklevel=min(max(level, 1) - len(places) + 2, _DEEPEST_LEVEL))
        return
    file, line, _ = places[max(level, 1) - 1]
    warnings.warn_explicit(message, category, file, line, _module_in(file), _registries[file])


@functools.lru_cache(maxsize=256)
def _module_in(file: str) -> str:
    owners = (
        name for name, module in list(sys.modules.items()) if getattr(module, "__dict__", {}).get("__file__") == file
    )
    return next(owners, file)


def warn_of_host_call(what: str, file: str, line: int) -> None:
    if (what, file, line) not in _warned:
        _warned.add((what, file, line))
        warnings.warn_explicit(f"{what}, so Python runs it", RuntimeWarning, file, line)
