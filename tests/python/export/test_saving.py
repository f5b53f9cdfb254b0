"""What a saved program does: in Rushlight with no PyTorch, and in torch.jit."""

import copy
import enum
import math
from dataclasses import dataclass
from typing import Final, NamedTuple

import pytest
import torch
import torch.nn.functional as F
from reloading import NeedsTorch, load_here, load_in_torch, run_alone, saved
from support import as_lists, assert_same, outcome
from torch import Tensor, nn

import rushlight as jit

X = torch.linspace(-2, 3, 12).reshape(3, 4)
V = torch.tensor([0.5, -1.5, 2.0, 4.0])


def check_reloaded(program, calls, portable):
    """The calls are made in order on one module, so that its state counts."""
    eager = copy.deepcopy(program)
    archive, is_portable = saved(jit.script(program))
    assert is_portable == portable
    expected = [outcome(eager, args) for args in calls]
    try:
        actual = run_alone(archive, [("__call__", copy.deepcopy(args)) for args in calls])
    except NeedsTorch:
        loaded = load_here(archive)
        actual = [outcome(loaded, args) for args in calls]
    assert_same(actual, expected, strides=False)
    if not portable:
        with pytest.raises(Exception, match="needs Rushlight"):
            load_in_torch(archive)
        return
    loaded = load_in_torch(archive)
    assert_same(as_lists([outcome(loaded, args)[0] for args in calls]), as_lists([pair[0] for pair in expected]), False)
    # What torch saves again has only the TorchScript in it.
    again = load_here(load_in_torch(archive).save_to_buffer())
    assert_same(as_lists([outcome(again, args)[0] for args in calls]), as_lists([pair[0] for pair in expected]), False)


PORTABLE, OURS = [], []


def case(table, *calls):
    def add(program):
        table.append(pytest.param(program() if isinstance(program, type) else program, calls, id=program.__name__))
        return program

    return add


@case(PORTABLE, (7, 2), (-7, 2), (2, -3), (0, 5))
def python_arithmetic(a: int, b: int):
    return a // b, a % b, a / b, a ** abs(b), 2**b, round(a / b), a + True, -a, ~a, min(a, 1.5), divmod(a, b)


@case(PORTABLE, (1.0, 0.1), (-7.5, 2.0), (2.5, -1.0))
def float_arithmetic(a: float, b: float):
    return a // b, round(a), math.floor(a), math.sqrt(abs(a)), int(a), a if a > b else 0, bool(a)


@case(PORTABLE, (V, 3), (V.long(), 0))
def numbers_with_tensors(x, n: int):
    return 2 - x, 2 / x, n * x, 2 ** x.abs(), 7 // (x + 9), x > 1, x * 2**n, (x > 0) * True, n + x, x // 2, x % 2


@case(PORTABLE, (X, torch.tensor([2, 0]), torch.tensor(1)))
def subscripts(x, index, one):
    y = x.clone()
    y[0] = 1
    y[..., index] = x[:, :2]
    y[y > 2.5] = -1.0
    y[one, 1:].mul_(2)
    y[1:, None, ::2] += 3
    return y, x[index, -1], x[[0, 2]], x[None, ..., 1], x[one], x[:, index][x[:, 0] > -1], x[-1, one]


@case(PORTABLE, (V, 20), (V, 2), (V / 100, 20))
def early_exits(x, limit: int):
    steps = 0
    while True:
        if x.abs().max() <= 0.1:
            break
        steps += 1
        if steps > limit:
            return x, -1
        if steps % 3 == 0:
            continue
        x = x / 2
    return x, steps


def find(x, wanted):
    for i in range(x.size(0)):
        for j in range(x.size(1)):
            if x[i, j] > wanted:
                return i, j
        if i == 1 and wanted > 100:
            raise ValueError("too high")
    return None


@case(PORTABLE, (X, 0.0), (X, 2.9), (X, 9.0))
def returns_from_nested_loops(x, wanted: float):
    found = find(x, wanted)
    return -1 if found is None else found[0] * 10 + found[1]


@case(PORTABLE, (V, True, True), (V, True, False), (V, False, True))
def return_in_one_inner_branch(x, a: bool, b: bool):
    if a:
        if b:
            return x
        x = x + 1
    else:
        x = x - 1
    for scale in (2, 3.5):
        if x.sum() > 10:
            break
        x = x * scale
    return x * 2


@case(PORTABLE, (V,), (V, V * 0), (V, None, 2), (V, V, 9))
def optionals(x, floor=None, top: int | None = None):
    if floor is not None:
        x = torch.maximum(x, floor)
    if top is None or top > x.numel():
        return x
    return x.topk(top).values


@case(PORTABLE, ([V, X],), ([],))
def variable_changes_type(terms: list[Tensor]):
    total = 0
    for term in terms:
        total = total + term.square().mean()
    return total


@case(PORTABLE, (X,), (V,))
def lists_learn_their_types(x):
    halves, pairs, names = [], [], {}
    for axis, size in enumerate(x.shape):
        halves.append(size // 2)
        pairs.append((axis, size / 2) if size > 3 else None)
        names[f"axis {axis}"] = x.sum(axis)
    alias = halves if x.dim() > 1 else [7]
    alias.append(-1)
    return halves, pairs, names, sorted(halves, key=lambda n: -n), [n for n in reversed(halves) if n > 0]


@case(PORTABLE, (X,), (X.reshape(1, 3, 4),))
def shapes(x):
    *lead, width = x.shape
    y = x.view(*x.shape[:-1], 2, width // 2)
    return y, x.shape[1:] + (1,), x.shape == (3, 4), len(lead), torch.zeros(*lead), x.mT.shape[0], 4 in x.size()  # noqa: RUF005


@case(PORTABLE, (V, 3), (V, 0))
def closures_and_cells(x, n: int):
    calls = 0

    def step(value, *, by=2):
        nonlocal calls
        calls += 1
        return value * by + x

    y = x
    for _ in range(n):
        y = step(y)
    return step(y, **{"by": 3}), calls, sum(map(abs, range(n))), any(k > 1 for k in range(n))


@case(PORTABLE, (V, 1), (V, 0))
def assigned_in_one_branch(x, n: int):
    for _ in range(n):
        last = x + 1
    return last if n else x


class Extent(NamedTuple):
    low: Tensor
    high: Tensor


@dataclass
class Window:
    values: Tensor
    gain: float = 2.0


class Counter:
    def __init__(self):
        self.count = 0

    def add(self, by):
        self.count += by

    @property
    def double(self):
        return 2 * self.count


class Mode(enum.Enum):
    SUM = 1
    MAX = 2


@case(PORTABLE, ({"z": V, "a": X}, Extent(V, V + 1)))
def dicts_named_tuples_and_objects(columns: dict[str, Tensor], given: Extent):
    spans, counter = {}, Counter()
    for name, values in columns.items():
        spans[name.upper()] = Extent(values.min(), values.max())
        counter.add(values.numel())
    return spans, given.high - given.low, counter.double, columns.get("b") is None, Mode.MAX.value


@case(PORTABLE, (V, True), (V, False))
def grad_modes(x, early: bool):
    with torch.no_grad():
        if early:
            return x, torch.is_grad_enabled()
        y = x * 2
    with torch.no_grad():
        y = y + 1
    return y, False


def commented(x, sizes, scale):
    # type: (Tensor, list[int], float) -> Tensor
    return x.reshape(sizes) * scale


case(PORTABLE, (V, [2, 2], 1.5))(commented)


@case(PORTABLE, (V,))
def creation(x):
    n = x.size(0)
    made = torch.tensor([1, 2.5, n]), torch.tensor([[n, 1]]), torch.full((2,), True), x.new_tensor([1, 2])
    return made, torch.arange(n, device="cpu").to(x.dtype), x.double().norm(dim=0), "é\t" * 2


@case(PORTABLE, (V,), (V * 2,), (V,))
class Delta(nn.Module):
    def __init__(self):
        super().__init__()
        self.previous = None
        self.history = []
        self.counter = Counter()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        change = x if self.previous is None else x - self.previous
        self.previous = x.clone()
        self.history.append(float(x.sum()))
        self.counter.add(1)
        self.total += x
        return change, len(self.history), self.counter.double, self.total * 1


class Gated(nn.Linear):
    def forward(self, x, **options):
        value, gate = super().forward(x).chunk(2, dim=-1)
        return value * gate.sigmoid() * options.get("gain", 1)


@case(PORTABLE, (V,), (-V,))
class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(Gated(4, 4) for _ in range(4))
        self.heads = nn.ModuleDict({"a b": nn.Linear(2, 1), "other": nn.Tanh()})
        self.scales = nn.ParameterList(nn.Parameter(torch.rand(2)) for _ in range(2))
        self.activation = F.gelu
        self.mode = Mode.SUM

    def forward(self, x):
        y = self.activation(self.experts[int(x.argmax())](x, gain=2))
        for scale in self.scales:
            y = y * scale
        y = self.heads["a b" if x[0] > 0 else "other"](y)
        return (y.sum() if self.mode == Mode.SUM else y.max()).detach()


@case(PORTABLE, (V,))
class SettingPicksTheCode(nn.Module):
    def __init__(self):
        super().__init__()
        self.depth = 2
        self.layer0, self.layer1 = nn.Softplus(), nn.Sigmoid()

    def forward(self, x):
        for index in range(self.depth):
            x = getattr(self, f"layer{index}")(x)
        return x


@case(PORTABLE, (X,))
class Hooked(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Tanh(), nn.Softmax(-1))
        self[0].register_forward_pre_hook(lambda module, args: args[0] - args[0].mean())
        self.register_forward_hook(lambda module, args, output: output * args[0])


@case(OURS, ({"known": V, "fallback": X}, "known"), ({"fallback": X}, "missing"))
def handlers(table, key):
    try:
        return table[key]
    except KeyError:
        return table["fallback"] * -1


@case(OURS, (V,), (V, V, X))
def any_arguments(x, *gates):
    return {gate.dim() for gate in gates} == {1, 2}, [x * gate for gate in gates]


@case(OURS, (7, 0.126))
def formats(step: int, loss: float):
    return f"step {step:04d}: loss {loss:.2f}"


@case(OURS, (6,))
def recursion(n: int):
    return 1 if n < 2 else n * recursion(n - 1)


class Refused(ValueError):
    pass


@case(OURS, (V, 1), (V, 2))
class EverythingAtOnce(Gated):
    def __init__(self):
        super().__init__(4, 4)
        self.requires_grad_(False)
        self.seen = set()
        self.mode = Mode.MAX
        self.finish = lambda value: value + 1

    def forward(self, x, kind):
        self.seen.add(kind)
        counter = Counter()
        try:
            if kind == 1:
                raise Refused("no")
            raise ValueError("other")
        except Refused:
            counter.add(1)
        except ValueError:
            counter.add(5)
        is_linear = isinstance(self, nn.Linear) and self.mode is Mode.MAX
        return self.finish(super().forward(x)), len(self.seen), counter.double, is_linear, self.mode.name


@pytest.mark.parametrize(("program", "calls"), PORTABLE)
def test_program_within_torchscript_runs_everywhere(program, calls):
    check_reloaded(program, calls, portable=True)


@pytest.mark.parametrize(("program", "calls"), OURS)
def test_program_that_needs_more_is_ours(program, calls):
    check_reloaded(program, calls, portable=False)


def test_arguments_with_no_annotation_still_take_anything():
    def repeat(x, axis, times, log):
        for _ in range(times):
            x = x.cumsum(axis)
        log.append(times)
        return x

    archive, _ = saved(jit.script(repeat))
    assert_same(run_alone(archive, [("forward", (X, 1, 2, []))]), [outcome(repeat, (X, 1, 2, []))])
    archive, is_portable = saved(jit.script(lambda x, scale: x * scale))
    assert is_portable
    assert_same(load_here(archive)(V.long(), 2), V.long() * 2)


@pytest.mark.parametrize("load", [load_here, load_in_torch])
def test_errors_keep_their_messages(load):
    def divide(x, n: int):
        if x.dim() != 1:
            raise ValueError(f"wanted a vector, got rank {x.dim()}")
        return x + 1 / n

    loaded = load(saved(jit.script(divide))[0])
    with pytest.raises(Exception, match="wanted a vector, got rank 2"):
        loaded(X, 1)
    with pytest.raises(Exception, match="division by zero"):
        loaded(V, 0)


class Block(nn.Module):
    width: Final[int]

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU())
        self.width, self.gain, self.labels = 4, 2.0, ["a", "é"]

    def forward(self, x):
        return self.body(x) * self.gain

    @jit.export
    def norm(self, x: Tensor, order: int = 2):
        return self.body[0].weight.norm(order) + x


@pytest.mark.parametrize("load", [load_here, load_in_torch])
def test_a_loaded_module_keeps_its_members_and_its_modes(load):
    eager = Block()
    loaded = load(saved(jit.script(copy.deepcopy(eager)))[0])
    assert (loaded.width, loaded.gain, list(loaded.labels)) == (4, 2.0, ["a", "é"])
    assert_same(loaded(X), eager(X))
    for module in (loaded, eager):
        module.eval()
        module.gain = 3.0
    assert_same([loaded(X), loaded.body(X), loaded.norm(V, order=1)], [eager(X), eager.body(X), eager.norm(V, 1)])


def test_torch_sees_the_same_state_dict():
    eager = Block()
    eager.body[0].bias.requires_grad_(False)
    loaded = load_in_torch(saved(jit.script(eager))[0])
    assert_same(dict(loaded.state_dict()), dict(eager.state_dict()))
    assert [p.requires_grad for p in loaded.parameters()] == [p.requires_grad for p in eager.parameters()]
    assert loaded.original_name == "Block"


@pytest.mark.parametrize("load", [load_here, load_in_torch])
def test_tensors_that_share_memory_go_on_sharing_it(load):
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.zeros(2, 3))
            self.register_buffer("row", self.whole[1])
            self.same = self.whole

        def forward(self, x):
            self.row.add_(x)
            return self.same.sum(), self.whole[1, 0] * 1

    assert_same(load(saved(jit.script(Shared()))[0])(torch.tensor(2.0)), (torch.tensor(6.0), torch.tensor(2.0)))


@pytest.mark.parametrize("load", [load_here, load_in_torch])
def test_frozen_loaded_and_nested_modules_are_saved_again(load):
    eager = Block().eval()
    theirs = load_here(torch.jit.script(eager).save_to_buffer())
    ours = load_here(saved(jit.script(eager))[0])

    class Outer(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return self.inner(x)

    for module in (jit.freeze(jit.script(eager)), theirs, ours, jit.freeze(theirs), jit.script(Outer(theirs))):
        archive, is_portable = saved(module)
        assert is_portable
        assert_same(load(archive)(X), eager(X))


@jit.ignore
def in_python(x):
    return x + 1


def calls_python(x, flag: bool):
    if flag:
        x = in_python(x)
    return x


def calls_python_in_a_handler(x):
    try:
        return x[9]
    except IndexError:
        return in_python(x)


@pytest.mark.parametrize("function", [calls_python, calls_python_in_a_handler])
def test_a_program_that_calls_python_is_refused_with_its_line(function, tmp_path):
    with pytest.raises(jit.Error, match=r"(?s)in_python is marked to be ignored.*test_saving.py.*in_python\(x\)"):
        jit.save(jit.script(function), tmp_path / "m.pt")
    assert not list(tmp_path.iterdir())


def test_the_warning_names_the_line(tmp_path):
    with pytest.warns(UserWarning, match=r"(?s)only Rushlight.*no try.*test_saving.py"):
        jit.save(jit.script(handlers), tmp_path / "m.pt")


@pytest.mark.parametrize("layer", [nn.LSTM(4, 3), nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2)])
def test_library_layers_are_portable_as_they_are(layer):
    archive, is_portable = saved(jit.script(layer.eval()))
    assert is_portable
    assert_same([load_in_torch(archive)(X), load_here(archive)(X)], [layer(X)] * 2, strides=False)


def test_weights_that_are_not_on_the_cpu_are_refused():
    with pytest.raises(jit.Error, match="on the CPU"):
        saved(jit.script(nn.Linear(2, 2, device="meta")))


def test_a_saved_program_leaves_pytorchs_machinery_behind():
    import torch.fx.experimental.sym_node  # noqa: F401 - gives SymInt the methods that lead into SymPy

    archive, _ = saved(jit.script(lambda *images: F.adaptive_avg_pool2d(images[0], (None, 2))))
    assert len(archive) < 30_000
    assert_same(load_here(archive)(X[None]), F.adaptive_avg_pool2d(X[None], (None, 2)))
