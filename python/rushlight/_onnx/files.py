"""Names the inputs, and writes a file that has passed its checks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from rushlight import _native
from rushlight._errors import Error
from rushlight._onnx.comparison import compare
from rushlight._onnx.conversion import Input, convert
from rushlight._onnx.structures import array_of, is_array, leaves, with_arrays
from rushlight._onnx.values import Refusal

_OPSETS = range(18, 24)
# Protocol buffers end at 2 GiB.
_LARGEST_INLINE = 2**31 - 2**26


def _checked_names(argument: str, names: Sequence[str] | None) -> None:
    if names is not None and (
        isinstance(names, str) or not all(isinstance(n, str) and n[:1] not in "/" for n in names)
    ):
        raise ValueError(f"{argument} takes a list of names that are not empty and do not start with a slash")


def _inputs(
    arguments: tuple[Any, ...], names: Sequence[str] | None, dynamic_axes: Mapping[str, Iterable[int]] | None
) -> list[Input]:
    try:
        examples = [array_of(leaf) for _, leaf in leaves(arguments) if is_array(leaf)]
    except Refusal as refusal:
        raise Error(f"this cannot be exported to ONNX: {refusal}") from None
    if names is None:
        names = ["input"] if len(examples) == 1 else [f"input_{index}" for index in range(len(examples))]
    if len(names) != len(examples):
        raise ValueError(f"input_names has {len(names)} names, but the example has {len(examples)} tensors")
    for name in dynamic_axes or ():
        if name not in names:
            raise ValueError(f"dynamic_axes names {name!r}, but the inputs are {list(names)}")
    inputs = []
    for name, example in zip(names, examples, strict=True):
        axes = range(example.ndim) if dynamic_axes is None else dynamic_axes.get(name, ())
        labels = {}
        for axis in axes:
            if not isinstance(axis, int) or not -example.ndim <= axis < example.ndim:
                raise ValueError(f"dynamic_axes gives {name!r} the axis {axis!r}, but it has {example.ndim} axes")
            place = axis % example.ndim
            labels[place] = str(axes[axis]) if isinstance(axes, Mapping) else f"{name}_{place}"
        inputs.append(Input(name, example, labels))
    return inputs


def _take_large_weights(model: onnx.ModelProto, path: str) -> dict[str, bytes]:
    """If the weights are too many for one file, takes them out of the model, which then looks for them in path.data."""
    if sum(len(weight.raw_data) for weight in model.graph.initializer) <= _LARGEST_INLINE:
        return {}
    folder = os.path.realpath(os.path.dirname(path))
    if folder == "/dev" or folder.startswith("/proc/") or (os.path.exists(path) and not os.path.isfile(path)):
        raise Error(f"the weights need a second file beside {path!r}, so that must name an ordinary file")
    weights, offset = {}, 0
    for weight in model.graph.initializer:
        # Shape inference reads the small ones.
        if len(data := weight.raw_data) > 1024:
            onnx.external_data_helper.set_external_data(weight, f"{os.path.basename(path)}.data", offset, len(data))
            weight.ClearField("raw_data")
            weights[weight.name] = data
            offset += len(data)
    return weights


def _with_weights_as_inputs(model: onnx.ModelProto, weights: Mapping[str, bytes]) -> bytes:
    """A form of the model that can be checked before any file exists."""
    if weights:
        original, model = model, onnx.ModelProto()
        model.CopyFrom(original)
        del model.graph.initializer[:]
        for weight in original.graph.initializer:
            if weight.name in weights:
                model.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
            else:
                model.graph.initializer.append(weight)
    return bytes(model.SerializeToString())


def export(
    compiled: Any,
    arguments: tuple[Any, ...],
    path: str,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    dynamic_axes: Mapping[str, Iterable[int]] | None,
    opset: int,
    check: bool,
) -> list[str]:
    """Returns warnings."""
    if opset not in _OPSETS:
        raise ValueError(f"opset must be from {_OPSETS[0]} to {_OPSETS[-1]}, not {opset!r}")
    _checked_names("input_names", input_names)
    _checked_names("output_names", output_names)
    if any(getattr(leaf, "is_cuda", False) for _, leaf in leaves(arguments)):
        raise Error("export_onnx works on the CPU: move the module and the example inputs there")
    inputs = _inputs(arguments, input_names, dynamic_axes)
    arguments = with_arrays(arguments, (given.example for given in inputs))
    converted = convert(compiled._to_core(), arguments, inputs, output_names, opset, dynamic_axes is None)
    model = converted.model
    weights = _take_large_weights(model, path)
    checked = _with_weights_as_inputs(model, weights)
    try:
        onnx.checker.check_model(checked, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Error(f"the file is not written, since ONNX's checker refuses it: {error}") from None
    warnings = compare(checked, weights, compiled, arguments, inputs, converted) if check else []
    files = {os.fsencode(f"{path}.data"): list(weights.values())} if weights else {}
    files[os.fsencode(path)] = [model.SerializeToString() if weights else checked]
    _native.write_files(files)
    return converted.warnings + warnings
