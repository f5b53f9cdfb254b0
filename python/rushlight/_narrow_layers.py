"""The layers of a quantized module. Each is its old class with a property that decodes its weight.

That takes only ordinary operators, which torch.jit scripts too. The planner finds the codes in them again.
"""

# Its annotations stay real objects, for torch.jit.

import copyreg
import functools
from typing import Any

import torch
from torch import Tensor, nn

from rushlight import _native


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


class _RoundingLinear:
    """Integers times codes of 4 bits take half of the instructions that floats do."""

    def forward(self, input: Tensor) -> Tensor:
        x = _rounded(input, self.input_group)  # type: ignore[attr-defined]
        return nn.functional.linear(x, self.weight, self.bias)  # type: ignore[attr-defined]


def _rounded(x: Tensor, group: int) -> Tensor:
    """To 16 bits, by the largest of each group. A gradient passes straight through."""
    groups = x.detach().unflatten(-1, [x.size(-1) // group, group]).float()
    scale = (groups.abs().amax(-1, keepdim=True) / 32767).clamp(min=1e-37)
    codes = (groups / scale).round().to(torch.int16)
    result = x.clone()
    result.detach().copy_((codes * scale).flatten(-2))
    return result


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
    wide: Any = type(layer)
    is_linear = name == "weight" and wide.forward is nn.Linear.forward and isinstance(narrow, Nibbles)
    group = _native.input_group(2 * narrow.codes.size(-1)) if is_linear and narrow.like.dtype == torch.float32 else 0
    if group:
        layer.input_group = group
    layer.__class__ = _narrow_class(wide, name, bool(group))


class _NarrowClass(type):
    """Such a class has no name to be pickled by, so it is made anew."""

    recipe: tuple[type, str, bool]


@functools.cache
def _narrow_class(original: type, name: str, rounds: bool) -> Any:
    bases = (_RoundingLinear,) * rounds + (_PROPERTIES[name], original)
    return _NarrowClass(original.__name__, bases, {"recipe": (original, name, rounds)})


copyreg.pickle(_NarrowClass, lambda kind: (_narrow_class, kind.recipe))
