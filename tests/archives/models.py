"""The models of the stored archives. They call none of PyTorch's Python, whose source an archive would hold."""

import enum
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from typing import Final, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import rushlight as jit

CALLS = 0


class Dense(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / 2)
        self.bias = nn.Parameter(torch.randn(outputs))

    def forward(self, x: Tensor):
        return torch.relu_(x @ self.weight.t() + self.bias)


class Portable(nn.Module):
    """All of it is TorchScript."""

    rounds: Final[int]

    def __init__(self):
        super().__init__()
        self.first, self.second = Dense(4, 4), Dense(4, 3)
        self.filter = nn.Parameter(torch.randn(1, 1, 3))
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("order", torch.tensor([2, 0, 1]))
        self.rounds, self.gain, self.offsets = 2, 0.5, [1, -2]

    def forward(self, x: Tensor):
        x = torch.conv1d(x.unsqueeze(1), self.filter, None, 1, 1).squeeze(1)
        for step in range(self.rounds):
            x = self.first(x) * self.gain + self.offsets[step]
        y = self.second(x).index_select(1, self.order)
        self.total += y.detach().sum(0)
        return (y if y.sum() > 4 else -y).softmax(1), self.total.clone()

    @jit.export
    def summary(self, x: Tensor):
        return {"mean": x.mean(), "largest": x.argmax(1)}


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 3


class Mode(enum.Enum):
    PLAIN = "plain"
    SQUARED = "squared"


class Span(NamedTuple):
    low: float
    high: float = 2.0

    def width(self):
        return self.high - self.low


class TooLargeError(ValueError):
    pass


class Options:
    def __init__(self, mode, level=Level.LOW):
        self.mode, self.level = mode, level


class Meter:
    __slots__ = ("_reading",)
    UNIT = 2

    def __init__(self):
        self._reading = 0

    @property
    def reading(self):
        return self._reading * self.UNIT

    @reading.setter
    def reading(self, value):
        self._reading = value

    def add(self, amount):
        self.reading = self._reading + amount


class DoubleMeter(Meter):
    __slots__ = ()

    def add(self, amount):
        super().add(2 * amount)


class Settings(dict):
    @property
    def rate(self):
        return self["rate"]


def power(base, exponent, /, start=1, *rest, scale: float = 1.0, **named):
    if exponent == 0:
        return start * scale + sum(rest) + len(named)
    return power(base, exponent - 1, start * base, *rest, scale=scale, **named)


def rows_above(x, limit):
    for row in x:
        if row.sum() > limit:
            yield row


def describe(
    sizes: tuple[int, ...],
    pair: tuple[int, str],
    names: dict[str, list[float]],
    seen: set[int],
    dtype: torch.dtype,
    device: torch.device,
    part: slice,
    steps: range,
    number: int | float,
    mask: Tensor | None,
    span: Span,
    options: Options,
    flag: bool = True,
):
    words = f"{len(sizes)} {pair[1]} {names['a'][0]:.2f} {sorted(seen)} {dtype} {device} {part.stop} {steps[-1]}"
    return f"{words} {number} {mask is None} {span.width()} {options.mode.value} {options.level.name} {flag}"


class Extended(nn.Module):
    """It uses every kind of value, object and instruction that our own format has."""

    limit: Final[int]

    def __init__(self, portable):
        super().__init__()
        self.portable, self.layer = portable, Dense(4, 4)
        self.register_buffer("table", torch.randn(3, 4).double().t())
        self.register_buffer("corner", self.table[1:, 1])
        self.register_buffer("wave", torch.randn(4, dtype=torch.complex64))
        self.limit, self.meter, self.history = 5, DoubleMeter(), [torch.ones(1, dtype=torch.float16)]
        self.counts, self.seen, self.span = defaultdict(int, first=1), {3, 1}, Span(0.5)
        self.options, self.level = Options(Mode.SQUARED), Level.HIGH
        self.forms = torch.float64, torch.device("cpu"), slice(None, 3), range(1, 9, 2), ..., type(None), 1 + 2j
        self.activation, self.count = torch.tanh, self.meter.add
        self.spare, self.complaint = torch.Generator(), KeyError("odd")
        self.typed = np.uint8(200), np.float64(0.5), torch.channels_last, np.arange(4, dtype=np.float32)
        self.flavors = torch.Size([2]), OrderedDict(a=1), frozenset([1]), Settings(rate=2)

    def forward(self, x):
        global CALLS
        CALLS += 1
        dtype, _device, part, steps, rest, *_others, turn = self.forms
        y = self.activation(self.layer(x))[rest, part].to(dtype)
        self.corner.mul_(2)
        y = y + self.table.sum(0) + (self.wave * turn).real[part]
        if self.options.mode is Mode.SQUARED:
            y = y * y * self.level
        self.count(len(steps))
        self.history.append(y.sum()[None])
        self.counts["calls"] += 1
        return y, self.portable(x), CALLS, self.meter.reading, len(self.history), sorted(self.counts.items())

    @jit.export
    def recover(self, x):
        log, place = [], -1
        while True:
            place += 1
            try:
                if place == 1:
                    continue
                if place == 4:
                    raise self.complaint
                if place > self.limit:
                    raise TooLargeError(f"{place} is too large")
                log.append(x[torch.full((1,), place)].sum())
            except (IndexError, KeyError):
                log.append("no row")
            except ValueError as error:
                log.append(str(error))
                break
            finally:
                self.seen.add(place % 4)
        return log

    @jit.export
    def inspect(self, x):
        total = 0

        def add(value, weight=2):
            nonlocal total
            total = total + value * weight

        for row in rows_above(x, 0):
            add(row)
        if x.dim() > 2:
            total = torch.rand(1, generator=self.spare)
        dtype, device, part, steps, _, nothing, _ = self.forms
        forms = dtype, device, part, steps, 1.5, None, Span(1.0), Options(Mode.PLAIN, self.level)
        text = describe(x.shape, (1, "one"), {"a": [0.125]}, self.seen, *forms)
        kinds = [isinstance(None, nothing), isinstance(self.meter, Meter), isinstance([], Iterable)]
        kinds.append(jit.isinstance([1], list[int]))
        byte, half, order, ramp = self.typed
        kinds += [int(byte // 3 * 3), torch.tensor(half), str(order), x * ramp, torch.div(2, x), self.flavors[3].rate]
        kinds += [repr(self.flavors[0]), isinstance(self.flavors[1], OrderedDict), repr(self.flavors[2])]
        kinds.append(isinstance(self.layer.weight, nn.Parameter))
        with torch.enable_grad():
            leaf = x.detach().requires_grad_()
            [slope] = torch.autograd.grad(leaf.sin().sum(), leaf)
        return total, text, kinds, power(2, 3, 1, 10, scale=0.5, extra=None), self.span.width(), slope, CALLS
