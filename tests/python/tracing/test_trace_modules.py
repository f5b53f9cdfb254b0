"""The forms of `trace`, modules and their state, and calls between traced and scripted code."""

import copy
import io
import math
import threading

import pytest
import torch
from support import assert_same
from torch import nn
from torch.nn.utils import parametrize
from tracing_support import GUARD, check_refused, check_steps, check_trace, rand

import rushlight as jit


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)
        self.register_buffer("shift", rand(2))
        self.table = rand(2)
        self.gain = 2.0
        self.shape = (-1, 2)

    def forward(self, x):
        return self.layer(x).relu().view(self.shape) * self.gain + self.shift + self.table

    def expand(self, code):
        return code @ self.layer.weight


def orient(x):
    if x.sum() < 0:
        return -x
    return x


def tracing(*example):
    return lambda module: jit.trace(module, example)


def test_decorator_keywords_and_defaults():
    @jit.trace(rand(1), rand(1), optimize=False)
    def subtract(a, b):
        return a - b

    def scale(x, by, bias=None):
        return x * by if bias is None else x * by + bias

    x, y = rand(3), rand(3)
    assert_same([subtract(x, y), subtract(b=x, a=y), subtract.name], [x - y, y - x, "subtract"])
    by_keyword = jit.trace(scale, example_kwarg_inputs={"bias": None, "by": y, "x": x})
    assert_same([by_keyword(y, x), by_keyword(by=x, x=x, bias=None)], [x * y, x * x])
    assert_same(jit.trace(torch.add, [x, y])(y, y), y + y)
    assert_same(jit.trace(lambda *parts: sum(parts), (x, y))(y, y), y + y)
    assert_same(jit.trace(lambda: torch.ones(2), ())(), torch.ones(2))
    assert_same(jit.trace((x, y))(lambda a, b: a - b)(y, x), y - x)
    assert_same(jit.trace((x, y))(lambda pair: pair[0] - pair[1])((y, x)), y - x)
    assert jit.trace(subtract, (x, y)) is subtract


def test_misuse():
    with pytest.raises(jit.Error, match="example_inputs"):
        jit.trace(orient)
    with pytest.raises(jit.Error, match="takes a function"):
        jit.trace("forward", rand(1))
    with pytest.raises(jit.Error, match="no method 'shrink'"):
        jit.trace_module(Codec(), {"shrink": rand(1)})
    with pytest.raises(TypeError, match="missing"):
        jit.trace(torch.neg, rand(1))()


@pytest.mark.parametrize("form", [jit.trace, jit.trace_module])
def test_methods_share_live_weights(form):
    model, x, code = Codec(), rand(3, 4), rand(5, 2)
    traced = form(model, {"forward": rand(1, 4), "expand": (rand(1, 2),)})
    model.layer.weight.data.mul_(3)
    model.shift.add_(1)
    model.table.add_(1)
    assert_same([traced(x), traced.expand(code), traced.layer(x)], [model(x), model.expand(code), model.layer(x)])
    assert list(traced.state_dict()) == list(model.state_dict())
    traced.layer.bias = model.layer.bias = nn.Parameter(rand(2))
    assert_same(traced(x), model(x))


def test_bound_method_gives_a_module():
    model, code = Codec(), rand(5, 2)
    traced = jit.trace(model.expand, rand(1, 2))
    model.layer.weight.data.add_(1)
    assert isinstance(traced, jit.ScriptModule)
    assert_same([traced(code), traced.expand(code)], [model.expand(code)] * 2)


def test_a_dict_may_be_the_argument_of_forward():
    class Lookup(nn.Module):
        def forward(self, table):
            return table["train"] + 1

    check_trace(Lookup(), {"train": rand(2)}, {"train": rand(3)})


def test_freezing_and_copying():
    model, x = Codec().eval(), rand(3, 4)
    traced, expected = jit.trace(model, x), model(x)
    frozen, copied = jit.freeze(traced), copy.deepcopy(traced)
    model.layer.weight.data.zero_()
    assert_same([frozen(x), copied(x)], [expected, expected])


def test_submodules_are_saved_without_their_code_and_can_still_be_called():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.codec, self.operator = Codec(), torch.ops.aten.neg

        def forward(self, x):
            def steps():
                yield self.codec(x)

            return self.operator(next(steps()))

    model, x, code = nn.Sequential(Block()), rand(3, 4), rand(1, 2)
    traced = check_trace(model, rand(1, 4), x)
    block = copy.deepcopy(traced)[0]
    assert_same([block(x), block.codec.expand(code)], [model(x), model[0].codec.expand(code)])
    assert_same(jit.freeze(traced.eval())(x), model(x).detach())


def test_graph_has_scopes():
    model, x = nn.Sequential(Codec()), rand(1, 4)
    graph, output = jit.get_trace_graph(model, (x,))
    assert_same(output, model(x))
    assert any("aten::linear" in line and "scope: 0.layer" in line for line in str(graph).splitlines())
    assert_same(jit.get_trace_graph(lambda x, *, by: x * by, x, {"by": 2})[1], x * 2)


LAYERS = {
    "convolution": (lambda: nn.Sequential(nn.Conv1d(5, 3, 2), nn.BatchNorm1d(3), nn.ReLU(True), nn.Flatten())),
    "lstm": lambda: nn.LSTM(4, 3, batch_first=True),
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    "parametrized": lambda: parametrize.register_parametrization(nn.Linear(4, 2), "weight", nn.Tanh()),
    "spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 2)),
    "lazy": lambda: nn.LazyLinear(2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_take_other_batch_sizes(name):
    check_trace(LAYERS[name]().eval(), rand(2, 5, 4), rand(3, 5, 4), rand(1, 5, 4))


def test_training_and_settings_are_guarded():
    model = nn.Sequential(Codec(), nn.BatchNorm1d(2), nn.Dropout(0.0))
    traced = check_steps(tracing(rand(4, 4)), model, rand(3, 4), rand(6, 4))
    assert model[1].num_batches_tracked == 3
    for change in (
        lambda m: m.eval(),
        lambda m: setattr(getattr(m, "0"), "shape", (-1, 1, 2)),
        lambda m: setattr(getattr(m, "0"), "gain", 3.0),
        lambda m: setattr(getattr(m, "2"), "p", 0.5),
    ):
        changed = copy.deepcopy(traced)
        change(changed)
        with pytest.raises(RuntimeError, match=GUARD):
            changed(rand(4, 4))


def test_a_function_that_closes_over_a_module():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout()).eval()
    traced, x = check_trace(lambda x: model(x) + 1, rand(1, 2)), rand(3, 2)
    model[0].bias = nn.Parameter(rand(2))
    assert_same(traced(x), model(x) + 1)
    model.train()
    with pytest.raises(RuntimeError, match=GUARD):
        traced(x)


def test_hooks_run_once():
    model = Codec()
    model.register_forward_pre_hook(lambda module, args: args[0] * 2)
    model.register_forward_hook(lambda module, args, result: result + 1)
    model.layer.register_forward_hook(lambda module, args, result: -result)
    check_trace(model, rand(1, 4), rand(3, 4))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = self.c = torch.zeros(2)
        self.pair = (torch.ones(2), torch.ones(2))
        self.window = [torch.zeros(2), torch.zeros(2)]
        self.register_buffer("total", torch.zeros(2))
        self.steps = 0
        self.previous = None

    def forward(self, x):
        h, c = self.h, self.c
        self.h, self.c = h + x, c * 0.5 - x
        self.pair = (self.pair[1], self.pair[0] + x)
        self.window.append(self.window.pop(0) + x)
        self.total += x
        self.steps += 1
        change = x if self.previous is None else x - self.previous
        self.previous = x
        return h + 2 * c + self.pair[0] + self.window[0] + self.total / self.steps + change


@pytest.mark.parametrize("how", [tracing(rand(2)), jit.traced, jit.compile])
def test_stores_to_attributes_are_repeated(how):
    assert check_steps(how, Recurrent(), *rand(5, 2)).steps >= 5


def test_caches_on_a_module():
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.length, self.masks = 0, {}

        def forward(self, x):
            if x.size(0) > self.length:
                self.length = x.size(0)
                self.register_buffer("ramp", torch.arange(self.length))
            if "ones" not in self.masks:
                self.masks["ones"] = torch.ones(1)
            return x + self.ramp[: x.size(0)] + self.masks["ones"]

    model = Cached()
    check_trace(model, rand(4), rand(2), fails=[rand(5)])
    assert type(model.length) is int


def test_a_weight_that_is_swapped_for_one_call():
    class Swapping(nn.Linear):
        def forward(self, x):
            kept, self._parameters["bias"] = self.bias, x.sum(0)
            result = super().forward(x)
            self._parameters["bias"] = kept
            return result

    check_trace(Swapping(2, 2), rand(1, 2), rand(3, 2))


def test_changes_that_cannot_be_repeated_are_refused():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = []

        def forward(self, x):
            self.calls.append(None)
            return x * len(self.calls)

    class Memory:
        last = None

    class Remembering(nn.Module):
        def __init__(self):
            super().__init__()
            self.memory = Memory()

        def forward(self, x):
            last, self.memory.last = self.memory.last, x + 1
            return x if last is None else last

    check_refused(Counting(), rand(2), "Counting.calls")
    with pytest.raises(jit.Error, match=r"Remembering\.memory"):
        jit.traced(Remembering())(rand(2))


@pytest.mark.parametrize("compiler", [jit.script, torch.jit.script, jit.script_if_tracing, torch.jit.script_if_tracing])
def test_a_scripted_callee_keeps_its_branches(compiler):
    callee = compiler(orient)
    check_trace(lambda x: callee(x * 2) + 1, torch.ones(3), -torch.rand(4))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(rand(1))

    def forward(self, x):
        return orient(x) * self.weight

    @torch.jit.export
    def first(self, x, count: int):
        return x[:count], x.size(0)


class Outer(nn.Module):
    def __init__(self, gate):
        super().__init__()
        self.gate = gate

    def forward(self, x):
        head, size = self.gate.first(x, x.size(0) // 2)
        return self.gate(x) * size + head.sum()


@pytest.mark.parametrize("compiler", [jit.script, torch.jit.script])
def test_a_scripted_submodule_keeps_its_branches_and_weights(compiler):
    gate, x = Gate(), -torch.rand(6)
    traced = check_trace(Outer(compiler(gate)), torch.ones(3), x)
    gate.weight.data.add_(1)
    assert_same(traced(x), Outer(gate)(x))


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.last = torch.zeros(2)
        self.calls = 0
        self.inner = Gate()

    def forward(self, x):
        self.total += x
        change = x - self.last
        self.last = x.clone()
        self.calls += 1
        return self.total + change


def loaded(module):
    return jit.load(io.BytesIO(torch.jit.script(module).save_to_buffer()))


@pytest.mark.parametrize("compiler", [jit.script, torch.jit.script, loaded])
@pytest.mark.parametrize("how", ["trace", "compile"])
def test_the_state_of_a_compiled_submodule_moves_once_in_each_call(compiler, how):
    class Reader(nn.Module):
        def __init__(self, tally):
            super().__init__()
            self.tally = tally

        def forward(self, x):
            y = self.tally.inner(self.tally(x)) * self.tally.calls + self.tally.total
            return y if x.sum() > 0 else -y

    eager, x = Reader(Tally()), torch.ones(2)
    model = Reader(compiler(copy.deepcopy(eager.tally)))
    if how == "trace":
        fast, steps = jit.trace(model, x), (x * 2, x * 3)
        eager(x)
    else:
        fast, steps = jit.compile(model), (x, x * 2, -x, x * 3, -x)
    assert_same([fast(step) for step in steps], [eager(step) for step in steps])


def test_script_methods_of_a_subclass():
    class Mixed(jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.gain = 2

        @jit.script_method
        def turn(self, x):
            return orient(x) * self.gain

        def forward(self, x):
            return self.turn(x) + 1

    traced = check_trace(Mixed(), torch.ones(2), -torch.ones(3))
    traced.gain = 3
    assert_same(traced(-torch.ones(1)), torch.full((1,), 4.0))


def test_traces_are_called_by_scripts_and_traces():
    double, codec, x = jit.trace(lambda x: x * x.size(0), rand(2)), jit.trace(Codec(), rand(1, 4)), rand(3, 4)

    def both(x):
        return codec(double(x))

    assert_same([jit.script(both)(x), jit.trace(both, rand(2, 4))(x)], [both(x)] * 2)


def test_compiled_code_must_not_close_over_traced_values():
    def outer(x):
        y = x + 1
        return jit.script(lambda z: z * y)(x)

    check_refused(outer, rand(2), "closes over")


class Clip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        return orient(x).clamp(max=limit)

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


clip = Clip.apply


def test_an_autograd_function_is_a_call():
    traced = check_trace(lambda x: clip(x, x.size(0)) + Clip.apply(x, 1), torch.ones(2), -9 * torch.rand(4))
    assert "clamp" not in str(traced.graph)


def test_is_tracing():
    def flags():
        return [jit.is_tracing(), torch.jit.is_tracing()]

    seen = []

    def probe(x):
        seen.append(flags())
        other = threading.Thread(target=lambda: seen.append(flags()))
        other.start()
        other.join()
        return x

    jit.trace(probe, rand(1), check_trace=False)
    assert [*seen, flags(), jit.script(flags)()] == [[True, True], *[[False, False]] * 3]


def patched_things():
    return dict(vars(nn.Module)), math.sqrt, torch.is_grad_enabled, jit.ScriptFunction.__call__


def test_exceptions_nesting_and_threads_leave_nothing_behind():
    before, meeting, results = patched_things(), threading.Barrier(2, timeout=30), {}
    with pytest.raises(ZeroDivisionError):
        jit.trace(lambda x: x * (1 // (x.size(0) - 2)), rand(2))
    check_trace(lambda x: jit.trace(torch.neg, torch.ones(1))(x + 1), rand(2), rand(3))

    def work(gain):
        def scale(x):
            meeting.wait()
            return x * gain

        results[gain] = jit.trace(scale, rand(2))(torch.ones(1)).item()

    threads = [threading.Thread(target=work, args=(gain,)) for gain in (2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {2: 2, 3: 3}
    assert patched_things() == before
    assert not torch.overrides.has_torch_function((rand(1),))


class Ledger:
    def __init__(self):
        self.count, self.seen, self.total = 0, {}, torch.zeros(1)

    def add(self):
        self.count += 1
        self.seen[self.count] = True
        self.total += 1
        return self.total + 10 * self.count + 100 * len(self.seen)


class Bookkeeping(nn.Module):
    def __init__(self):
        super().__init__()
        self.ledger = Ledger()

    def forward(self, x):
        return x + self.ledger.add()


@pytest.mark.filterwarnings("ignore:only Rushlight")
@pytest.mark.parametrize("fix", [jit.freeze, lambda module: jit.load(io.BytesIO(module.save_to_buffer()))])
def test_tracing_moves_the_objects_of_a_compiled_submodule_once(fix):
    traced = jit.trace(nn.Sequential(fix(jit.script(Bookkeeping().eval()))), torch.zeros(1))
    assert [traced(torch.zeros(1)).item() for _ in range(2)] == [222, 333]


def test_a_value_with_a_history_is_written_into_an_argument():
    layer = nn.Linear(2, 2)
    traced, x = jit.trace(lambda x: x.copy_(layer.bias * 2), rand(2)), rand(2)
    traced(x).sum().backward()
    assert_same(x.detach(), layer.bias.detach() * 2)
    assert layer.bias.grad.tolist() == [2, 2]
