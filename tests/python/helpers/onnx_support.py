"""Exports a program, and compares the file in ONNX Runtime with eager PyTorch."""

import tempfile
import warnings
from pathlib import Path

import pytest
import torch

import rushlight as jit

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def flat(value):
    if isinstance(value, (tuple, list, dict)):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in flat(item)]
    return [] if value is None else [value]


class Exported:
    def __init__(self, compiled, example, **options):
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            path = Path(folder) / "model.onnx"
            jit.export_onnx(compiled, example, path, **options)
            self.model = onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        self.warnings = [str(warning.message) for warning in caught if warning.category is UserWarning]
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = 4, 1
        self.session = onnxruntime.InferenceSession(self.model.SerializeToString(), settings)
        self.shapes = [given.shape for given in self.session.get_inputs()]
        self.operators = [node.op_type for node in self.model.graph.node]

    def __call__(self, *arguments):
        tensors = [leaf.numpy() for leaf in flat(arguments) if isinstance(leaf, torch.Tensor)]
        names = [given.name for given in self.session.get_inputs()]
        return [torch.from_numpy(result) for result in self.session.run(None, dict(zip(names, tensors, strict=True)))]

    def check(self, eager, *arguments):
        with torch.no_grad():
            expected = [torch.as_tensor(leaf) for leaf in flat(eager(*arguments))]
        torch.testing.assert_close(self(*arguments), expected, rtol=1e-4, atol=2e-5, equal_nan=True)


def inputs_of(shapes):
    return tuple(torch.randn(shape) for shape in (shapes if isinstance(shapes[0], tuple) else (shapes,)))


def check(eager, example, *others, capture="script", **options):
    """Each case is a shape or a tuple of shapes. The export must take them all, and have nothing to warn of."""
    given = inputs_of(example)
    exported = Exported(jit.script(eager) if capture == "script" else jit.trace(eager, given), given, **options)
    assert exported.warnings == [], exported.warnings
    for shapes in (example, *others):
        exported.check(eager, *inputs_of(shapes))
    return exported
