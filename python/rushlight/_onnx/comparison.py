"""Runs a new file in ONNX Runtime beside the program that it was made from, at the example's shapes and at others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from rushlight._errors import Error
from rushlight._onnx.checks import CHECK_PREFIX
from rushlight._onnx.conversion import Converted, Input
from rushlight._onnx.structures import array_of, is_array, leaves, with_arrays

# Shares of the largest value. Rounding stays far below them, and a wrong mapping far above.
_TOLERANCES = {2: 5e-2, 4: 2e-3, 8: 1e-5}


def _grown(given: Input, only_first: bool) -> Any:
    """Repeating the example keeps its values valid, and doubling keeps its sizes divisible."""
    array = given.example
    for axis in given.labels:
        size = array.shape[axis]
        if size and (axis == 0 or not only_first):
            array = np.take(array, np.arange(size + 1 if axis == 0 else 2 * size) % size, axis)
    if array.dtype.kind == "f" and array is not given.example:
        # Runtimes may order equal elements as they like.
        array = array * np.random.default_rng(0).uniform(0.5, 1, array.shape).astype(array.dtype)
    return array


def _other_inputs(inputs: list[Input]) -> Iterator[list[Any]]:
    for only_first in (False, True):
        arrays = [_grown(given, only_first) for given in inputs]
        if any(array.shape != given.example.shape for array, given in zip(arrays, inputs, strict=True)):
            yield arrays


def _difference(found: Any, expected: Any) -> str | None:
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return f"is {found.dtype} {list(found.shape)}, and not {expected.dtype} {list(expected.shape)}"
    if expected.dtype.kind != "f":
        return None if np.array_equal(found, expected) else f"differs in {np.sum(found != expected)} elements"
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    is_close = np.isclose(found, expected, 0, _TOLERANCES[expected.itemsize] * max(largest, 1e-3), equal_nan=True)
    return None if is_close.all() else f"is off by {np.abs(found - expected)[~is_close].max():.3g} in {largest:.3g}"


def compare(
    model: bytes,
    weights: dict[str, bytes],
    compiled: Any,
    arguments: tuple[Any, ...],
    inputs: list[Input],
    converted: Converted,
) -> list[str]:
    """Raises if the two differ. Returns warnings. `weights` are those that the model takes as inputs."""
    try:
        import onnxruntime
    except ImportError:
        return []
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base of their own.
        return [f"the file was not compared with the program, since ONNX Runtime does not load it: {error}"]
    fixed = {
        weight.name: np.frombuffer(
            weights[weight.name], onnx.helper.tensor_dtype_to_np_dtype(weight.data_type)
        ).reshape(weight.dims)
        for weight in converted.model.graph.initializer
        if weight.name in weights
    }

    def run_program(arrays: list[Any]) -> list[Any]:
        results = [leaf for _, leaf in leaves(compiled(*with_arrays(arguments, iter(arrays)))) if leaf is not None]
        return [array_of(result) if is_array(result) else np.asarray(result) for result in results]

    def matches(arrays: list[Any], expected: list[Any], is_example: bool) -> bool:
        lead = f"the file is not written, since for inputs of the shapes {[list(array.shape) for array in arrays]}"
        try:
            found = session.run(None, fixed | {given.name: array for given, array in zip(inputs, arrays, strict=True)})
        except Exception as error:
            # Past a limit that the user is warned of, another node may fail before the check does.
            if not is_example and (CHECK_PREFIX in str(error) or converted.warnings):
                return False
            raise Error(f"{lead} ONNX Runtime fails: {error}") from None
        for output, a, b in zip(session.get_outputs(), found, expected, strict=True):
            if not converted.is_random and (difference := _difference(a, b)):
                raise Error(f"{lead} its `{output.name}` {difference}. check=False writes it all the same")
        return True

    examples = [given.example for given in inputs]
    matches(examples, run_program(examples), is_example=True)
    for arrays in _other_inputs(inputs):
        try:
            expected = run_program(arrays)
        except Exception:  # The program itself does not take these shapes.
            continue
        if matches(arrays, expected, is_example=False):
            break
    return []
