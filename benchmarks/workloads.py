"""Each workload: a program with seeded random weights, its inputs, and the way it is captured."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from . import everyday_programs as everyday
from .language_models import Decoder, NextWord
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
    takes_gradients: bool = False
    branches_on_data: bool = False  # so an exported trace would be another program
    tolerance: float = 2e-4  # of the largest reference value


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
        torch.set_grad_enabled(work.capture == "train" or work.takes_gradients)
        return work


def random(*shapes: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Callable[[int], tuple[Tensor, ...]]:
    return lambda _: tuple(torch.randn(shape, dtype=dtype) for shape in shapes)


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


def vision(name: str, batch: int = 1, image: tuple[int, ...] = IMAGE) -> Callable[[Case], Workload]:
    def build(case: Case) -> Workload:
        import torchvision

        model = calibrated(torchvision.models.get_model(name), image)
        return Workload("script", model, random((batch * case.batch, *image)))

    return build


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


def graph_attention(_: Case) -> Workload:
    model = everyday.MessagePassing(64).eval()
    return Workload("script", model, lambda _: (torch.randn(10_000, 64), torch.randint(10_000, (2, 100_000))))


def forces(_: Case) -> Workload:
    return Workload(
        "script",
        everyday.Potential(64).double().eval().requires_grad_(False),
        lambda _: (torch.randn(200, 3, dtype=torch.float64), torch.randint(10, (200,)), torch.randint(200, (2, 6000))),
        takes_gradients=True,
    )


def recommender(_: Case) -> Workload:
    model = everyday.Recommender().eval()
    return Workload("script", model, lambda _: (torch.randint(50_000, (256 * 20,)), torch.arange(256) * 20))


def generate(_: Case) -> Workload:
    model = Decoder(512, 6, 16_000).eval()
    return Workload("script", model, lambda i: (torch.randint(16_000, (1, 20 + i)),), branches_on_data=True)


def resnet_training(_: Case) -> Workload:
    import torchvision

    return Workload(
        "train",
        everyday.Classifier(torchvision.models.resnet18(num_classes=10)),
        lambda _: (torch.randn(16, 3, 64, 64), torch.randint(10, (16,))),
        lambda parameters: torch.optim.SGD(parameters, lr=1e-5, momentum=0.9),
        tolerance=2e-2,  # one relu that falls the other way moves eager's own gradients by 2.5e-3 from float64's
    )


def transformer_training(_: Case) -> Workload:
    return Workload(
        "train",
        NextWord(192, 2000),
        lambda _: (torch.randint(2000, (8, 128)), torch.randint(2000, (8 * 128,))),
        lambda parameters: torch.optim.AdamW(parameters, lr=1e-3, eps=1e-4),
    )


WORKLOADS: dict[str, Callable[[Case], Workload]] = {
    "pointwise": pointwise,
    "policy": policy,
    "lstm": lstm,
    "scalar_loop": scalar_loop,
    "silero_vad": silero_vad,
    "resnet18": vision("resnet18"),
    "resnet50": vision("resnet50"),
    "mobilenet_v2": vision("mobilenet_v2"),
    "unet": unet,
    "minilm": minilm,
    "train_step": digits_training,
    "graph_attention": graph_attention,
    "forces": forces,
    "pendulums": lambda _: Workload("script", everyday.pendulums, random((20_000,), (20_000,), dtype=torch.float64)),
    "kalman": lambda _: Workload("script", everyday.kalman, random((100, 6), (6, 6), dtype=torch.float64)),
    "viterbi": lambda _: Workload("script", everyday.viterbi, random((200, 32), (32, 32)), branches_on_data=True),
    "nucleus": lambda _: Workload("script", everyday.nucleus, random((4, 50_000))),
    "nearest": lambda _: Workload("script", everyday.nearest, random((50_000, 64), (32, 64))),
    "recommender": recommender,
    "log_mel": lambda _: Workload("script", everyday.LogMel().eval(), random((1, 480_000))),
    "vocoder": lambda _: Workload("script", everyday.Vocoder().eval(), random((1, 128, 200))),
    "volume": lambda _: Workload("script", everyday.volume(), random((1, 1, 48, 48, 48))),
    "warp": lambda _: Workload("script", everyday.warp, random((1, 16, 256, 256), (1, 256, 256, 2))),
    "resnext50": vision("resnext50_32x4d"),
    "convnext": vision("convnext_tiny"),
    "resnet50_batch": vision("resnet50", 16, (3, 128, 128)),
    "long_attention": lambda _: Workload("script", everyday.long_attention, random(*[(1, 8, 2048, 64)] * 3)),
    "product": lambda _: Workload("script", everyday.product, random((1536, 1536), (1536, 1536))),
    "generate": generate,
    "train_resnet": resnet_training,
    "train_transformer": transformer_training,
}
