"""Programs beyond dense float32 inference: graphs, physics, search, sound and volumes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MessagePassing(nn.Module):
    """Graph attention: gathers along edges, a softmax over each node's edges, and scatters back."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.score = nn.Linear(width, 2)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        source, target = edges[0], edges[1]
        for mix in self.mix:
            x = mix(x)
            scores = self.score(x)
            weight = F.leaky_relu(scores[source, 0] + scores[target, 1], 0.2).exp()
            weight = weight / x.new_zeros(x.size(0)).index_add(0, target, weight)[target]
            x = F.elu(torch.zeros_like(x).index_add(0, target, x[source] * weight[:, None]))
        return x


class Potential(nn.Module):
    """An interatomic potential that returns forces, the gradient of its energy."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.linspace(0, 5, 20))
        self.embed = nn.Embedding(10, width)
        self.filters = nn.ModuleList(nn.Linear(20, width) for _ in range(3))
        self.updates = nn.ModuleList(nn.Linear(width, width) for _ in range(3))

    def forward(self, positions: Tensor, species: Tensor, edges: Tensor) -> Tensor:
        positions = positions.detach().requires_grad_(True)
        source, target = edges[0], edges[1]
        distance = ((positions[source] - positions[target]).square().sum(-1, keepdim=True) + 0.01).sqrt()
        basis = torch.exp(-4 * (distance - self.centres) ** 2) * (torch.cos(distance * math.pi / 10) + 1)
        x = self.embed(species)
        for shape, update in zip(self.filters, self.updates):  # noqa: B905 - torch.jit has no `strict`
            x = x + F.silu(update(torch.zeros_like(x).index_add(0, target, x[source] * shape(basis)) / 30))
        forces = torch.autograd.grad([x.sum()], [positions])[0]
        assert forces is not None
        return -forces


def pendulums(angle: Tensor, speed: Tensor) -> Tensor:
    for _ in range(50):
        speed = speed - 0.01 * (torch.sin(angle) + 0.1 * speed * torch.exp(-angle * angle))
        angle = angle + 0.01 * speed
    return angle


def nucleus(logits: Tensor) -> Tensor:
    """The probabilities that top-p sampling draws from."""
    ordered, order = logits.softmax(-1).sort(dim=-1, descending=True)
    kept = ordered * torch.sigmoid(50 * (0.9 - ordered.cumsum(-1)))
    return torch.zeros_like(logits).scatter(-1, order, kept / kept.sum(-1, keepdim=True))


def nearest(points: Tensor, queries: Tensor) -> Tensor:
    return torch.topk(queries @ points.t(), 10, dim=1)[0]


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(50_000, 64, mode="sum") for _ in range(8))
        self.top = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        features = torch.stack([table(ids, offsets) for table in self.tables], 1)
        return self.top((features @ features.transpose(1, 2)).flatten(1))


class LogMel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("bands", torch.rand(80, 201))

    def forward(self, sound: Tensor) -> Tensor:
        spectrum = torch.stft(sound, 400, 160, window=self.window, return_complex=True)
        return (self.bands @ spectrum.abs() ** 2).clamp(min=1e-10).log10()


class Vocoder(nn.Module):
    """Transposed and dilated convolutions in one dimension."""

    def __init__(self) -> None:
        super().__init__()
        self.up = nn.ModuleList(nn.ConvTranspose1d(c, c // 2, 16, 8, 4) for c in (128, 64))
        self.near = nn.ModuleList(nn.Conv1d(c, c, 7, padding=3) for c in (64, 32))
        self.far = nn.ModuleList(nn.Conv1d(c, c, 3, padding=5, dilation=5) for c in (64, 32))
        self.out = nn.Conv1d(32, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        for up, near, far in zip(self.up, self.near, self.far):  # noqa: B905 - torch.jit has no `strict`
            x = up(F.leaky_relu(x, 0.1))
            x = x + near(F.leaky_relu(far(F.leaky_relu(x, 0.1)), 0.1))
        return torch.tanh(self.out(x))


def volume() -> nn.Module:
    layers: list[nn.Module] = []
    for a, b in ((1, 16), (16, 16), (16, 32)):
        layers += [nn.Conv3d(a, b, 3, padding=1), nn.InstanceNorm3d(b), nn.PReLU()]
    return nn.Sequential(*layers, nn.MaxPool3d(2), nn.ConvTranspose3d(32, 4, 2, 2)).eval()


def warp(image: Tensor, flow: Tensor) -> Tensor:
    return F.grid_sample(image, flow.tanh(), mode="bilinear", padding_mode="border", align_corners=False)


def long_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def kalman(readings: Tensor, motion: Tensor) -> Tensor:
    identity = torch.eye(6, dtype=readings.dtype)
    motion = identity + 0.01 * motion
    state, spread = torch.zeros_like(readings[0]), identity
    for reading in readings:
        state, spread = motion @ state, motion @ spread @ motion.t() + 0.1 * identity
        gain = spread @ torch.linalg.inv(spread + identity)
        state, spread = state + gain @ (reading - state), (identity - gain) @ spread
    return state


def viterbi(scores: Tensor, transitions: Tensor) -> Tensor:
    """A loop that reads data in every round."""
    best = scores[0]
    trail = []
    for t in range(1, scores.size(0)):
        best, came = (best[:, None] + transitions).max(0)
        best = best + scores[t]
        trail.append(came)
    path = [int(best.argmax())]
    for t in range(len(trail) - 1, -1, -1):
        path.append(int(trail[t][path[-1]]))
    return torch.tensor(path)


class Classifier(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).log_softmax(-1)
