"""One call for each family of operators, with the arguments that it takes at a size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fft, linalg

SIDES = {"small": 64, "middling": 384, "large": 1536}
Tensors = tuple[Tensor, ...]


@dataclass(frozen=True)
class Sizes:
    """Most of its methods give arguments of about side * side elements."""

    side: int
    dtype: torch.dtype

    def of(self, *shapes: tuple[int, ...]) -> Tensors:
        return tuple(torch.randn(shape, dtype=self.dtype) for shape in shapes)

    def one(self) -> Tensors:
        return self.of((self.side, self.side))

    def two(self) -> Tensors:
        return self.one() + self.one()

    def shares(self) -> Tensors:
        return tuple(x.sigmoid() for x in self.two())

    def rows(self) -> Tensors:
        return (*self.one(), torch.randint(self.side, (self.side,)))

    def elements(self) -> Tensors:
        return (*self.one(), torch.randint(self.side, (self.side, self.side)))

    def image(self, *more: tuple[int, ...]) -> Tensors:
        return self.of((2, 32, self.side // 8, self.side // 8), *more)

    def volume(self, *more: tuple[int, ...]) -> Tensors:
        return self.of((1, 8, *[round((self.side**2 / 16) ** (1 / 3))] * 3), *more)

    def matrix(self) -> Tensors:
        [x] = self.of((self.side // 4, self.side // 2))
        return (x @ x.T / self.side,)

    def tiny_matrices(self) -> Tensors:
        [x] = self.of((self.side * 4, 4, 8))
        return (x @ x.mT,)


CASES: dict[str, tuple[Callable[..., Any], Callable[[Sizes], Tensors]]] = {
    "add": (lambda a, b: a + b, Sizes.two),
    "add_transposed": (lambda a, b: a + b.t(), Sizes.two),
    "divide": (lambda a, b: a / b, Sizes.two),
    "remainder": (lambda a, b: a % b, Sizes.shares),
    "where": (lambda a, b: torch.where(a > b, a, b), Sizes.two),
    "cast": (lambda a: a.to(torch.bfloat16), Sizes.one),
    "exp": (lambda a: a.exp(), Sizes.one),
    "log": (lambda a, b: a.log(), Sizes.shares),
    "pow": (lambda a, b: a**b, Sizes.shares),
    "sin": (lambda a: a.sin(), Sizes.one),
    "tan": (lambda a: a.tan(), Sizes.one),
    "acos": (lambda a, b: a.acos(), Sizes.shares),
    "atan2": (lambda a, b: a.atan2(b), Sizes.two),
    "sinh": (lambda a: a.sinh(), Sizes.one),
    "erfinv": (lambda a, b: a.erfinv(), Sizes.shares),
    "lgamma": (lambda a, b: a.lgamma(), Sizes.shares),
    "gelu": (lambda a: F.gelu(a), Sizes.one),
    "softplus": (lambda a: F.softplus(a), Sizes.one),
    "rand": (lambda a: torch.rand_like(a), Sizes.one),
    "dropout": (lambda a: F.dropout(a), Sizes.one),
    "multinomial": (lambda a, b: torch.multinomial(a, 1), Sizes.shares),
    "sum": (lambda a: a.sum(), Sizes.one),
    "sum_columns": (lambda a: a.sum(0), Sizes.one),
    "max": (lambda a: a.max(1), Sizes.one),
    "argmax": (lambda a: a.argmax(), Sizes.one),
    "var": (lambda a: a.var(1), Sizes.one),
    "norm": (lambda a: a.norm(dim=1), Sizes.one),
    "softmax": (lambda a: a.softmax(1), Sizes.one),
    "softmax_columns": (lambda a: a.softmax(0), Sizes.one),
    "cumsum": (lambda a: a.cumsum(1), Sizes.one),
    "cummax": (lambda a: a.cummax(1), Sizes.one),
    "logcumsumexp": (lambda a: a.logcumsumexp(1), Sizes.one),
    "sort": (lambda a: a.sort(1), Sizes.one),
    "topk": (lambda a: a.topk(5), Sizes.one),
    "median": (lambda a: a.median(1), Sizes.one),
    "quantile": (lambda a: a.quantile(0.3, 1), Sizes.one),
    "searchsorted": (lambda a, b: torch.bucketize(a, b[0].abs().cumsum(0) / b.size(0)), Sizes.two),
    "unique": (lambda a: a.detach().mul(100).round().unique(), Sizes.one),
    "nonzero": (lambda a: (a > 0).nonzero(), Sizes.one),
    "mask": (lambda a: a[a > 0], Sizes.one),
    "histc": (lambda a: a.detach().histc(), Sizes.one),
    "index_rows": (lambda a, i: a[i], Sizes.rows),
    "index_columns": (lambda a, i: a[:, i], Sizes.rows),
    "index_add": (lambda a, i: a.index_add(0, i, a), Sizes.rows),
    "gather": (lambda a, i: a.gather(1, i), Sizes.elements),
    "scatter_add": (lambda a, i: a.scatter_add(0, i, a), Sizes.elements),
    "scatter_max": (lambda a, i: a.scatter_reduce(1, i, a, "amax"), Sizes.elements),
    "embedding_bag": (lambda a, i: F.embedding_bag(i[:, :16], a), Sizes.elements),
    "cat": (lambda a, b: torch.cat([a, b], 1), Sizes.two),
    "stack_last": (lambda a, b: torch.stack([a, b], 2), Sizes.two),
    "transpose": (lambda a: a.t().contiguous(), Sizes.one),
    "flip": (lambda a: a.flip(1), Sizes.one),
    "roll": (lambda a: a.roll(5, 1), Sizes.one),
    "repeat_interleave": (lambda a: a.repeat_interleave(2, 1), Sizes.one),
    "tril": (lambda a: a.tril(), Sizes.one),
    "pad": (lambda x: F.pad(x, [2, 2, 2, 2], mode="reflect"), Sizes.image),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), Sizes.image),
    "unfold": (lambda x: F.unfold(x[:, :4], 3), Sizes.image),
    "matmul": (lambda a, b: a[:256] @ b, Sizes.two),
    "matrix_vector": (lambda a, b: a @ b[0], Sizes.two),
    "linear": (lambda a, b: F.linear(a[:16], b), Sizes.two),
    "tiny_products": (lambda a: a @ a, Sizes.tiny_matrices),
    "complex_matmul": (lambda a, b: torch.complex(a[:64], b[:64]) @ torch.complex(b, a), Sizes.two),
    "cdist": (lambda a, b: torch.cdist(a[:, :3], b[:, :3]), Sizes.two),
    "solve": (lambda a: linalg.solve(a, a[:, :8]), Sizes.matrix),
    "inv": (lambda a: linalg.inv(a), Sizes.matrix),
    "tiny_inverses": (lambda a: linalg.inv(a), Sizes.tiny_matrices),
    "cholesky": (lambda a: linalg.cholesky(a), Sizes.matrix),
    "qr": (lambda a: linalg.qr(a), Sizes.matrix),
    "svdvals": (lambda a: linalg.svdvals(a), Sizes.matrix),
    "eigh": (lambda a: linalg.eigh(a), Sizes.matrix),
    "matrix_exp": (lambda a: linalg.matrix_exp(a), Sizes.matrix),
    "rfft": (lambda a: fft.rfft(a), Sizes.one),
    "fft2": (lambda a, b: fft.fft2(torch.complex(a, b)), Sizes.two),
    "complex_multiply": (lambda a, b: torch.complex(a, b) * torch.complex(b, a), Sizes.two),
    "conv1d": (lambda x, w: F.conv1d(x.flatten(2), w), lambda s: s.image((32, 32, 5))),
    "conv2d": (lambda x, w: F.conv2d(x, w, padding=1), lambda s: s.image((32, 32, 3, 3))),
    "conv2d_strided": (lambda x, w: F.conv2d(x, w, stride=2, padding=1), lambda s: s.image((64, 32, 3, 3))),
    "conv2d_depthwise": (lambda x, w: F.conv2d(x, w, padding=1, groups=32), lambda s: s.image((32, 1, 3, 3))),
    "conv2d_groups": (lambda x, w: F.conv2d(x, w, padding=1, groups=8), lambda s: s.image((32, 4, 3, 3))),
    "conv2d_few": (lambda x, w: F.conv2d(x[:, :3], w, padding=2), lambda s: s.image((3, 3, 5, 5))),
    "conv3d": (lambda x, w: F.conv3d(x, w, padding=1), lambda s: s.volume((16, 8, 3, 3, 3))),
    "conv_transpose": (lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1), lambda s: s.image((32, 16, 4, 4))),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), Sizes.image),
    "avg_pool": (lambda x: F.avg_pool2d(x, 2), Sizes.image),
    "adaptive_pool": (lambda x: F.adaptive_avg_pool2d(x, 7), Sizes.image),
    "nearest": (lambda x: F.interpolate(x, scale_factor=2.0), Sizes.image),
    "bilinear": (lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), Sizes.image),
    "grid_sample": (lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1) / 3, align_corners=False), Sizes.image),
    "batch_norm": (lambda x, w: F.batch_norm(x, None, None, w, w, True), lambda s: s.image((32,))),
    "group_norm": (lambda x, w: F.group_norm(x, 8, w, w), lambda s: s.image((32,))),
    "layer_norm": (lambda a, b: F.layer_norm(a, [a.size(1)], b[0], b[1]), Sizes.two),
    "cross_entropy": (lambda a, i: F.cross_entropy(a, i), Sizes.rows),
    "binary_cross_entropy": (lambda a, b: F.binary_cross_entropy_with_logits(a, b), Sizes.shares),
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
        lambda s: s.of(*[(1, 4, s.side // 2, 64)] * 3),
    ),
    "lstm": (
        lambda x, h, w: torch.lstm(x, [h, h], [w, w], False, 1, 0.0, True, False, False),
        lambda s: s.of((s.side // 16, 16, 128), (1, 16, 128), (512, 128)),
    ),
}
