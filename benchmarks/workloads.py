"""Each workload: a program with seeded random weights, its inputs, and the way it is captured."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .models import Digits, LastHiddenState, LoopedLSTM, UNet, collatz_steps, gated

IMAGE = (3, 224, 224)
VOCABULARY = 30000


@dataclass(frozen=True)
class Workload:
    """`program` is a module, a function or an archive's path; `inputs(i)` makes call i's arguments."""

    capture: Literal["script", "trace", "load", "train"]
    program: Any
    inputs: Callable[[int], tuple[Any, ...]]
    optimizer: Callable[[Any], torch.optim.Optimizer] | None = None


@dataclass(frozen=True)
class Case:
    """A workload by name, which another process can build."""

    name: str
    threads: int
    batch: int = 1  # multiplies the workload's own batch
    steps: int = 100  # of the LSTM
    silero: Path | None = None  # the folder with silero_vad.jit and silero_vad.onnx

    def build(self) -> Workload:
        """Also sets this process's threads, seed and grad mode."""
        torch.set_num_threads(self.threads)
        torch.manual_seed(0)
        work = WORKLOADS[self.name](self)
        torch.set_grad_enabled(work.capture == "train")
        return work


def random(*shapes: tuple[int, ...]) -> Callable[[int], tuple[Tensor, ...]]:
    return lambda _: tuple(torch.randn(shape) for shape in shapes)


def calibrated(model: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    """Gives batch norms real statistics, so that activations keep a size at which errors show."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(2, *shape))
    return model.eval()


def pointwise(case: Case) -> Workload:
    shape = (1024 * case.batch, 1024)
    return Workload("script", gated, random(shape, shape))


def policy(case: Case) -> Workload:
    layers = nn.Sequential(nn.Linear(48, 128), nn.ELU(), nn.Linear(128, 64), nn.ELU(), nn.Linear(64, 12))
    return Workload("script", layers.eval(), random((case.batch, 48)))


def lstm(case: Case) -> Workload:
    return Workload("script", LoopedLSTM(128).eval(), random((case.steps, 4 * case.batch, 128)))


def scalar_loop(_: Case) -> Workload:
    return Workload("script", collatz_steps, lambda i: (1000 + i,))


def silero_vad(case: Case) -> Workload:
    assert case.silero is not None
    return Workload("load", case.silero / "silero_vad.jit", lambda _: (0.1 * torch.randn(case.batch, 512), 16000))


def vision(case: Case) -> Workload:
    import torchvision

    return Workload("script", calibrated(torchvision.models.get_model(case.name), IMAGE), random((case.batch, *IMAGE)))


def unet(case: Case) -> Workload:
    image = (3, 160, 240)
    return Workload("script", calibrated(UNet(), image), random((case.batch, *image)))


def minilm(case: Case) -> Workload:
    from transformers import BertConfig, BertModel

    config = BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    model = LastHiddenState(BertModel(config, add_pooling_layer=False)).eval()
    return Workload("trace", model, lambda _: (torch.randint(VOCABULARY, (case.batch, 128)),))


def digits_training(case: Case) -> Workload:
    batch = 300 * case.batch
    return Workload(
        "train",
        Digits(),
        lambda _: (torch.rand(batch, 1, 28, 28), torch.randint(10, (batch,))),
        lambda parameters: torch.optim.Adadelta(parameters, lr=0.035),
    )


WORKLOADS: dict[str, Callable[[Case], Workload]] = {
    "pointwise": pointwise,
    "policy": policy,
    "lstm": lstm,
    "scalar_loop": scalar_loop,
    "silero_vad": silero_vad,
    "resnet18": vision,
    "resnet50": vision,
    "mobilenet_v2": vision,
    "unet": unet,
    "minilm": minilm,
    "train_step": digits_training,
}
