"""What people who come from torch.jit do beside the main calls."""

import copy
import functools
import threading

import numpy
import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, load_in_torch, saved
from support import assert_same, check
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")

X = torch.linspace(-1, 1, 4).reshape(2, 2)


@pytest.fixture
def with_host(monkeypatch, recwarn):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")


def mixed_precision(x):
    with torch.autocast("cpu"):
        low, is_on = x @ x, torch.is_autocast_enabled("cpu")
        with torch.autocast("cpu", enabled=False):
            full = x @ x
        low_again = x @ x
    return low, is_on, full, low_again, x @ x, torch.is_autocast_enabled("cpu")


@torch.autocast("cpu")
def low_precision(x):
    return x @ x


@torch.autocast("cpu", enabled=False)
def full_precision(x):
    with torch.autocast(x.device.type, enabled=False):
        return x @ x


@pytest.mark.parametrize("function", [mixed_precision, low_precision, lambda x: low_precision(x)])
def test_autocast_compiles(function):
    check(function, X)


def test_disabling_autocast_compiles():
    check(lambda x: full_precision(x), X)


def test_disabling_autocast_counts_where_it_is_on():
    with torch.autocast("cpu"):
        assert_same(jit.script(lambda x: full_precision(x))(X), full_precision(X))


def test_decorated_function_keeps_its_parameters():
    @torch.no_grad()
    def scaled(x, factor: int = 2):
        return x * factor

    archive, is_portable = saved(jit.script(scaled))
    assert is_portable
    assert_same(load_in_torch(archive)(X, factor=3), X * 3)
    check(scaled, X)


class LoudRelu(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result + 1 if func is F.relu else result


def test_subclass_overrides_a_python_functional(with_host):
    assert jit.script(nn.ReLU())(X.as_subclass(LoudRelu)).tolist() == (X.relu() + 1).tolist()


class Picky(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            raise ValueError("positive")
        return x


def test_hook_with_always_call():
    seen, module = [], Picky()
    module.register_forward_hook(lambda _, args, result: seen.append("plain"))
    module.register_forward_hook(lambda _, args, result: seen.append(result is None), always_call=True)
    compiled = jit.script(module)
    with pytest.raises(ValueError, match="positive"):
        compiled(X + 1)
    assert seen == [True]
    assert_same(compiled(X - 1), X - 1)
    assert seen == [True, "plain", False]


def test_global_hooks_never_run_twice():
    module = nn.Sequential(nn.Tanh())
    fast = jit.compile(copy.deepcopy(module))
    fast(X)
    with nn.modules.module.register_module_forward_hook(lambda _, args, result: result + 1):
        with pytest.raises(jit.Error, match="global forward hooks"):
            jit.trace(module, X)
        for _ in range(2):
            assert_same(fast(X), module(X))
    assert_same(fast(X), module(X))


@pytest.mark.parametrize(
    "change",
    [
        lambda traced: setattr(traced, "1", nn.Tanh()),
        lambda traced: delattr(traced, "1"),
        lambda traced: traced.add_module("2", nn.Tanh()),
        lambda traced: traced.append(nn.Tanh()),
        lambda traced: traced[0].insert(0, nn.Tanh()),
        lambda traced: traced.set_submodule("0.0", nn.Tanh()),
        lambda traced: setattr(traced[1], "dim", 0),
        lambda traced: setattr(traced[1], "forward", torch.tanh),
    ],
)
def test_trace_refuses_changes_that_it_would_miss(change):
    module = nn.Sequential(nn.Sequential(nn.ReLU()), nn.Softmax(1))
    traced = jit.trace(module, X)
    with pytest.raises(jit.Error, match="would not follow"):
        change(traced)
    assert_same(traced(X), module(X))


def test_trace_follows_a_new_compiled_submodule():
    traced = jit.trace(nn.Sequential(jit.script(nn.ReLU())), X)
    traced.add_module("0", jit.script(nn.Tanh()))
    assert_same(traced(X), X.tanh())


def test_compile_notices_a_new_forward():
    module = jit.compile(nn.Sequential(nn.ReLU()))
    module(X)
    module[0].forward = torch.tanh
    assert_same(module(X), X.tanh())


def test_typed_constructors():
    check(lambda: (torch.LongTensor([1, 2]), torch.DoubleTensor(2, 3).zero_(), torch.BoolTensor([True])))
    array = numpy.arange(3.0)
    assert_same(jit.script(lambda x: torch.FloatTensor(array))(X), torch.FloatTensor(array))
    check(lambda x: (torch.FloatTensor(x.size()).zero_(), torch.FloatTensor((2, 3))), X)


def test_an_array_is_read_anew_in_each_call():
    array = numpy.zeros(3)
    compiled = jit.script(lambda x: x + torch.as_tensor(array) + torch.tensor(array))
    for call in range(5):
        array[0] = call
        assert compiled(torch.ones(3)).tolist() == [1 + 2 * call, 1, 1]


def test_issubclass():
    check(lambda: (issubclass(Picky, nn.Module), issubclass(Picky, (int, nn.ReLU)), issubclass(bool, (str, int))))
    assert jit.script(lambda x: issubclass(type(x), torch.Tensor) and issubclass(KeyError, LookupError))(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.distributions.Normal(x, x.exp()).log_prob(x * 2),
        lambda x: torch.distributions.Categorical(logits=x).entropy(),
    ],
)
def test_distributions(function):
    assert_same(jit.script(function)(X), function(X))


class Defined(jit.ScriptModule):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.full((2,), 3.0))
        self.define("""
            def forward(self, x: Tensor):
                return F.relu(x) * self.weight
        """)


def test_define():
    assert_same(Defined()(X), X.relu() * 3)
    layer = nn.Tanh()
    for compiled in (jit.script(layer), jit.trace(layer, X)):
        compiled.define("def twice(self, x): return self.forward(x) * 2")
        loaded = load_here(saved(compiled)[0])
        for module in (compiled, copy.deepcopy(compiled), loaded):
            assert_same(module.twice(X), X.tanh() * 2)
    assert not hasattr(layer, "twice")
    with pytest.raises(jit.Error, match="frozen or loaded"):
        loaded.define("def same(self, x): return x")


@pytest.mark.parametrize("record", [lambda f: torch.jit.trace(f, X), lambda f: make_fx(f)(X)])
def test_tracers_of_pytorch_are_refused(record):
    compiled = jit.script(lambda x: x * 2)
    with pytest.raises(jit.Error, match="cannot see into"):
        record(lambda x: compiled(x) + 1)


class Marked(nn.Module):
    @jit.export
    def twice(self, x):
        return x * 2

    @jit.ignore
    def in_python(self, x):
        return sum(row for row in x)

    def forward(self, x):
        return self.in_python(x)


def test_torch_jit_obeys_our_marks():
    scripted = torch.jit.script(Marked())
    assert_same((scripted(X), scripted.twice(X)), (X.sum(0), X * 2))


def test_freezing_takes_a_module_of_torch_jit():
    scripted = torch.jit.script(nn.Linear(2, 2).eval())
    for frozen in (jit.freeze(scripted), jit.optimize_for_inference(scripted)):
        assert_same(frozen(X), scripted(X))
    assert jit.export_opnames(scripted) == ["aten::linear"]


def test_names_that_change_nothing():
    def forked(x):
        futures: list[jit.Future[torch.Tensor]] = [jit.fork(torch.neg, x)]
        return jit.wait(futures[0])

    with jit.optimized_execution(False):
        check(forked, X)
    assert jit.TracerWarning is torch.jit.TracerWarning
    assert not hasattr(jit, "frontend")


def test_graph_module():
    module = nn.Sequential(nn.Linear(2, 2), nn.ReLU()).eval()
    compiled = jit.script(torch.fx.symbolic_trace(module))
    for form in (compiled, jit.freeze(compiled), load_here(saved(compiled)[0])):
        assert_same(form(X), module(X))


def negated(x):
    return -x


class HardToCopy(nn.Module):
    __jit_ignored_attributes__ = ("lock",)

    def __init__(self):
        super().__init__()
        self.lock, self.step, self.offset = threading.Lock(), torch.jit.script(negated), torch.ones(2)

    @jit.export
    def __getstate__(self):
        return self.offset

    @jit.export
    def __setstate__(self, state):
        self.offset = state

    def forward(self, x):
        return self.step(x) + self.offset


def test_deepcopy_of_what_is_written_for_torch_jit():
    compiled = jit.script(nn.Sequential(HardToCopy()))
    other = copy.deepcopy(compiled)
    compiled[0].offset.zero_()
    assert_same((compiled(X), other(X)), (-X, 1 - X))


class PartlyPython(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.calls = nn.Linear(2, 2), 0

    @jit.ignore
    def in_python(self, x):
        self.calls += 1
        return self.layer(x)

    def forward(self, x):
        return self.in_python(x) + self.calls


def test_ignored_method_sees_what_freezing_dropped():
    module = PartlyPython().eval()
    frozen = jit.freeze(jit.script(module))
    for _ in range(2):
        assert_same(frozen(X), module(X))
    with pytest.raises(AttributeError, match="preserved_attrs"):
        frozen.layer(X)


class Helper:
    def __init__(self, owner):
        self.owner = owner

    def __call__(self, x):
        return self.owner.scaled(x)


class Circular(nn.Module):
    def __init__(self, reference):
        super().__init__()
        self.factor, self.step = 2, reference(self)

    def scaled(self, x):
        return x * self.factor

    @jit.compile
    def traced_method(self, x):
        return x * self.factor

    def forward(self, x):
        return self.step(x) + self.traced_method(x)


@pytest.mark.parametrize(
    "reference",
    [
        lambda module: lambda x: module.scaled(x),
        lambda module: lambda x, steps=(module.scaled,): steps[0](x),
        lambda module: functools.partial(Circular.scaled, module),
        lambda module: jit.compile(module.scaled),
        Helper,
    ],
)
def test_references_to_a_module_lead_to_its_scripted_copy(reference):
    module = Circular(reference)
    module(X)
    compiled = jit.script(module)
    other = copy.deepcopy(compiled)
    compiled.factor, other.factor = 3, 4
    assert_same((module(X), compiled(X), other(X)), (X * 4, X * 6, X * 8))
    assert_same(load_here(saved(compiled)[0])(X), X * 6)


class Counter:
    def __init__(self, seen):
        self.seen = seen

    def __call__(self):
        return len(self.seen)


class Recording(nn.Module):
    def __init__(self, counter):
        super().__init__()
        self.seen, self.private = [], []
        self.count = counter(self.seen)

    def forward(self, x):
        self.seen.append(1)
        self.private.append(1)
        return x * self.count()


@pytest.mark.parametrize(
    "counter", [Counter, lambda seen: lambda: len(seen), lambda seen: lambda held=(seen,): len(held[0])]
)
def test_a_list_that_a_helper_holds_too_stays_one_list(counter):
    module = Recording(counter)
    compiled = jit.script(module)
    assert_same((compiled(X), compiled(X)), (X, X * 2))
    assert (module.seen, module.private) == ([1, 1], [])
    assert_same(load_here(saved(compiled)[0])(X), X * 3)


def test_scripting_a_module_that_traces_itself():
    compiled = jit.script(jit.traced(nn.Sequential(nn.Dropout())))
    assert_same(compiled.eval()(X), X)


def test_tensors_that_leave_in_the_middle_of_a_call_keep_their_memory():
    class Holder:
        kept = None

    total = None

    @jit.script
    def leak(x):
        nonlocal total
        total = x + 1
        Holder.kept = x + 2
        return map(torch.neg, [x])

    negated_rows = leak(X)
    for _ in range(4):  # these would get the same memory
        jit.script(lambda x: (x * 5, x * 6, x * 7))(X)
    assert_same((total, Holder.kept, *negated_rows), (X + 1, X + 2, -X))
