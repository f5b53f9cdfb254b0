"""The ONNX graph in the making: its nodes, their shapes, and what is known where."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rushlight._onnx.folding import fold
from rushlight._onnx.values import INT64, DType, Refusal, Size, Sizes, TensorList, Value, example_of

_SMALL = 64


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    warning: str = ""  # for the user, if the node stays in the file


@dataclass(eq=False)
class Scope:
    """The main graph, a branch or a loop's body, with the program's state at its end."""

    nodes: list[Node] = field(default_factory=list)
    computed: dict[Any, list[Value]] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # the numbers that checks and branches have settled
    variables: dict[str, Any] = field(default_factory=dict)
    memory: dict[Any, Any] = field(default_factory=dict)

    def nested(self) -> Scope:
        return Scope([], dict(self.computed), dict(self.facts), dict(self.variables), dict(self.memory))


@dataclass(eq=False)
class Body:
    nodes: list[Node]
    inputs: Sequence[Value | TensorList]
    outputs: Sequence[Value | TensorList]


@dataclass(eq=False)
class Graph:
    opset: int
    root: Scope
    scope: Scope
    constants: dict[Any, Value] = field(default_factory=dict)
    axes: dict[str, tuple[int, int]] = field(default_factory=dict)  # the input and the axis that a size is of
    pinned: dict[tuple[int, int], tuple[str, bool]] = field(default_factory=dict)  # why, and whether that is news
    place: str = ""
    is_random: bool = False
    counter: Iterator[int] = field(default_factory=itertools.count)


CURRENT: contextvars.ContextVar[Graph] = contextvars.ContextVar("graph")
current = CURRENT.get


@contextlib.contextmanager
def inside(scope: Scope) -> Iterator[Scope]:
    graph = current()
    outer, graph.scope = graph.scope, scope
    try:
        yield scope
    finally:
        graph.scope = outer


def fresh_name(stem: str) -> str:
    return f"/{stem}_{next(current().counter)}"


def add_node(op: str, inputs: Sequence[Any], outputs: Sequence[str], **attributes: Any) -> Node:
    node = Node(op, ["" if value is None else value.name for value in inputs], list(outputs), attributes)
    while node.inputs and not node.inputs[-1]:
        node.inputs.pop()
    current().scope.nodes.append(node)
    return node


def constant(data: Any, dtype: DType | None = None) -> Value:
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype, copy=False)
    is_small = array.size <= _SMALL
    key = (array.dtype, array.shape, array.tobytes()) if is_small else id(array)
    constants = current().constants
    if key not in constants:
        constants[key] = Value(fresh_name("constant"), array.dtype, array.shape, array, array if is_small else None)
    return constants[key]


def settled(value: Any) -> Any:
    """A number as Python's own, where it is known."""
    if not isinstance(value, Value) or not value.is_number:
        return value
    return current().scope.facts.get(value.name, value) if value.constant is None else value.constant.item()


def shape_of(x: Value) -> list[Size]:
    return [settled(size) for size in x.dims]


def declare(name: str, dtype: DType, dims: Sequence[Size | None], examples: Sequence[int | None] = ()) -> Value:
    """The value that a node gives. The sizes that are None are measured from it."""
    value = Value(name, dtype)
    sizes = list(dims)
    for axis in (axis for axis, size in enumerate(dims) if size is None):
        row = Value(fresh_name("Shape"), INT64, (1,))
        example = np.asarray(examples[axis], INT64) if examples and examples[axis] is not None else None
        size = sizes[axis] = Value(fresh_name("size"), INT64, example=example, is_number=True, is_size=True)
        size.source = ("size", (row,))
        add_node("Shape", [value], [row.name], start=axis, end=axis + 1)
        add_node("Squeeze", [row, constant([0], INT64)], [size.name])
    value.dims = tuple(sizes)
    return value


def tensor_type(dtype: DType, dims: Sequence[int | str | None]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), dims)


def _infer(node: onnx.NodeProto, inputs: list[Value], on_example: bool) -> list[tuple[DType, list[Any] | None]]:
    types, data = {}, {}
    for value in inputs:
        sizes = [example_of(size) if on_example else getattr(size, "name", size) for size in shape_of(value)]
        types[value.name] = tensor_type(value.dtype, sizes)
        if value.example is not None and (on_example or value.constant is not None):
            data[value.name] = numpy_helper.from_array(value.example, value.name)
    schema = onnx.defs.get_schema(node.op_type, current().opset)
    found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
    results: list[tuple[DType, list[Any] | None]] = []
    for name in node.output:
        kind = found[name].tensor_type
        dims = [size.dim_value if size.HasField("dim_value") else size.dim_param for size in kind.shape.dim]
        results.append((helper.tensor_dtype_to_np_dtype(kind.elem_type), dims if kind.HasField("shape") else None))
    return results


def _example_shapes(node: onnx.NodeProto, inputs: list[Value]) -> list[list[int | None]]:
    try:
        found = _infer(node, inputs, on_example=True)
    except onnx.shape_inference.InferenceError:
        return [[] for _ in node.output]  # The example does not come this way.
    return [[size if isinstance(size, int) else None for size in dims or ()] for _, dims in found]


def emit_several(op: str, count: int, *inputs: Value | None, shape: Sizes | None = None, **attributes: Any) -> Any:
    """Adds a node. `shape` stands in for ONNX's inference, with None for the sizes that are to be measured."""
    graph = current()
    key = (op, tuple(getattr(value, "name", "") for value in inputs), repr(attributes))
    if op.startswith("Random"):
        graph.is_random = True
    elif key in graph.scope.computed:
        return graph.scope.computed[key]
    given = [value for value in inputs if value is not None]
    if (folded := fold(op, [value.constant for value in given], attributes)) is not None:
        graph.scope.computed[key] = [constant(folded)]
        return graph.scope.computed[key]

    node = add_node(op, inputs, [fresh_name(op) for _ in range(count)], **attributes)
    proto = helper.make_node(op, node.inputs, node.outputs, **attributes)
    try:
        found = _infer(proto, given, on_example=False)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Refusal(f"ONNX's {op} does not take these operands: {str(error).strip()}") from None
    named = {size.name: size for value in given for size in value.dims if isinstance(size, Value)}
    results = []
    for index, (dtype, inferred) in enumerate(found):
        if shape is None and inferred is None:
            raise Refusal(f"the rank that ONNX's {op} gives is not known")
        dims = [named.get(size) if isinstance(size, str) else size for size in inferred or ()]
        dims = dims if shape is None else list(shape)
        examples = _example_shapes(proto, given)[index] if any(size is None for size in dims) else []
        results.append(declare(node.outputs[index], dtype, dims, examples))
    results[0].source = (op, inputs)
    results[0].example = fold(op, [value.example for value in given], attributes)
    graph.scope.computed[key] = results
    return results


def emit(op: str, *inputs: Value | None, shape: Sizes | None = None, **attributes: Any) -> Value:
    result: Value = emit_several(op, 1, *inputs, shape=shape, **attributes)[0]
    return result
