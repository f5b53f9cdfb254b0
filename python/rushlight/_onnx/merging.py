"""Where paths meet: the form that two values have in common, and the ONNX values that carry what differs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import helper

from rushlight._onnx.arithmetic import cast
from rushlight._onnx.graph import add_node, declare, fresh_name, settled, shape_of
from rushlight._onnx.memory import Cell, Container, Tensor
from rushlight._onnx.shaping import filled
from rushlight._onnx.values import INT64, Lost, Refusal, TensorList, Value, dtype_of, is_same

ABSENT = object()  # a variable on a path that will not read it
_VARIES = object()
_CARRIED = ("tensor", "array", "number", "sequence")


@dataclass(frozen=True)
class Form:
    kind: str
    dtype: Any = None
    dims: tuple[Any, ...] = ()  # None where they vary
    keys: tuple[Any, ...] = ()
    items: tuple[Form, ...] = ()
    value: Any = _VARIES
    roots: frozenset[object] = field(default=frozenset(), compare=False)

    def leaves(self) -> Iterator[Form]:
        """The parts that vary and have memory, or that an ONNX value carries."""
        if self.value is _VARIES:
            yield self
            for item in self.items:
                yield from item.leaves()


def describe(value: Any) -> Form:
    value = settled(value)
    if isinstance(value, Tensor):
        if value.value.is_complex:
            return Form("complex tensor", value=value)
        return Form("tensor", value.value.dtype, tuple(shape_of(value.value)), value=value, roots=value.cell.roots)
    if isinstance(value, Container):
        return Form("container", items=(describe(value.cell.read()),), value=value, roots=value.cell.roots)
    if isinstance(value, TensorList):
        return Form("sequence", value.dtype, value.dims, value=value, roots=value.roots)
    if isinstance(value, Value) and not value.is_number:
        return Form("array", value.dtype, tuple(shape_of(value)), value=value)
    if isinstance(value, (Value, int, float)):
        return Form("number", dtype_of(value), value=value)
    if isinstance(value, dict):
        return Form("dict", keys=tuple(value), items=tuple(map(describe, value.values())), value=value)
    if isinstance(value, (list, tuple)):
        return Form(type(value).__name__, items=tuple(map(describe, value)), value=value)
    return Form("absent" if value is ABSENT else "None" if value is None else type(value).__name__, value=value)


def _loosened(form: Form) -> Form:
    """With nothing in it that belongs to one path."""
    if form.kind not in (*_CARRIED, "container", "dict", "list", "tuple") or isinstance(form.value, (int, float)):
        return form
    dims = tuple(size if isinstance(size, int) else None for size in form.dims)
    return replace(form, value=_VARIES, dims=dims, items=tuple(map(_loosened, form.items)))


def _as_sequence(forms: list[Form]) -> Form:
    parts = [part for form in forms for part in (form.items if form.kind == "list" else [form])]
    if any(part.kind not in ("tensor", "sequence") for part in parts):
        raise Refusal("the length of a list that holds no tensors depends on the inputs")
    joint = replace(parts[0], kind="sequence", value=_VARIES)
    for part in parts[1:]:
        joint = join(joint, replace(part, kind="sequence", value=_VARIES))
    return joint


def join(a: Form, b: Form) -> Form:
    if a.value is not _VARIES and is_same(a.value, b.value):
        return a
    if "absent" in (a.kind, b.kind):
        return _loosened(b if a.kind == "absent" else a)
    if "Lost" in (a.kind, b.kind):
        return a if a.kind == "Lost" else b
    if a.kind == b.kind == "str":
        return describe(Lost("it uses a text that depends on the inputs"))
    if a.kind == b.kind == "Immaterial" and a.value == b.value:
        return a
    if {a.kind, b.kind} == {"list", "sequence"} or (a.kind == b.kind == "list" and len(a.items) != len(b.items)):
        return _as_sequence([a, b])
    if a.kind != b.kind or a.kind not in (*_CARRIED, "container", "dict", "list", "tuple"):
        raise Refusal(f"whether a variable is a {a.kind} or another {b.kind} depends on the inputs")
    if a.dtype != b.dtype or len(a.dims) != len(b.dims) or len(a.items) != len(b.items) or a.keys != b.keys:
        aspect = "dtype" if a.dtype != b.dtype else "rank" if len(a.dims) != len(b.dims) else "length"
        raise Refusal(f"the {aspect} of a variable depends on the inputs")
    dims = tuple(x if is_same(x, y) else None for x, y in zip(a.dims, b.dims, strict=True))
    return Form(a.kind, a.dtype, dims, a.keys, tuple(map(join, a.items, b.items)), _VARIES, a.roots | b.roots)


def as_sequence(items: list[Any]) -> TensorList:
    form = _as_sequence([describe(items)])
    return TensorList(lower(form, items)[0].name, form.dtype, form.dims, len(items), form.roots)


def lower(form: Form, value: Any) -> list[Any]:
    """The ONNX values that carry what varies."""
    if form.value is not _VARIES:
        return []
    if form.kind == "sequence" and not isinstance(value, TensorList):
        result = TensorList(fresh_name("list"), form.dtype, form.dims, None)
        if value is ABSENT or not value:
            add_node("SequenceEmpty", [], [result.name], dtype=helper.np_dtype_to_tensor_dtype(form.dtype))
        else:
            add_node("SequenceConstruct", [item.read() for item in value], [result.name])
        return [result]
    if form.kind in _CARRIED and value is ABSENT:
        return [filled([size if isinstance(size, int) else 0 for size in form.dims], 0, form.dtype)]
    if form.kind in _CARRIED:
        return [value.read() if form.kind == "tensor" else cast(value, form.dtype) if form.kind == "number" else value]
    if value is ABSENT:
        parts = [ABSENT] * len(form.items)
    else:
        parts = [value.cell.read()] if form.kind == "container" else value.values() if form.kind == "dict" else value
    return [carrier for item, part in zip(form.items, parts, strict=True) for carrier in lower(item, part)]


def lift(form: Form, carriers: list[Any]) -> Any:
    """A value of that form. The new ONNX values that it is made of are added to `carriers`."""
    if form.value is not _VARIES:
        return form.value
    if form.kind == "sequence":
        length = Value(fresh_name("length"), INT64, is_number=True, is_size=True)
        carriers.append(TensorList(fresh_name("list"), form.dtype, form.dims, length, form.roots | {object()}))
        add_node("SequenceLength", carriers[-1:], [length.name])
        return carriers[-1]
    if form.kind in _CARRIED:
        value = declare(fresh_name(form.kind), form.dtype, form.dims)
        value.is_number = form.kind == "number"
        carriers.append(value)
        return Tensor(Cell(value, form.roots), value, value) if form.kind == "tensor" else value
    items = [lift(item, carriers) for item in form.items]
    if form.kind == "container":
        return Container(Cell(items[0], form.roots))
    return (
        dict(zip(form.keys, items, strict=True)) if form.kind == "dict" else items if form.kind == "list" else (*items,)
    )
