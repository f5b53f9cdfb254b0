"""What is compiled in place of Python's standard library, which is in C or leans on what we lack."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import gc
import itertools
import keyword
import operator
import os
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from rushlight._source.generated import OPERATORS, define, primitive
from rushlight._standins.inspections import copies_plainly, environment_values
from rushlight._standins.subclasses import builtin

allocate = primitive("allocate")
call_apart = primitive("call_apart")
memorize = primitive("memorize")
named_tuple = primitive("named_tuple")

_KEYWORDS = tuple(keyword.kwlist)
_Environment = type(os.environ)

OPERATORS.update(
    {
        id(object.__setattr__): "prim::store_attribute",
        id(object.__getattribute__): "prim::plain_attribute",
        id(object.__delattr__): "prim::remove_attribute",
        id(object.__new__): "prim::allocate",
        id(issubclass): "prim::issubclass",
    }
)

# Each takes `a`, and `b` if it mentions that.
_EXPRESSIONS = {
    "add": "a + b",
    "concat": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "truediv": "a / b",
    "floordiv": "a // b",
    "mod": "a % b",
    "pow": "a ** b",
    "matmul": "a @ b",
    "and_": "a & b",
    "or_": "a | b",
    "xor": "a ^ b",
    "lshift": "a << b",
    "rshift": "a >> b",
    "eq": "a == b",
    "ne": "a != b",
    "lt": "a < b",
    "le": "a <= b",
    "gt": "a > b",
    "ge": "a >= b",
    "is_": "a is b",
    "is_not": "a is not b",
    "contains": "b in a",
    "getitem": "a[b]",
    "neg": "-a",
    "pos": "+a",
    "invert": "~a",
    "inv": "~a",
    "not_": "not a",
    "truth": "bool(a)",
    "abs": "abs(a)",
    "index": "range(a).stop",
}


@functools.cache
def _operator(name: str) -> Any:
    if name in _EXPRESSIONS:
        text = _EXPRESSIONS[name]
        return define(name, "a, b" if "b" in text.split() or "[b]" in text else "a", [f"return {text}"])
    if name[0] == "i" and (text := _EXPRESSIONS.get(name[1:]) or _EXPRESSIONS.get(f"{name[1:]}_", "")):
        return define(name, "a, b", [f"a {text.split()[1]}= b", "return a"])
    return None


def _set_item(container: Any, key: Any, value: Any) -> None:
    container[key] = value


def _item_getter(*keys: Any) -> Any:
    return lambda value: value[keys[0]] if len(keys) == 1 else tuple([value[key] for key in keys])


def _attribute_getter(*paths: str) -> Any:
    def read(value: Any, path: str) -> Any:
        for name in path.split("."):
            value = getattr(value, name)
        return value

    return lambda value: read(value, paths[0]) if len(paths) == 1 else tuple([read(value, path) for path in paths])


def _method_caller(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return lambda value: getattr(value, name)(*args, **kwargs)


class _Partial:
    """Making a real one takes Python. To `isinstance` it is one, and Python gets one in its place."""

    _rushlight_stand_in = True

    def __init__(self, function: Any, args: Any, keywords: Any) -> None:
        self.func, self.args, self.keywords = function, args, keywords

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return functools.partial

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call_partial(self.func, self.args, self.keywords, *args, **kwargs)

    def _for_python(self) -> Any:
        args = [_PLACEHOLDER if item is _placeholder else item for item in self.args]
        return functools.partial(self.func, *args, **self.keywords)


class _PartialWithGaps(_Partial):
    """A class apart, since `save` cannot tell which argument goes where once gaps are filled, and so keeps more."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call_with_gaps(self.func, self.args, self.keywords, *args, **kwargs)


def _make_partial(function: Any, /, *args: Any, **keywords: Any) -> Any:
    if _PLACEHOLDER_EXISTS:
        for item in args:
            if item is _placeholder:
                return _PartialWithGaps(function, args, keywords)
    return _Partial(function, args, keywords)


class MappingProxy:
    """Stands for a `types.MappingProxyType`, whose methods only Python could run."""

    _rushlight_stand_in = True

    def __init__(self, proxy: Any) -> None:
        [self._mapping] = gc.get_referents(proxy)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return types.MappingProxyType

    def __getitem__(self, key: Any) -> Any:
        return self._mapping[key]

    def __contains__(self, key: Any) -> bool:
        return key in self._mapping

    def __iter__(self) -> Any:
        return iter(self._mapping)

    def __reversed__(self) -> Any:
        return reversed(self._mapping)

    def __len__(self) -> int:
        return len(self._mapping)

    def __eq__(self, other: object) -> Any:
        return self._mapping == other

    def __or__(self, other: Any) -> Any:
        return self._mapping | other

    def __ror__(self, other: Any) -> Any:
        return other | self._mapping

    def __str__(self) -> str:
        return str(self._mapping)

    def __repr__(self) -> str:
        return f"mappingproxy({self._mapping!r})"

    def get(self, key: Any, default: Any = None) -> Any:
        return self._mapping.get(key, default)

    def keys(self) -> Any:
        return self._mapping.keys()

    def values(self) -> Any:
        return self._mapping.values()

    def items(self) -> Any:
        return self._mapping.items()

    def copy(self) -> Any:
        return self._mapping.copy()

    def _for_python(self) -> Any:
        return types.MappingProxyType(self._mapping)


def _call_partial(function: Any, first: Any, named: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*first, *args, **{**named, **kwargs})


def _placeholder() -> None:
    """Stands for functools.Placeholder, which is new in Python 3.14."""


def _call_with_gaps(function: Any, first: Any, named: Any, /, *args: Any, **kwargs: Any) -> Any:
    filled: Any = ()
    for item in first:
        if item is _placeholder:
            if not args:
                raise TypeError("missing positional arguments in 'partial' call")
            item, args = args[0], args[1:]
        filled = (*filled, item)
    return function(*filled, *args, **{**named, **kwargs})


_PLACEHOLDER = getattr(functools, "Placeholder", _placeholder)
_PLACEHOLDER_EXISTS = _PLACEHOLDER is not _placeholder


def _reduce(function: Any, iterable: Any, *initial: Any) -> Any:
    items = [*initial, *iterable]
    if len(items) == 0:
        raise TypeError("reduce() of empty iterable with no initial value")
    total = items[0]
    for item in items[1:]:
        total = function(total, item)
    return total


def _chain(*iterables: Any) -> Any:
    return _flatten(iterables)


def _flatten(iterables: Any) -> Any:
    for iterable in iterables:
        yield from iterable


def _count(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


def _repeat(object: Any, times: Any = None) -> Any:
    return (object for _ in _count()) if times is None else iter([object] * times)


def _cycle(iterable: Any) -> Any:
    seen = []
    for item in iterable:
        seen.append(item)
        yield item
    while seen:
        yield from seen


def _islice(iterable: Any, *bounds: Any) -> Any:
    part = slice(*bounds)
    start, step = part.start or 0, part.step or 1
    for index, item in zip(_count() if part.stop is None else range(part.stop), iterable, strict=False):
        if index >= start and (index - start) % step == 0:
            yield item


def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    total = initial
    if initial is not None:
        yield total
    for index, item in enumerate(iterable):
        total = item if index == 0 and initial is None else total + item if func is None else func(total, item)
        yield total


def _pairwise(iterable: Any) -> Any:
    previous: Any = ()
    for item in iterable:
        if previous:
            yield previous[0], item
        previous = (item,)


def _zip_longest(*iterables: Any, fillvalue: Any = None) -> Any:
    sources = [iter(iterable) for iterable in iterables]
    while True:
        row = [next(source, sources) for source in sources]
        if all(item is sources for item in row):
            return
        yield tuple([fillvalue if item is sources else item for item in row])


def _product(*iterables: Any, repeat: int = 1) -> Any:
    rows: Any = [()]
    for pool in [list(iterable) for iterable in iterables] * repeat:
        rows = [(*row, item) for row in rows for item in pool]
    return iter(rows)


def _selections(pool: list[Any], count: int, may_follow: Any) -> Any:
    rows: Any = [()]
    for _ in range(count):
        rows = [(*row, index) for row in rows for index in range(len(pool)) if may_follow(row, index)]
    return iter([tuple([pool[index] for index in row]) for row in rows])


def _combinations(iterable: Any, r: int) -> Any:
    return _selections(list(iterable), r, lambda row, index: not row or row[-1] < index)


def _permutations(iterable: Any, r: int | None = None) -> Any:
    pool = list(iterable)
    return _selections(pool, len(pool) if r is None else r, lambda row, index: index not in row)


class NullContext:
    def __init__(self, enter_result: Any = None) -> None:
        self.enter_result = enter_result

    def __enter__(self) -> Any:
        return self.enter_result

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        pass


class _Suppress:
    def __init__(self, kinds: Any) -> None:
        self.kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return isinstance(error, self.kinds)


class _GeneratorContext:
    def __init__(self, generator: Any) -> None:
        self.generator = generator

    def __enter__(self) -> Any:
        for value in self.generator:
            return value
        raise RuntimeError("generator didn't yield")

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        try:
            self.generator.send(None) if error is None else self.generator.throw(error)
        except StopIteration as stop:
            return stop is not error
        raise RuntimeError("generator didn't stop")


def _generator_context(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _GeneratorContext(function(*args, **kwargs))


def _fields(value: Any) -> Any:
    return tuple([field for field in value.__dataclass_fields__.values() if field._field_type.name == "_FIELD"])


def _replace(value: Any, /, **changes: Any) -> Any:
    kept = {field.name: getattr(value, field.name) for field in _fields(type(value)) if field.init}
    return type(value)(**{**kept, **changes})


def _plain(value: Any, named: bool) -> Any:
    if hasattr(value, "__dataclass_fields__"):
        parts = {field.name: _plain(getattr(value, field.name), named) for field in _fields(value)}
        return parts if named else tuple(parts.values())
    if isinstance(value, dict):
        return {key: _plain(item, named) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return _like(value, [_plain(item, named) for item in value])
    return _deepcopy(value)


def _like(sequence: Any, items: list[Any]) -> Any:
    return type(sequence)(*items) if hasattr(sequence, "_fields") else type(sequence)(items)


def _copy(x: Any) -> Any:
    if builtin(x) is not x:
        return _python_copy(x)
    if isinstance(x, (list, dict, set)):
        return x.copy()
    return x if x is None or isinstance(x, (int, float, str, tuple, frozenset)) else _python_copy(x)


def _deepcopy(x: Any, memo: Any = None) -> Any:
    return call_apart(_deepcopy_one, x, ({} if memo is None else memo,))


def _deepcopy_one(x: Any, memo: Any) -> Any:
    """Its primitives let `save` follow each part by itself (vm/flow_copies.cpp)."""
    if builtin(x) is not x:
        return _python_deepcopy(x)
    if x is None or isinstance(x, (int, float, str, type)):
        return x
    if id(x) in memo:
        return memo[id(x)]
    result: Any
    if type(x) is list:
        memorize(memo, id(x), result := [])
        result.extend([call_apart(_deepcopy_one, item, (memo,)) for item in x])
    elif isinstance(x, (dict, set)):
        memorize(memo, id(x), result := x.copy())
        for key in x if isinstance(x, dict) else ():
            call_apart(_deepcopy_item, key, (x, result, memo))
    elif isinstance(x, tuple):
        items = [call_apart(_deepcopy_one, item, (memo,)) for item in x]
        is_same = all(new is old for new, old in zip(items, x, strict=True))
        result = x if is_same else tuple(items) if type(x) is tuple else named_tuple(type(x), *items)
    elif copies_plainly(type(x)):
        memorize(memo, id(x), result := allocate(type(x)))
        for name in x.__dict__:
            call_apart(_deepcopy_item, name, (x.__dict__, result.__dict__, memo))
    else:
        memorize(memo, id(x), result := _python_deepcopy(x))
    return result


def _deepcopy_item(key: Any, source: Any, target: Any, memo: Any) -> None:
    target[key] = call_apart(_deepcopy_one, source[key], (memo,))


def _left_to_python(function: Any) -> Any:
    """The function again, with no stand-in."""
    return types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)


_python_copy, _python_deepcopy = _left_to_python(copy.copy), _left_to_python(copy.deepcopy)


def _walk_sequence(self: Any) -> Any:
    for index in _count():
        try:
            item = self[index]
        except IndexError:
            return
        yield item


def _mapping_get(self: Any, key: Any, default: Any = None) -> Any:
    # Its KeyError would come from Python, and keep the call from being replayed.
    if type(self) is _Environment:
        return (*environment_values(self, key), default)[0]
    try:
        return self[key]
    except KeyError:
        return default


def _mapping_has(self: Any, key: Any) -> bool:
    return _mapping_get(self, key, _mapping_has) is not _mapping_has


def _init_namespace(self: Any, /, **attributes: Any) -> None:
    for name, value in attributes.items():
        setattr(self, name, value)


def _show_namespace(self: Any) -> str:
    return "namespace(" + ", ".join([f"{name}={value!r}" for name, value in vars(self).items()]) + ")"


def _call_alias(alias: Any, /, *args: Any, **kwargs: Any) -> Any:
    return typing.get_origin(alias)(*args, **kwargs)


_FUNCTIONS = {
    id(function): stand_in
    for function, stand_in in (
        (vars, lambda value: value.__dict__),
        (object.__init__, lambda self: None),
        (types.GenericAlias.__call__, _call_alias),
        (type(typing.Sequence).__call__, _call_alias),
        (operator.setitem, _set_item),
        (functools.reduce, _reduce),
        (functools.wraps, lambda wrapped: lambda wrapper: wrapper),
        (copy.copy, _copy),
        (copy.deepcopy, _deepcopy),
        (dataclasses.fields, _fields),
        (dataclasses.replace, _replace),
        (dataclasses.asdict, lambda value: _plain(value, True)),
        (dataclasses.astuple, lambda value: _plain(value, False)),
        (dataclasses.is_dataclass, lambda value: hasattr(value, "__dataclass_fields__")),
        (Sequence.__iter__, _walk_sequence),
        (Sequence.__contains__, lambda self, value: value in iter(self)),
        (Mapping.get, _mapping_get),
        (Mapping.__contains__, _mapping_has),
        (keyword.iskeyword, lambda word: word in _KEYWORDS),
        (types.SimpleNamespace.__init__, _init_namespace),
        (types.SimpleNamespace.__repr__, _show_namespace),
        (types.SimpleNamespace.__eq__, lambda a, b: isinstance(b, types.SimpleNamespace) and vars(a) == vars(b)),
    )
}

# What is called in place of a class.
CONSTRUCTORS: dict[Any, Any] = {
    contextlib.nullcontext: lambda enter_result=None: NullContext(enter_result),
    contextlib.suppress: lambda *kinds: _Suppress(kinds),
    functools.partial: _make_partial,
    itertools.accumulate: _accumulate,
    itertools.chain: _chain,
    itertools.combinations: _combinations,
    itertools.count: _count,
    itertools.cycle: _cycle,
    itertools.islice: _islice,
    itertools.pairwise: _pairwise,
    itertools.permutations: _permutations,
    itertools.product: _product,
    itertools.repeat: _repeat,
    itertools.starmap: lambda function, iterable: (function(*row) for row in iterable),
    itertools.zip_longest: _zip_longest,
    operator.attrgetter: _attribute_getter,
    operator.itemgetter: _item_getter,
    operator.methodcaller: _method_caller,
}

_CONTEXT_MANAGER = contextlib.contextmanager(_count).__code__


def stand_in(value: Any) -> tuple[Any, ...] | None:
    """A function, and the arguments that go before those of a call."""
    if id(value) in _FUNCTIONS:
        return (_FUNCTIONS[id(value)],)
    if type(value) is functools.partial:
        has_gaps = any(item is _PLACEHOLDER for item in value.args)
        return _call_with_gaps if has_gaps else _call_partial, value.func, value.args, value.keywords
    if value is _PLACEHOLDER and value is not _placeholder:
        return (_placeholder,)
    if isinstance(value, types.FunctionType) and value.__code__ is _CONTEXT_MANAGER:
        return _generator_context, vars(value)["__wrapped__"]
    if isinstance(value, types.BuiltinFunctionType):
        if value == itertools.chain.from_iterable:
            return (_flatten,)
        if value.__module__ == "_operator" and _operator(value.__name__):
            return (_operator(value.__name__),)
    return None
