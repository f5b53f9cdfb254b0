"""Random tensor programs, grown one statement at a time under eager PyTorch.

Most values are small multiples of 1/4, so that every order of evaluation gives the same bits. A storage that holds
anything else is inexact, and is kept away from the operators that would turn a rounding error into a large one.
"""

import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

DTYPES = [torch.float32] * 6 + [
    torch.float64,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
    torch.bool,
    torch.float16,
    torch.bfloat16,
]
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 16, 17, 33]
LARGEST_VALUE = 500
MOST_ELEMENTS = 200_000

SMOOTH = [
    "{a}.tanh()",
    "{a}.sigmoid()",
    "{a}.erf()",
    "({a} / 8).exp()",
    "({a}.abs() + 1).log()",
    "({a} * {a} + 1).sqrt()",
]
SMOOTH += [
    "{a}.sin()",
    "{a} / 3",
    "{a}.softmax({d})",
    "{a}.mean({d}, keepdim={k})",
    "{a} - {a}.mean({d}, keepdim=True)",
]
STEADY = [
    "{a} + {b}",
    "{a} - {b}",
    "{a} * {b}",
    "torch.maximum({a}, {b})",
    "-{a}",
    "{a}.abs()",
    "{a}.relu()",
    "{a} + {n}",
]
STEADY += ["{a} * {n}", "{a}.clamp(-1, 2)", "{a}.clone()", "{a}.contiguous()", "{a}.flip({d})", "{a}.cumsum({d})"]
STEADY += ["{a}.sum({d}, keepdim={k})", "{a}.amax({d}, keepdim={k})", "{a}.sum()", "{a}.amin(({d}, {e}))"]
STEADY += ["{a} - {a}.amax({d}, keepdim=True)", "torch.cat([{a}, {b}], {d})", "torch.stack([{a}, {b}, {a}], {d})"]
STEADY += ["F.pad({a}, (1, {i}), value=1)", "{a} @ {b}", "{a} @ {a}.transpose(-1, -2)", "{a}.transpose(-1, -2) @ {b}"]
STEADY += [
    "{a}.index_select({d}, torch.tensor([{i}, 0, {i}]))",
    "{a} + torch.arange({a}.size(-1))",
    "torch.ones_like({a})",
]
STEADY += ["F.max_pool2d({a}, 2, {s}, 1)", "F.conv1d({a}, {b}, None, {s}, {i})", "F.conv2d({a}, {b}, None, {s}, {i})"]
SHARP = [
    "{a} < {b}",
    "{a} == {b}",
    "torch.where({a} > 0, {a}, {b})",
    "{a}.to({t})",
    "{a}.floor()",
    "{a} // 3",
    "{a} % 3",
]
SHARP += ["{a} & {b}", "{a}.argmax({d})", "{a}.any({d})", "{a}.masked_fill({b} > 0, 1)"]
VIEWS = [
    "{a}.transpose({d}, {e})",
    "{a}.unsqueeze({d})",
    "{a}.select({d}, {i})",
    "{a}[{i}:]",
    "{a}[..., ::2]",
    "{a}[:-1]",
]
VIEWS += ["{a}.reshape(-1)", "{a}.reshape({s} + 1, -1)", "{a}.flatten({d})", "{a}.expand_as({b})", "{a}.diagonal()"]
VIEWS += ["{a}.unfold({d}, 2, {s})", "{a}.narrow({d}, {i}, 1)", "{a}.chunk(2, {d})[-1]", "{a}.reshape(-1, {a}.size(0))"]
WRITES = ["{a}.add_({b})", "{a}.mul_({n})", "{a}.copy_({b})", "{a}.fill_({n})", "{a}.relu_()", "{a}[{i}] = {n}"]
WRITES += [
    "{a}[{i}] += {b}",
    "{a}[..., ::2] = {n}",
    "{a}.copy_({b} + 1)",
    "{a}[1:] = {a}[:-1] * 2",
    "{a}.sub_({a}.flip({d}))",
]
WRITES += ["{a}.copy_({a}.transpose({d}, {e}) + {b})", "{a}.sub_({a}.amax({d}, keepdim=True))", "{a}[{i}].zero_()"]


@dataclass
class Program:
    source: str
    bases: list  # the memory of the arguments
    views: list  # for each argument: which base, and how it is taken from that

    def arguments(self):
        """Fresh arguments that overlap as the originals do, and their memory."""
        bases = [base.clone() for base in self.bases]
        return [eval(view, {"x": bases[which]}) for which, view in self.views], bases

    def eager(self):
        scope = {"torch": torch, "F": F}
        exec(self.source, scope)
        return scope["program"]


def storage_of(tensor):
    return tensor.untyped_storage().data_ptr()


def overlaps_itself(tensor):
    if not tensor.numel():
        return False
    positions = torch.arange(tensor.untyped_storage().nbytes()).as_strided(tensor.shape, tensor.stride())
    return positions.unique().numel() < tensor.numel()


class Generator:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.values = torch.Generator().manual_seed(seed)
        self.lines = []
        self.inexact = set()
        self.program = Program("", [], [])
        self.add_arguments()
        self.names = {f"x{i}": value for i, value in enumerate(self.program.arguments()[0])}

    def add_arguments(self):
        dice, bases, views = self.dice, self.program.bases, self.program.views
        pool = [dice.choice(SIZES) for _ in range(2)] + [dice.choice([0, 64, 131, *SIZES])]
        shape, usual = [dice.choice(pool) for _ in range(dice.randint(1, 4))], dice.choice(DTYPES)
        while torch.Size(shape).numel() > MOST_ELEMENTS // 4:
            shape.pop()
        for _ in range(dice.randint(2, 4)):
            if not bases or dice.random() < 0.75:
                sizes = [size if dice.random() < 0.85 else 1 for size in shape[dice.choice([0, 0, 0, 1, len(shape)]) :]]
                dtype = usual if dice.random() < 0.7 else dice.choice(DTYPES)
                data = torch.randint(0 if dtype == torch.uint8 else -6, 7, sizes, generator=self.values)
                bases.append((data / 4 if dtype.is_floating_point else data).to(dtype))
            which = len(bases) - 1
            ways = ["x", "x", "x", "x[...]", "x.transpose(0, -1)", "x[1:]", "x[:-1]", "x[..., ::2]"]
            views.append((which, dice.choice(ways if bases[which].dim() else ["x"])))

    def scope(self):
        return {"torch": torch, "F": F, **self.names}

    def pick(self):
        names = list(self.names)
        return self.dice.choice(names[-3:] if self.dice.random() < 0.6 else names)

    def try_statement(self):
        dice = self.dice
        [family] = dice.choices([SMOOTH, STEADY, SHARP, VIEWS, WRITES], [1, 6, 2, 4, 3])
        template, a, b = dice.choice(family), self.pick(), self.pick()
        first, second = self.names[a], self.names[b if "{b}" in template else a]
        inexact = bool({storage_of(first), storage_of(second)} & self.inexact)
        narrow = {first.dtype, second.dtype} & {torch.float16, torch.bfloat16}
        if inexact and (family is SHARP or narrow or not first.is_floating_point()):
            return
        if narrow and (family is SMOOTH or "conv" in template or "@" in template or "cumsum" in template):
            return
        # PyTorch takes the wrong dtypes for these if the tensors are empty.
        if ("conv" in template or "softmax" in template or "mean" in template) and not first.is_floating_point():
            return
        if ("conv" in template or "@" in template) and (first.dtype != second.dtype or first.dtype == torch.bool):
            return
        # PyTorch's own result depends on its order of work for these.
        if family is WRITES and overlaps_itself(first):
            return
        if family is WRITES and "{b}" in template and storage_of(first) == storage_of(second) and " + " not in template:
            return
        rank = max(first.dim(), 1)
        code = template.format(
            a=a,
            b=b,
            d=dice.randrange(-rank, rank),
            e=dice.randrange(-rank, rank),
            i=dice.randrange(3),
            k=dice.random() < 0.6,
            n=dice.choice([0, 1, 2, 3, 0.5]),
            s=dice.randint(1, 2),
            t=dice.choice([dtype for dtype in DTYPES if dtype != torch.uint8]),
        )
        if family is WRITES:
            self.try_write(code, first, inexact)
        else:
            self.try_expression(code, inexact or family is SMOOTH)

    def is_tame(self, tensor):
        return tensor.numel() <= MOST_ELEMENTS and bool((tensor.double().abs() <= LARGEST_VALUE).all())

    def note_exactness(self, tensor, inexact):
        if inexact or bool((tensor.double() * 64 % 1 != 0).any()):
            self.inexact.add(storage_of(tensor))

    def try_expression(self, code, inexact):
        try:
            value = eval(code, self.scope())
        except (RuntimeError, IndexError, TypeError, ValueError):
            return
        if self.is_tame(value):
            name = f"v{len(self.lines)}"
            self.names[name] = value
            self.lines.append(f"{name} = {code}")
            self.note_exactness(value, inexact)

    def try_write(self, code, target, inexact):
        before = target.clone()
        try:
            exec(code, self.scope())
        except (RuntimeError, IndexError, TypeError, ValueError):
            target.copy_(before)
            return
        if self.is_tame(target):
            self.lines.append(code)
            self.note_exactness(target, inexact)
        else:
            target.copy_(before)

    def finish(self):
        length = self.dice.randint(3, 24)
        for _ in range(20 * length):
            if len(self.lines) < length:
                self.try_statement()
        results = [list(self.names)[-1], *(self.pick() for _ in range(self.dice.randint(0, 3)))]
        parameters = ", ".join(f"x{i}" for i in range(len(self.program.views)))
        body = "".join(f"    {line}\n" for line in self.lines)
        self.program.source = f"def program({parameters}):\n{body}    return [{', '.join(results)}]\n"
        return self.program


def generate(seed):
    return Generator(seed).finish()
