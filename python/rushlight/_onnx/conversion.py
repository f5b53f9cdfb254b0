"""A call of a compiled program as an ONNX model."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from rushlight import _native
from rushlight._errors import Error
from rushlight._onnx import ir
from rushlight._onnx.arithmetic import cast
from rushlight._onnx.checks import after_checks, start_checks
from rushlight._onnx.graph import CURRENT, Graph, Scope, constant, current, declare, shape_of
from rushlight._onnx.interpreter import RESULT, Interpreter
from rushlight._onnx.memory import contents, hold
from rushlight._onnx.structures import array_of, is_array, leaves
from rushlight._onnx.values import Raised, Refusal, TensorList, Value, dtype_of
from rushlight._onnx.writing import Writer


@dataclass
class Input:
    name: str
    example: Any
    labels: dict[int, str]  # of its dynamic axes


@dataclass
class Converted:
    model: onnx.ModelProto
    warnings: list[str]
    is_random: bool


def _run(body: ir.Block, constants: list[Any], inputs: list[Input]) -> list[Value]:
    graph = current()
    declared = []
    start_checks()
    for index, given in enumerate(inputs):
        dims = [None if axis in given.labels else size for axis, size in enumerate(given.example.shape)]
        declared.append(declare(given.name, given.example.dtype, dims, given.example.shape))
        graph.axes.update({declared[-1].dims[axis].name: (index, axis) for axis in given.labels})
        graph.root.variables[f"input{index}"] = hold(declared[-1], owner=f"its input `{given.name}`")

    @functools.cache
    def held(index: int) -> Any:
        if not is_array(constants[index]):
            return constants[index]
        constants[index] = array_of(constants[index])
        return hold(constant(constants[index]), owner="a buffer or a global, as a module does until you call eval()")

    Interpreter(held).run(body)
    return declared


def _outputs(names: Sequence[str] | None, taken: list[str]) -> dict[str, Value | TensorList]:
    found = [(path, leaf) for path, leaf in leaves(contents(current().root.variables[RESULT])) if leaf is not None]
    if not found:
        raise Refusal("it returns no tensor")
    if names is None:
        spelled = [
            "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path))) for path, _ in found
        ]
        names = [f"output_{name}" if name in taken else name for name in spelled]
    if len(names) != len(found):
        raise ValueError(f"output_names has {len(names)} names, but the program gives {len(found)} results")
    if len({*names, *taken}) < len(names) + len(taken):
        raise ValueError(f"the names of the inputs and the outputs must all differ, but are {[*taken, *names]}")
    outputs: dict[str, Value | TensorList] = {}
    for name, (_, leaf) in zip(names, found, strict=True):
        if isinstance(leaf, TensorList):
            raise Refusal("it returns a list whose length depends on the inputs: stack it")
        if not isinstance(leaf, (Value, int, float)) or getattr(leaf, "is_complex", False):
            raise Refusal("it returns something other than real tensors and numbers")
        value = after_checks(cast(leaf, dtype_of(leaf)))
        outputs[name] = value.having(dims=tuple(shape_of(value)))
    return outputs


def convert(
    program: _native.Handle,
    arguments: tuple[Any, ...],
    inputs: list[Input],
    output_names: Sequence[str] | None,
    opset: int,
    may_fix_axes: bool,
) -> Converted:
    """The axes that turn out to have one size only are dropped from `inputs`, and the program is run anew."""
    body, fixed_values = _native.flatten_call(program, arguments)
    constants = list(fixed_values)
    warnings = []
    while True:
        root = Scope()
        graph = Graph(opset, root, root)
        token = CURRENT.set(graph)
        try:
            declared = _run(body, constants, inputs)
            outputs = _outputs(output_names, [given.name for given in inputs])
        except (Refusal, Raised) as ending:
            if not graph.pinned:
                lead = "for all such inputs, " if isinstance(ending, Raised) else ""
                place = "" if ending.place in str(ending) else ending.place
                raise Error(f"this cannot be exported to ONNX: {lead}{ending}\n{place}".rstrip()) from None
        finally:
            CURRENT.reset(token)
        for (index, axis), (reason, is_news) in graph.pinned.items():
            subject = f"axis {axis} of `{inputs[index].name}`"
            if not may_fix_axes:
                raise Error(f"{subject} cannot be dynamic, since {reason}")
            del inputs[index].labels[axis]
            if is_news:
                warnings.append(f"{subject} is fixed at {inputs[index].example.shape[axis]}, since {reason}")
        if not graph.pinned:
            writer = Writer(graph)
            labels = {name: inputs[index].labels[axis] for name, (index, axis) in graph.axes.items()}
            model = writer.model(declared, outputs, labels)
            return Converted(model, [*warnings, *reversed(writer.warnings)], graph.is_random)
