"""The programs that are measured, in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, padding=2)
        self.conv2 = nn.Conv2d(6, 16, 5, padding=2)
        self.head = nn.Sequential(nn.Linear(784, 128), nn.Linear(128, 84), nn.Linear(84, 10))

    def forward(self, images: Tensor) -> Tensor:
        features = F.max_pool2d(F.relu(self.conv1(images)), 2)
        features = F.max_pool2d(F.relu(self.conv2(features)), 2)
        return F.log_softmax(self.head(features.flatten(1)), dim=1)


def train_step(optimizer: torch.optim.Optimizer, model: nn.Module, batch: Tensor, labels: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss = F.nll_loss(model(batch), labels)
    loss.backward()
    optimizer.step()
    return loss


class LoopedLSTM(nn.Module):
    """An LSTM written out as a loop over its gates, as custom recurrent cells are."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(width, 4 * width)
        self.from_state = nn.Linear(width, 4 * width)

    def forward(self, steps: Tensor) -> Tensor:
        hidden = torch.zeros_like(steps[0])
        cell = torch.zeros_like(steps[0])
        outputs = []
        for t in range(steps.size(0)):
            enter, keep, fresh, leave = (self.from_input(steps[t]) + self.from_state(hidden)).chunk(4, 1)
            cell = keep.sigmoid() * cell + enter.sigmoid() * fresh.tanh()
            hidden = leave.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs)


def conv_pair(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for a, b in ((inputs, middle), (middle, outputs)):
        layers += [nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, n_classes: int = 2) -> None:
        super().__init__()
        self.n_classes = n_classes
        self.stem = conv_pair(3, 64, 64)
        self.down = nn.ModuleList(conv_pair(a, b, b) for a, b in ((64, 128), (128, 256), (256, 512), (512, 512)))
        self.up = nn.ModuleList(conv_pair(a, a // 2, b) for a, b in ((1024, 256), (512, 128), (256, 64), (128, 64)))
        self.classify = nn.Conv2d(64, n_classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        skips = []
        for stage in self.down:
            skips.append(x)
            x = stage(F.max_pool2d(x, 2))
        for stage in self.up:
            x = F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True)
            x = stage(torch.cat([skips.pop(), x], dim=1))
        return self.classify(x)


class LastHiddenState(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: Tensor) -> Tensor:
        return self.encoder(input_ids=tokens).last_hidden_state


def gated(x: Tensor, y: Tensor) -> Tensor:
    return torch.sigmoid(torch.tanh(x * (x + y)))


def collatz_steps(limit: int) -> int:
    total = 0
    for start in range(1, limit):
        n = start
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            total += 1
    return total
