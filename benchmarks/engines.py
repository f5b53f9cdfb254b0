"""Each engine turns a workload into a callable, in the fastest way that its own manual gives."""

import functools
import importlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from .models import train_step
from .workloads import Workload

Run = Callable[..., Any]


class Unsupported(Exception):
    """The engine has no way to do this workload."""


def bind_training(step: Run, work: Workload) -> Run:
    assert work.optimizer is not None
    return functools.partial(step, work.optimizer(work.program.parameters()), work.program)


def eager(work: Workload) -> Run:
    if work.capture == "load":
        return torch.jit.load(work.program)
    return bind_training(train_step, work) if work.capture == "train" else work.program


def jit_api(module: str, finish: str | None, work: Workload) -> Run:
    jit = importlib.import_module(module)
    if work.capture == "load":
        return jit.load(str(work.program))
    if work.capture == "train":
        if module == "torch.jit":  # it cannot script the step, only the model inside it
            work.program.forward = jit.script(work.program).forward
            return bind_training(train_step, work)
        return bind_training(jit.script(train_step), work)
    compiled = jit.script(work.program) if work.capture == "script" else jit.trace(work.program, work.inputs(0))
    return getattr(jit, finish)(compiled) if finish and isinstance(work.program, nn.Module) else compiled


def inductor(work: Workload) -> Run:
    if work.capture == "load" or not any(torch.is_tensor(x) for x in work.inputs(0)):
        raise Unsupported
    if work.capture == "train":
        return bind_training(torch.compile(train_step), work)
    return torch.compile(work.program, options={"freezing": True, "cpp_wrapper": True})


class Function(nn.Module):
    def __init__(self, function: Run) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any) -> Any:
        return self.function(*args)


def to_onnx(work: Workload, **export_options: Any) -> bytes:
    if work.capture == "load":
        return Path(work.program).with_suffix(".onnx").read_bytes()
    if torch.is_grad_enabled() or work.branches_on_data or not any(torch.is_tensor(x) for x in work.inputs(0)):
        raise Unsupported
    module = work.program if isinstance(work.program, nn.Module) else Function(work.program).eval()
    buffer = io.BytesIO()
    torch.backends.mha.set_fastpath_enabled(False)  # the fused attention operator has no ONNX form
    torch.onnx.export(module, work.inputs(0), buffer, dynamo=False, opset_version=18, **export_options)
    return buffer.getvalue()


def stream_silero(infer: Run) -> Run:
    """The ONNX file leaves to its caller the state and the 64 samples of context that the archive keeps."""
    state, context = np.zeros((2, 1, 128), np.float32), np.zeros((1, 64), np.float32)

    def run(chunk: Any, rate: int) -> Any:
        nonlocal state, context
        window = np.concatenate([context, chunk], axis=1)
        speech, state = infer({"input": window, "state": state, "sr": np.array(rate)})
        context = window[:, -64:]
        return speech

    return run


def onnxruntime(work: Workload, **export_options: Any) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = ort.InferenceSession(to_onnx(work, **export_options), options, providers=["CPUExecutionProvider"])
    if work.capture == "load":
        return stream_silero(lambda feed: session.run(None, feed))
    names = [x.name for x in session.get_inputs()]
    return lambda *args: session.run(None, dict(zip(names, args, strict=True)))[0]


def openvino(work: Workload) -> Run:
    import openvino as ov

    if work.capture == "load":
        raise Unsupported
    core = ov.Core()
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    request = core.compile_model(core.read_model(to_onnx(work)), "CPU", config).create_infer_request()
    return lambda *args: request.infer(args, share_inputs=True)[0]


ENGINES: dict[str, Callable[[Workload], Run]] = {
    "eager": eager,
    "torch.jit": functools.partial(jit_api, "torch.jit", "freeze"),
    "torch.jit+ofi": functools.partial(jit_api, "torch.jit", "optimize_for_inference"),
    "torch.compile": inductor,
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "rushlight": functools.partial(jit_api, "rushlight", "freeze"),
    "rushlight-unfrozen": functools.partial(jit_api, "rushlight", None),
}


def arguments_for(engine: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if engine not in ("onnxruntime", "openvino"):
        return arguments
    return tuple(x.numpy() if torch.is_tensor(x) else x for x in arguments)
