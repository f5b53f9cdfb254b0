"""Random models whose tensors are large enough for pipelines, Winograd's method and every kind of tile."""

import math
import random
from dataclasses import dataclass, field

import torch

MOST_ELEMENTS = 700_000
MOST_MULTIPLIES = 150_000_000
CHANNELS = [1, 3, 5, 8, 16, 16, 17, 24, 32, 32, 32, 40, 48, 48, 64, 64, 67, 96, 128]
SIDES = [1, 7, 8, 9, 13, 14, 17, 23, 28, 31, 32, 37, 45, 56, 61, 64, 83, 101, 130]
LENGTHS = [1, 2, 5, 11, 19, 32, 33, 64, 77, 127, 128, 197, 263, 401, 515, 1031]
WIDTHS = [2, 7, 16, 24, 31, 32, 48, 64, 65, 96, 100, 128, 192, 257, 384, 770]

# In a template, w(...) makes a weight that keeps values near 1 when summed over all its axes but the first, and u(...)
# one that is near 1 itself. c, h and l are sizes of `a`: second, last but one and last.
IMAGES = [
    "F.conv2d({a}, {w(C, c, 3, 3)}, {bias(C)}, 1, {pick(0, 1, 1, 1, (2, 1))})",
    "F.conv2d({a}, {w(c, c, 3, 3)}, {bias(c)}, 1, 1) + {a}",
    "F.conv2d(F.conv2d({a}, {w(C, c, 3, 3)}, {bias(C)}, 1, 1).tanh(), {w(c, C, 3, 3)}, None, 1, 1) * {b}",
    "F.conv2d({a}, {w(C, c, 1, 1)}, {bias(C)}, {pick(1, 1, 1, 2)})",
    "F.conv2d({a}, {w(C, c, k, pick(k, k, 1, 2))}, {bias(C)}, {pick(1, 2, (1, 2), 4)}, {i}, {pick(1, 1, 2)})",
    "F.conv2d({a}, {w(c * pick(1, 1, 1, 2), 1, k, k)}, None, {s}, {k // 2}, 1, {c})",
    "F.conv2d(F.conv2d({a}, {w(c, 1, k, k)}, {bias(c)}, {s}, {k // 2}, 1, {c}).tanh(), {w(C, c, 1, 1)})",
    "F.conv2d({a}, {w(C, c // g, k, k)}, {bias(C)}, {s}, {i}, 1, {g})",
    "F.conv_transpose2d({a}, {w(C, c, k, k)}.transpose(0, 1), {bias(C)}, {s}, {i // 2})",
    "F.batch_norm({a}, {u(c)}.detach(), {u(c)}.abs().detach() + 1, {u(c)}, {u(c)})",
    "F.batch_norm({a}, None, None, {u(c)}, {u(c)}, True, 0.1, 0.1)",
    "F.group_norm({a}, {g}, {u(c)}, {u(c)}, 0.1)",
    "F.avg_pool2d({a}, {k}, {s}, {k // 2}, {flag}, {pick(True, False)})",
    "F.max_pool2d({a}, {pick(2, 3, 3, 5)}, {s}, {i // 2}, 1, {flag})",
    "F.adaptive_avg_pool2d({a}, {pick(1, 7, (5, 12))})",
    "{a} * F.conv2d({a}.mean((2, 3), keepdim=True), {w(c, c, 1, 1)}).sigmoid()",
    "F.interpolate({a}, scale_factor={pick(2.0, 2.0, 0.5)}, mode={pick('nearest', 'bilinear')!r})",
    "F.pad({a}, ({i}, 1, 2, {i}), {pick('constant', 'reflect', 'replicate', 'circular')!r})",
    "F.pixel_shuffle({a}, 2)",
    "{a}.unflatten(1, ({g}, -1)).transpose(1, 2).flatten(1, 2)",
    "{a}.contiguous(memory_format=torch.channels_last)",
    "F.linear({a}.permute(0, 2, 3, 1), {w(C, c)}, {bias(C)}).permute(0, 3, 1, 2)",
    "{a}.flatten(2).transpose(1, 2)",
]
HEADS = ".unflatten(-1, ({g}, -1)).transpose(1, 2)"
SEQUENCES = [
    "F.linear(F.gelu(F.linear({a}, {w(W, l)}, {bias(W)})), {w(l, W)}, {bias(l)}) + {a}",
    f"F.scaled_dot_product_attention({{a}}{HEADS}, {{b}}{HEADS}, {{b}}{HEADS}, is_causal={{flag}})"
    ".transpose(1, 2).flatten(2)",
    f"F.scaled_dot_product_attention(*F.linear({{a}}, {{w(3 * g * pick(8, 20, 32), l)}}){HEADS}.chunk(3, -1),"
    " {u(pick(1, h), h)}).transpose(1, 2).flatten(2)",
    "({a} @ {b}.transpose(1, 2) / {l}).softmax({pick(-1, -1, 1)}) @ {b}",
    "{a}.transpose(1, 2) @ {b} / {h}",
    "F.conv1d({a}.transpose(1, 2), {w(C, l, k)}, {bias(C)}, {s}, {i}).transpose(1, 2)",
    "F.conv1d({a}, {w(h, 1, k)}, None, 1, {i}, {s}, {h})",
    "recur({a}[:, : {pick(8, 9, 21)}], {w(W, l)}, {w(W, W)})",
    "{a}.transpose(1, 2).unflatten(2, ({pick(2, 7, 8, 11)}, -1))",
]
ANY = [
    "F.linear({a}, {w(W, l)}, {bias(W)})",
    "{a} @ {w(W, l)}.t().contiguous()",
    "{w(C, h)} @ {a}",
    "F.layer_norm({a}, ({l},), {u(l)}, {u(l)}, 0.1)",
    "{a} * ({a} * {a}).mean({d}, keepdim=True).add(0.1).rsqrt()",
    "{a}.softmax({d}) * {a}.size({d})",
    "{a}.log_softmax({d})",
    "{a} - {a}.mean(({d}, {e}), keepdim=True)",
    "{a} - {b}.amax({d}, keepdim=True)",
    "{a}.mean({d}, keepdim={flag})",
    "{a}.cumsum({d}) / {a}.size({d})",
    "{pick('F.gelu', 'F.silu', 'torch.tanh', 'torch.sin')}({a})",
    "{a}.relu()",
    "{a}.clamp(-1, 2)",
    "{a} + {b}",
    "{a} * {b}.sigmoid()",
    "{a} * {u(h, 1)} + {u(l)}",
    "{a} + torch.arange({a}.size(-1)) / 64",
    "({a}.double() * 2).to({a}.dtype)",
    "torch.cat([{a}, {b}], {d})",
    "torch.cat([{a}.tanh(), {b} * 2, {a}], {d})",
    "{a}.transpose({d}, {e})",
    "{a}.transpose({d}, {e}).contiguous()",
    "{a}.transpose(-1, -2).contiguous() + {b}.transpose(-1, -2)",
    "{a}.flip({d})",
    "{a}.roll({k}, {d})",
    "{a}.tril({i})",
    "{a}.chunk(2, {d})[{i // 2}]",
    "{a}[..., {i} :: {s}, 1:]",
    "{a}.index_select({d}, torch.arange({pick(*SIDES)}) * 7 % {a}.size({d}))",
    "{a}[:, torch.arange({c}).flip(0)]",
    "{a}[..., torch.arange({h})[:, None] // 2, torch.arange({l}) * 3 % {l}]",
    "written({a}, {b}, {d})",
]
WRITES = [
    "{a}.relu_()",
    "{a}.add_({b}.tanh())",
    "{a}.mul_(0.5)",
    "{a}[..., 1:, :].copy_({a}[..., :-1, :] * 0.5)",
    "{a}[:, ::2].zero_()",
    "{a}.sub_({a}.mean({d}, keepdim=True))",
    "{a}.copy_(F.linear({b}, {w(l, l)}))",
    "{a}.add_(F.conv2d({b}, {w(c, c, 3, 3)}, None, 1, 1))",
]
# A rounding error moves their gradients far.
KINKED = ("relu", "clamp", "max")

PREAMBLE = """
import torch
import torch.nn.functional as F


def recur(x, inward, around):
    state = x.new_zeros(x.size(0), around.size(0))
    states = []
    for step in x.unbind(1):
        state = torch.tanh(F.linear(step, inward) + F.linear(state, around))
        states.append(state)
    return torch.stack(states, 1)


def written(x, y, axis):
    result = x * 2
    result.narrow(axis, 1, x.size(axis) // 2).add_(y.narrow(axis, 0, x.size(axis) // 2))
    return result
"""


@dataclass
class Model:
    has_gradients: bool
    source: str = ""
    inputs: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)


class Generator:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.values = torch.Generator().manual_seed(seed)
        self.model = Model(has_gradients=self.dice.random() < 0.25)
        self.lines = []
        self.scope = {"self": self}
        exec(PREAMBLE, self.scope)
        self.add_inputs()
        self.names = {f"x{i}": x.clone() for i, x in enumerate(self.model.inputs)}

    def pick(self, *options):
        return self.dice.choice(options)

    def add_inputs(self):
        pools = self.pick([CHANNELS, SIDES, SIDES], [CHANNELS, SIDES, SIDES], [LENGTHS, WIDTHS])
        shape = [0]
        while not 8_000 < math.prod(shape) < MOST_ELEMENTS // 2:
            shape = [self.pick(1, 1, 1, 2, 3, 5, 18), *map(self.dice.choice, pools)]
        for _ in range(self.pick(1, 2)):
            order = self.pick([*range(len(shape))], [*range(len(shape))], [0, *range(2, len(shape)), 1])
            stored = torch.randn([shape[axis] for axis in order], generator=self.values)
            self.model.inputs.append(stored.movedim([*range(len(shape))], order))

    def weight(self, *shape, scale=1.0):
        if math.prod(shape) > MOST_ELEMENTS:
            raise ValueError
        name = f"w{len(self.model.weights) + len(self.fresh)}"
        self.fresh[name] = torch.randn(shape, generator=self.values) * scale
        setattr(self, name, self.fresh[name])
        return f"self.{name}"

    def filters(self, *shape):
        if shape[0] * math.prod(shape[2:]) * self.operand.numel() > MOST_MULTIPLIES and shape[1] > 1:
            raise ValueError
        return self.weight(*shape, scale=max(1, math.prod(shape[1:])) ** -0.5)

    def spell(self, template, a, b):
        rank, shape = self.operand.dim(), self.operand.shape
        fields = {"a": a, "b": b, "c": shape[1], "h": shape[-2], "l": shape[-1], "SIDES": SIDES}
        fields |= {"C": self.pick(*CHANNELS), "W": self.pick(*WIDTHS), "g": self.pick(1, 2, 4, 8)}
        fields |= {"d": self.dice.randrange(rank), "e": self.dice.randrange(rank), "flag": self.pick(True, False)}
        fields |= {"i": self.pick(0, 1, 2), "k": self.pick(2, 3, 3, 3, 5, 7), "s": self.pick(1, 1, 2)}
        fields |= {"pick": self.pick, "w": self.filters, "u": self.weight}
        fields["bias"] = lambda size: self.weight(size) if self.dice.random() < 0.7 else None
        return eval(f'f"""{template}"""', fields)

    def try_statement(self):
        names = list(self.names)
        a = names[-1] if self.dice.random() < 0.8 else self.pick(*names)
        self.operand, self.fresh = self.names[a], {}
        b = self.pick(*(name for name in names if self.names[name].shape == self.operand.shape))
        own = {4: IMAGES, 3: SEQUENCES}.get(self.operand.dim(), ANY)
        [family] = self.dice.choices([own, ANY, WRITES], [6, 5, 0 if self.model.has_gradients else 1])
        template = self.pick(*family)
        if self.model.has_gradients and any(word in template for word in KINKED):
            return
        # PyTorch's own gradient is wrong for one image, if that gradient arrives transposed.
        if self.model.has_gradients and "_norm" in template and family is IMAGES and self.operand.size(0) == 1:
            return
        if family is SEQUENCES and self.operand.size(0) * max(self.operand.shape) ** 2 > 4 * MOST_ELEMENTS:
            return
        try:
            code = self.spell(template, a, b)
            value = eval(code, self.scope | self.names)
        except (RuntimeError, IndexError, ValueError):
            return
        if family is WRITES:
            self.lines.append(code)
        elif value.dim() > 1 and 2_000 < value.numel() <= MOST_ELEMENTS and 0.02 < value.std() < value.abs().max() < 50:
            self.names[f"v{len(self.lines)}"] = value
            self.lines.append(f"v{len(self.lines)} = {code}")
        else:
            return
        self.model.weights |= self.fresh

    def finish(self):
        length = self.dice.randint(2, 9)
        for _ in range(10 * length):
            if len(self.lines) < length:
                self.try_statement()
        names = list(self.names)
        results = [names[-1], *(self.pick(*names) for _ in range(self.pick(0, 0, 0, 1, 2)))]
        body = "".join(f"        {line}\n" for line in [*self.lines, f"return [{', '.join(results)}]"])
        parameters = ", ".join(names[: len(self.model.inputs)])
        self.model.source = f"class Model(torch.nn.Module):\n    def forward(self, {parameters}):\n{body}"
        return self.model


def generate(seed):
    return Generator(seed).finish()
