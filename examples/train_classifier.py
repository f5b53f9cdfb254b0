"""Trains a small convolutional classifier twice from one seed, eagerly and with a scripted step, and compares them."""

import argparse
import gzip
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim

import rushlight as jit

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
BAR_WIDTH = 30


class Classifier(nn.Module):
    def __init__(self, height: int, width: int, classes: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 8, 5, padding=2)
        self.second = nn.Conv2d(8, 16, 5, padding=2)
        self.hidden = nn.Linear(16 * (height // 4) * (width // 4), 128)
        self.last = nn.Linear(128, classes)

    def forward(self, images: Tensor) -> Tensor:
        features = F.max_pool2d(F.relu(self.first(images)), 2)
        features = F.max_pool2d(F.relu(self.second(features)), 2)
        return F.log_softmax(self.last(F.relu(self.hidden(features.flatten(1)))), dim=1)


def train_step(optimizer: optim.Optimizer, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss = F.nll_loss(model(images), labels)
    loss.backward()
    optimizer.step()
    return loss


class Examples(NamedTuple):
    images: Tensor
    labels: Tensor


def read_array(path: Path, rank: int) -> Tensor:
    """An array of bytes in MNIST's IDX format, from the file or from its gzipped form."""
    zipped = path.with_name(path.name + ".gz")
    if not path.exists() and not zipped.exists():
        raise SystemExit(f"{path} is missing. Name a folder of MNIST-format files, or install dataset-fashion-mnist.")
    data, start = path.read_bytes() if path.exists() else gzip.decompress(zipped.read_bytes()), 4 + 4 * rank
    if len(data) > start and data[:4] == bytes([0, 0, 8, rank]):
        shape = torch.Size(struct.unpack(f">{rank}I", data[4:start]))
        if shape.numel() == len(data) - start:
            return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=start).view(shape)
    raise SystemExit(f"{path} is not a whole IDX file of bytes with {rank} dimensions.")


def read_examples(folder: Path, part: str) -> Examples:
    images = read_array(folder / f"{part}-images-idx3-ubyte", 3)
    return Examples(images[:, None], read_array(folder / f"{part}-labels-idx1-ubyte", 1).long())


def show_progress(name: str, done: int, steps: int, loss: float) -> None:
    bar = "#" * (BAR_WIDTH * done // steps)
    line = f"\r{name:9} [{bar:{BAR_WIDTH}}] {done}/{steps}, loss {loss:.3f}"
    print(line, end="\n" if done == steps else "", file=sys.stderr, flush=True)


def train(name: str, step: Callable[..., Tensor], data: Examples, options: argparse.Namespace) -> tuple[nn.Module, str]:
    """The trained model, and how long its steps took."""
    torch.manual_seed(options.seed)
    model = Classifier(data.images.size(2), data.images.size(3), int(data.labels.max()) + 1)
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    times = []
    for done in range(1, options.steps + 1):
        chosen = torch.randint(len(data.labels), (options.batch_size,))
        images, labels = data.images[chosen] / 255, data.labels[chosen]
        start = time.perf_counter()
        loss = step(optimizer, model, images, labels)
        times.append(time.perf_counter() - start)
        schedule.step()
        if done % max(options.steps // 100, 1) == 0 or done == options.steps:
            show_progress(name, done, options.steps, loss.item())
    return model, f"{sum(times):.2f} s in all, {1e3 * sorted(times)[len(times) // 2]:.2f} ms for the median step"


@torch.no_grad()
def accuracy(model: nn.Module, data: Examples) -> float:
    guesses = torch.cat([model(images / 255).argmax(1) for images in data.images.split(500)])
    return (guesses == data.labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DEBIAN_FOLDER, help="holds the four MNIST-format files")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.steps, options.batch_size) < 1:
        parser.error("--steps and --batch-size must be positive")

    training, test = read_examples(options.folder, "train"), read_examples(options.folder, "t10k")
    steps: dict[str, Callable[..., Tensor]] = {"eager": train_step, "rushlight": jit.script(train_step)}
    results = {name: train(name, step, training, options) for name, step in steps.items()}
    for name, (model, timing) in results.items():
        print(f"{name:9} test accuracy {accuracy(model, test):.2%}, {timing}")


if __name__ == "__main__":
    main()
