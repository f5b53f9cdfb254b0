"""Trains under DistributedDataParallel with a scripted step, then eagerly from the same seed, and compares the weights.

Run it with `torchrun --standalone --nproc-per-node 2 examples/train_distributed.py`.
"""

import argparse
from collections.abc import Callable

import torch

# Imported later, by PyTorch's optimizer, this would keep the process group alive, whose threads may abort the exit.
import torch.distributed.nn
import torch.nn.functional as F
from torch import Tensor, distributed, nn, optim
from torch.nn.parallel import DistributedDataParallel

import rushlight as jit


def train_step(optimizer: optim.Optimizer, model: nn.Module, points: Tensor, labels: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss = F.cross_entropy(model(points), labels)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


def train(step: Callable[..., Tensor], steps: int) -> tuple[Tensor, float]:
    """All the weights, and the last loss. Each process draws its own batches of points in and around a circle."""
    torch.manual_seed(distributed.get_rank())
    layers = nn.Linear(2, 32, bias=False), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, 2)
    model = DistributedDataParallel(nn.Sequential(*layers))
    optimizer = optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    for _ in range(steps):
        points = torch.randn(128, 2)
        loss = step(optimizer, model, points, (points.norm(dim=1) > 1.2).long())
    return nn.utils.parameters_to_vector(model.parameters()).detach(), loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be positive")

    distributed.init_process_group("gloo")
    weights, loss = train(jit.script(train_step), steps)
    eager_weights, eager_loss = train(train_step, steps)
    everyones = [torch.empty_like(weights) for _ in range(distributed.get_world_size())]
    distributed.all_gather(everyones, weights)
    if distributed.get_rank() == 0:
        print(f"last loss: {loss:.6f}, and eager's: {eager_loss:.6f}")
        print(f"largest difference from eager's weights: {(weights - eager_weights).abs().max():.9f}")
        print(f"largest difference among the processes: {(torch.stack(everyones) - weights).abs().max():.9f}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
