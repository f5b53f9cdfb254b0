"""The layers of a quantized module. Each is its old class with a property that decodes its weight.

That takes only ordinary operators, which torch.jit scripts too. The planner finds the codes in them again.
"""

# Its annotations stay real objects, for torch.jit.

import copyreg
import functools
from typing import Any

import torch
from torch import Tensor, nn


class Halves(nn.Module):
    """A weight as ops/nn/narrow_weights.h describes it. `like` is empty, and has the dtype that the layer works in."""

    def __init__(self, like: Tensor, shape: list[int], **parts: Tensor) -> None:
        super().__init__()
        self.shape = shape
        for name, part in {"like": like, **parts}.items():
            self.register_buffer(name, part.to(like.device))

    def forward(self) -> Tensor:
        return self.codes.type_as(self.like)

    def extra_repr(self) -> str:
        return f"codes={self.codes.dtype}{list(self.codes.shape)}"


class Bytes(Halves):
    def forward(self) -> Tensor:
        return (self.codes * self.scale).type_as(self.like)


class GroupedBytes(Halves):
    def forward(self) -> Tensor:
        return _ungrouped(self.codes * self.scale, self.shape).type_as(self.like)


class Nibbles(Halves):
    def forward(self) -> Tensor:
        pairs = self.codes
        groups = (torch.cat([pairs & 15, pairs >> 4], -1) - self.zero.float()) * self.scale
        return _ungrouped(groups, self.shape).type_as(self.like)


def _ungrouped(groups: Tensor, shape: list[int]) -> Tensor:
    return groups.view(shape).movedim(-1, 1) if len(shape) > 2 else groups.view(shape)


class _Weight:
    @property
    def weight(self) -> Tensor:
        return self.narrow_weight()  # type: ignore[attr-defined]


class _InProjWeight:
    @property
    def in_proj_weight(self) -> Tensor:
        return self.narrow_in_proj_weight()  # type: ignore[attr-defined]


_PROPERTIES = {"weight": _Weight, "in_proj_weight": _InProjWeight}


def weights_of(layer: nn.Module) -> list[tuple[str, Tensor]]:
    """Those of its own parameters that are worth narrowing."""
    if type(layer).__name__.endswith("Norm"):
        return []
    own = layer.named_parameters(recurse=False)
    return [(name, x) for name, x in own if name in _PROPERTIES and x.is_floating_point() and x.dim() > 1 and x.numel()]


def narrow_tensor(weight: Tensor, shape: list[int], *parts: Tensor) -> Halves:
    kind = (Halves, GroupedBytes if shape else Bytes, Nibbles)[len(parts) - 1]
    return kind(weight.detach().new_empty(0), list(shape), **dict(zip(("codes", "scale", "zero"), parts, strict=False)))


def replace(layer: nn.Module, name: str, narrow: Halves) -> None:
    delattr(layer, name)
    layer.add_module(f"narrow_{name}", narrow.train(layer.training))
    wide: type = type(layer)
    layer.__class__ = _narrow_class(wide, name)


class _NarrowClass(type):
    """Such a class has no name to be pickled by, so it is made anew."""

    recipe: tuple[type, str]


@functools.cache
def _narrow_class(original: type, name: str) -> Any:
    return _NarrowClass(original.__name__, (_PROPERTIES[name], original), {"recipe": (original, name)})


copyreg.pickle(_NarrowClass, lambda kind: (_narrow_class, kind.recipe))
