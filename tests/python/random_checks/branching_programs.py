"""Random modules with branches, loops, handlers, state and gradients, and a series of calls for each.

The statements grow on one example, where every block is run once. A real call takes other paths, so it may raise, or
have no single right answer: `referee.py` tells.
"""

import random
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from random_programs import DTYPES, SIZES, Generator, storage_of

import rushlight as jit

SHAPE_TESTS = ["{a}.numel() > {size}", "{a}.dim() == {i}", "{a}.shape == {b}.shape", "sum({a}.shape) % 2"]
SHAPE_TESTS += ["{a}.is_contiguous()", "{a}.dtype == {b}.dtype", "{a}.shape[-1:] == ({size},)", "{a} is {b}"]
SCALAR_TESTS = ["flag", "not flag", "n > {i}", "k % 2", "k == {i}", "scale < 1", "self.count == {i}", "flag and n != k"]
DATA_TESTS = ["{a}.sum() > 0", "({a} > 1).any()", "{a}.sum().item() < n", "int({a}.sum()) % 2", "index[0] == 0"]
DATA_TESTS += ["{a}.sum() > {b}.sum()", "{a}.flatten()[:1].sum() > 0"]
SCALAR_STEPS = ["k += 1", "k = (k + n) % 5", "k = {a}.dim() + k % 3", "flag = not flag"]
ATTRIBUTE_STEPS = ["self.count = n", "self.count = (self.count + 1) % 2", "self.count = {a}.dim()"]
WITH_SCALARS = ["{a} * scale", "{a} + n", "{a} - k", "{a} * self.count", "{a}.roll(k, {d})", "{a} + self.gain"]
WITH_SCALARS += ["{a}.clamp(min=-n)", "{a}[k % 2:]", "{a}.add({b}, alpha=n)"]
LAYERS = ["F.linear({a}, {b})", "F.leaky_relu({a}, 0.5)", "F.hardtanh({a})", "F.avg_pool1d({a}, 2, 1)", "{a}.tril({i})"]
LAYERS += [
    "F.interpolate({a}, scale_factor=2)",
    "F.pad({a}, ({i}, 1), 'reflect')",
    "F.conv_transpose1d({a}, {b}, None, 2)",
]
LAYERS += [
    "torch.einsum('...i,...j->...ij', {a}, {b}).contiguous()",
    "{a}.repeat_interleave(2, {d})",
    "torch.addcmul({a}, {b}, {a})",
]
LAYERS += ["{a}.sort(dim={d}, stable=True)[0]", "{a}.max({d})[0]", "{a}.unbind({d})[{i}]", "{a}.movedim({d}, 0)"]
LAYERS += ["{a}.tile(2)", "{a}.diff(dim={d})", "{a}.log_softmax({d})", "F.gelu({a})", "F.silu({a})"]
MASKS = ["{a}[{b} > 0]", "({a} > 1).nonzero()"]
MASKED_WRITES = ["{a}[{b} > 0] = {i}", "{a}.masked_fill_({b} < 0, n)", "{a}.clamp_(max=k)", "{a} *= -1"]
RISKY = ["{a}[index]", "{a}[..., index] * 2", "{a}.index_select({d}, index)", "F.embedding(index, {a})", "{a}[n]"]
RISKY += ["{a}.flatten().gather(0, index)", "{a}.long() // (index[0] + 1)", "{a}.long() % (index[-1] + 1)"]
RISKY += ["{a}.long() // {b}.long()", "{a} + 6 // n", "{a}.flatten()[{b}.long().sum()]", "{a}.long() // n"]
RISKY += ["{a}.flatten().scatter_add(0, index, {a}.flatten()[:1].expand(index.shape))", "F.one_hot(index, 3)"]
# One index each, since PyTorch leaves a write half done if only some are bad.
RISKY_WRITES = ["{a}[index[:1]] = {i}", "{a}[index[-1:]] += 1", "{a}.index_fill_({d}, index[:1], 1)"]
HANDLERS = ["Exception", "(IndexError, RuntimeError, ZeroDivisionError)", "(LookupError, RuntimeError)"]
HANDLERS += ["ArithmeticError"]
LOOPS = [
    "for _ in range(n):",
    "for k in range({i} + 1):",
    "for k in range(min({a}.numel(), 3)):",
    "for k in (2, 0, n):",
]
CHANGES = ["shapes", "shapes", "shapes", "strides", "dtypes", "overlap", "scalars", "scalars", "index", "module"]
WIDE_DTYPES = [dtype for dtype in DTYPES if dtype not in (torch.float16, torch.bfloat16)]


def small_values(sizes, dtype, generator):
    data = torch.randint(0 if dtype == torch.uint8 else -6, 7, sizes, generator=generator)
    return (data / 4 if dtype.is_floating_point else data).to(dtype)


@dataclass(frozen=True)
class Call:
    bases: tuple  # the sizes and the dtype of each argument's memory
    views: tuple  # for each argument: which base, and how it is taken from that
    scalars: tuple
    index: tuple = (0, 0)
    is_column_major: bool = False
    edit: str = ""  # what the caller does to the module first
    data: int = 0

    def memory(self):
        generator = torch.Generator().manual_seed(self.data)
        bases = [small_values(sizes, dtype, generator) for sizes, dtype in self.bases]
        if not self.is_column_major:
            return bases
        return [base.transpose(0, -1).contiguous().transpose(0, -1).detach() for base in bases]

    def tensors(self, bases):
        return [eval(view, {"x": bases[which]}) for which, view in self.views]


class Stateful(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = torch.nn.Parameter(weight.clone())
        self.register_buffer("total", torch.zeros_like(weight))
        self.state, self.count, self.gain = torch.zeros(()), 0, 0.5

    @jit.export
    def report(self):
        """Copies, since no call is replayed once a loaded module has handed out a tensor that it reads."""
        return self.total.clone(), self.state.clone(), self.count, self.gain


@dataclass
class Program:
    source: str
    gradients: str  # where they are taken: "", "outside" or "inside"
    order: int  # of the derivatives that the caller takes
    form: str
    weight: torch.Tensor
    calls: list

    def module(self):
        scope = {"torch": torch, "F": F, "Stateful": Stateful, "__name__": "program"}
        exec(compile(self.source, "<program>", "exec"), scope)
        return scope["Program"](self.weight).eval()


class BranchingGenerator(Generator):
    def __init__(self, seed):
        # A call is replayed only if it reads no data, takes no gradient and stores nothing in Python.
        style = random.Random(~seed).choice(["", "replayed", "replayed", "outside", "inside"])
        self.gradients, self.is_replayed = style * (style != "replayed"), style == "replayed"
        super().__init__(seed)
        dice, first = self.dice, self.names["x0"]
        self.form = "scripted" if self.gradients else dice.choice(["scripted", "frozen", "loaded"])
        self.stores = not (self.is_replayed and self.form == "scripted")
        self.tests = SHAPE_TESTS + SCALAR_TESTS + DATA_TESTS * (0 if self.is_replayed else 3)
        self.weight = small_values(first.shape[-1:] if dice.random() < 0.5 else (), torch.float32, self.values)
        self.arguments = list(self.names)
        self.names = {"weight": self.weight.clone(), "total": self.weight * 0, "state": first.clone(), **self.names}
        self.leaves = [name for name in ["weight", *self.arguments] if self.names[name].is_floating_point()]
        self.state = {storage_of(self.names[name]) for name in ("weight", "total", "state")}
        self.locked = {
            storage_of(self.names[name]) for name in (self.leaves if self.gradients == "inside" else ["weight"])
        }
        self.held = list(self.names.values())  # so that no storage's address is used twice

    def add_arguments(self):
        super().add_arguments()
        bases, views = self.program.bases, self.program.views
        if self.gradients:
            bases[:] = [base if base.dtype == torch.float64 else base.float() for base in bases]
        if self.is_replayed:
            bases[:], views[:] = [bases[which] for which, _ in views], list(enumerate(view for _, view in views))

    def scope(self):
        module = type("Module", (), {"count": 1, "gain": 0.5})
        return {**super().scope(), "self": module, "index": torch.tensor([0, 0]), "n": 1, "k": 1, "scale": 0.5}

    def fill(self, templates):
        """A text, and whether a tensor in it is inexact."""
        dice, template, a, b = self.dice, self.dice.choice(templates), self.pick(), self.pick()
        rank = max(self.names[a].dim(), 1)
        used = [name for name, field in ((a, "{a}"), (b, "{b}")) if field in template]
        text = template.format(a=a, b=b, d=dice.randrange(-rank, rank), i=dice.randrange(3), size=dice.choice(SIZES))
        return text, any(storage_of(self.names[name]) in self.inexact for name in used), self.names[a]

    def test(self):
        text, inexact, _ = self.fill(self.tests)
        return self.test() if inexact else text

    def try_expression(self, code, inexact):
        # In 16 bits, even the order in which gradients are added shows. And `//` has no derivative.
        if self.gradients and ("float16" in code or code.endswith("// 3")):
            return
        if not (self.is_replayed and "torch.tensor(" in code):
            super().try_expression(code, inexact)

    def try_write(self, code, target, inexact):
        if storage_of(target) in self.locked or (inexact and storage_of(target) in self.state):
            return
        # PyTorch refuses a backward pass after most writes.
        if not self.gradients or self.dice.random() < 0.4:
            super().try_write(code, target, inexact)

    def plain(self):
        self.try_statement()

    def with_scalars(self):
        self.try_expression(*self.fill(WITH_SCALARS)[:2])

    def layer(self):
        code, inexact, _ = self.fill(LAYERS + MASKS * (not self.is_replayed))
        self.try_expression(code, inexact)

    def masked_write(self):
        code, inexact, target = self.fill(MASKED_WRITES)
        if not (inexact or 0 in target.stride()):
            self.try_write(code, target, False)

    def scalar_step(self):
        self.lines.append(self.fill(SCALAR_STEPS + ATTRIBUTE_STEPS * self.stores)[0])

    def risky(self):
        writes = self.dice.random() < 0.2
        code, inexact, target = self.fill(RISKY_WRITES if writes else RISKY)
        if inexact or (writes and 0 in target.stride()):
            return
        self.try_write(code, target, False) if writes else self.try_expression(code, False)

    def store(self):
        name = self.pick()
        if self.stores and storage_of(self.names[name]) not in self.inexact:
            stores = [f"self.state = {name}.detach().clamp(-2, 2)", f"self.total += {name}.detach().sum().sign()"]
            self.lines.append(self.dice.choice(stores))

    def differentiate(self):
        dice, leaf, name = self.dice, self.dice.choice(self.leaves), f"v{len(self.lines)}"
        loss = f"({self.pick()}.square().sum() / 4 + {self.pick()}.sum() + ({leaf} * {leaf}).sum())"
        if dice.random() < 0.6:
            found = f"torch.autograd.grad({loss}, {leaf}, retain_graph=True, create_graph={dice.random() < 0.5})[0]"
        else:
            self.lines.append(f"{loss}.backward(retain_graph=True)")
            found = f"{leaf}.grad"
        # A gradient's strides are not promised.
        self.lines.append(f"{name} = {found}.clone(memory_format=torch.contiguous_format)")
        self.names[name] = self.names[leaf].clone(memory_format=torch.contiguous_format)
        self.note_exactness(self.names[name], bool(self.inexact))

    def results(self):
        names = [list(self.names)[-1], *(self.pick() for _ in range(self.dice.randint(0, 3)))]
        return f"return [{', '.join(names)}], k"

    def add(self, step):
        count = len(self.lines)
        for _ in range(20):
            if len(self.lines) == count:
                step()
                self.held += self.names.values()

    def statements(self, count, depth, in_loop):
        steps = {self.plain: 10, self.with_scalars: 2, self.scalar_step: 1, self.risky: 0.6, self.store: 0.7}
        steps |= {self.layer: 3, self.masked_write: 0.7}
        steps[self.differentiate] = 2.5 if self.gradients == "inside" else 0
        blocks = {self.branch: 2, self.loop: 1.2, self.leave: 0.4 + 4 * in_loop}
        blocks[self.attempt] = 0.5 if self.is_replayed else 1.5
        for block, weight in blocks.items():
            steps[lambda block=block: block(depth + 1, in_loop)] = weight if depth < 2 + (block == self.leave) else 0
        for step in self.dice.choices(list(steps), list(steps.values()), k=count):
            self.add(step)

    def block(self, head, depth, in_loop, first=None):
        """Its own variables end with it, but it hands some of their values to those outside."""
        self.lines.append(head)
        start, outer = len(self.lines), dict(self.names)
        if first:
            first()
        self.statements(self.dice.randint(1, 3), depth, in_loop)
        for name in [name for name in self.names if name not in outer][-2:]:
            self.hand_over(name, [name for name in outer if name.startswith("v")])
        self.lines[start:] = [f"    {line}" for line in self.lines[start:] or ["pass"]]
        self.names = {name: self.names[name] for name in outer}

    def hand_over(self, name, targets):
        value = self.names[name]
        alike = [x for x in targets if (self.names[x].shape, self.names[x].dtype) == (value.shape, value.dtype)]
        if alike:
            target = self.dice.choice(alike)
            self.lines.append(f"{target} = {name}")
            self.note_exactness(value, storage_of(self.names[target]) in self.inexact)
            self.names[target] = value
        else:
            self.lines.append(f"sums.append({name}.sum())")

    def branch(self, depth, in_loop):
        self.block(f"if {self.test()}:", depth, in_loop)
        for head, chance in ((f"elif {self.test()}:", 0.2), ("else:", 0.5)):
            if self.dice.random() < chance:
                self.block(head, depth, in_loop)

    def loop(self, depth, in_loop):
        if self.dice.random() < 0.6:
            self.block(self.fill(LOOPS)[0], depth, True)
        else:
            rounds = f"rounds{depth}"
            self.lines.append(f"{rounds} = 0")
            head = f"while {rounds} < 3 and ({rounds} < 1 or {self.test()}):"
            self.block(head, depth, True, lambda: self.lines.append(f"{rounds} += 1"))
        if self.dice.random() < 0.15:
            self.block("else:", depth, in_loop)

    def attempt(self, depth, in_loop):
        def first():
            self.statements(self.dice.randint(0, 2), 9, False)
            self.add(self.risky)

        self.block("try:", depth, in_loop, first)
        self.block(f"except {self.dice.choice(HANDLERS)}:", depth, in_loop)
        for head in ("else:", "finally:"):
            if self.dice.random() < 0.15:
                self.block(head, 9, False)

    def leave(self, _depth, in_loop):
        ways = [self.results() + ", sums"] + ["break", "continue"] * 2 * in_loop
        self.lines += [f"if {self.test()}:", f"    {self.dice.choice(ways)}"]

    def wild_index(self):
        return tuple(self.dice.choice([0, 1, 2, -1, -1, 7, 40, 10**6]) for _ in range(2))

    def changed(self, call):
        dice = self.dice
        match dice.choice(CHANGES):
            case "shapes":
                old = dice.choice([size for sizes, _ in call.bases for size in sizes] or [1])
                new = dice.choice([0, old + 1, old + 1, *SIZES[:-3]])
                bases = [(tuple(new if size == old else size for size in sizes), dtype) for sizes, dtype in call.bases]
                return replace(call, bases=tuple(bases))
            case "strides":
                return replace(call, is_column_major=not call.is_column_major)
            case "dtypes":
                old, new = dice.choice(call.bases)[1], dice.choice(WIDE_DTYPES[5:8] if self.gradients else DTYPES[5:])
                return replace(
                    call, bases=tuple((sizes, new if dtype == old else dtype) for sizes, dtype in call.bases)
                )
            case "overlap":
                # Each argument keeps its form, but takes another memory, or one of its own.
                bases = call.bases + tuple(call.bases[which] for which, _ in call.views)
                alike = [[i for i, base in enumerate(bases) if base == bases[which]] for which, _ in call.views]
                views = [(dice.choice(some[:3]), view) for some, (_, view) in zip(alike, call.views, strict=True)]
                return replace(call, bases=bases, views=tuple(views))
            case "scalars":
                n, scale = dice.choice([0, 0, 1, 2, 3]), dice.choice([0.5, 2.0, -1.0, 2])
                return replace(call, scalars=(n, scale, not call.scalars[2]))
            case "index":
                return replace(call, index=self.wild_index())
        edits = ["m.count = 2", "m.gain = 2.0", "m.total.fill_(1)", "m.state = m.state * 0", "m.weight.neg_()"]
        return replace(call, edit=dice.choice(edits))

    def calls(self):
        """The usual call is made often enough to be replayed, and comes back between the others."""
        dice, bases = self.dice, tuple((tuple(base.shape), base.dtype) for base in self.program.bases)
        usual = Call(bases, tuple(self.program.views), (dice.randint(1, 2), 0.5, dice.random() < 0.5))
        calls = [usual] * (7 if self.is_replayed else 2)
        for _ in range(5):
            other = self.changed(usual if dice.random() < 0.7 else self.changed(usual))
            calls += [other] * dice.choice([1, 2, 4 if self.is_replayed else 2]) + [usual] * dice.randint(0, 1)
        calls += [replace(usual, index=self.wild_index()), usual]
        return [replace(call, data=dice.randrange(2**31)) for call in calls]

    def finish(self):
        dice = self.dice
        self.add(self.plain)
        self.statements(dice.randint(3, 10), 0, False)
        lines = [
            f"def forward(self, {', '.join(self.arguments)}, index, n: int, scale: float, flag: bool):",
            "    weight, total, state, k, sums = self.weight, self.total, self.state, 0, []",
            "    if state.shape != x0.shape or state.dtype != x0.dtype:",
            "        state = self.state = torch.zeros(x0.shape, dtype=x0.dtype)",
            *(f"    {line}" for line in [*self.lines, self.results() + ", sums"]),
        ]
        source = "class Program(Stateful):\n" + "".join(f"    {line}\n" for line in lines)
        return Program(source, self.gradients, dice.choice([1, 2]), self.form, self.weight, self.calls())


def generate(seed):
    return BranchingGenerator(seed).finish()
