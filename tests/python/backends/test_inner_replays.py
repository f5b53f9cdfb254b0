"""Calls within a call, whose numbers or sizes are new each time, are replayed around the operators that meet those."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, saved
from support import assert_same
from torch import nn

import rushlight as jit

WIDTH, LAYERS, STEPS = 16, 4, 28
TABLE = torch.randn(STEPS + 1, WIDTH, generator=torch.Generator().manual_seed(0))


def attend(query, keys):
    return (query @ keys.t()).softmax(-1) @ keys


def in_place(layer, x, cache, at):
    cache[at : at + 1] = x
    seen = cache[None, : at + 1]
    return F.scaled_dot_product_attention(x[None], seen, seen, is_causal=at == 0)[0], cache


def by_row(layer, x, cache, at):
    cache[at] = x[0] + layer.table[at]
    return attend(x, cache[: at + 1]), cache


def grown(layer, x, cache, at):
    cache = torch.cat([cache, x])
    return attend(x, cache) * cache.shape[0] ** -0.5, cache


def accumulating(layer, x, cache, at):
    cache[: at + 1] += x
    cache[0] *= 0.5
    return attend(x, cache[: at + 1]), cache


def counting(layer, x, cache, at):
    scale = torch.arange(at + 1).float().mean() / STEPS + torch.tensor([at * 0.01])
    return x * scale + torch.ones(at + 1, WIDTH).sum(0) / (at + 1.0), cache


def sliding(layer, x, cache, at):
    cache[at] = x[0]
    return attend(x, cache[max(0, at - 14) : at + 1]), cache


def in_blocks(layer, x, cache, at):
    """For a while the block seems never to change."""
    cache[at] = x[0]
    return attend(x, cache[: at + 1]) + layer.table[at // 9], cache


def branching(layer, x, cache, at):
    cache[at] += x[0]
    seen = attend(x, cache[: at + 1])
    return seen.tanh() if at % 7 == 6 else seen, cache


def noting(layer, x, cache, at):
    cache[at] = x[0]
    layer.note = (at + 1, cache[: at + 1] * 2)
    return attend(x, cache[: at + 1]), cache


def looping(layer, x, cache, at):
    for _ in range(at % 3):
        x = x.sin()
    return x + attend(x, layer.table[: at + 1]), cache


def reading_data(layer, x, cache, at):
    cache[at] = x[0]
    return x + layer.table[int(cache[: at + 1, 0].argmax())], cache


def indexing(layer, x, cache, at):
    cache.index_copy_(0, torch.arange(at, at + 1), x)
    return attend(x, cache[torch.arange(at + 1)]), cache


def writing_a_table(layer, x, cache, at):
    counts = torch.tensor([1.0, 2.0, 3.0])
    counts[at % 3] += 1
    return attend(x, layer.table[: at + 1]) + (counts * counts).sum() / 10, cache


def reshaping(layer, x, cache, at):
    seen = layer.table[: at + 1] + x
    seen.t_()
    return seen.sum(1) / (at + 1) + x, cache


def reshaping_late(layer, x, cache, at):
    """Its argument has been computed if, and only if, the call is recorded or replayed."""
    seen = attend(x, layer.table[: at + 1])
    seen.squeeze_(0)
    return x.as_strided((1, WIDTH), (WIDTH, 1), 0) + seen, cache


def keeping(layer, x, cache, at):
    layer.kept = torch.cat([layer.kept, x])
    return attend(x, layer.kept) + layer.table[at], cache


def smoothing(layer, x, cache, at):
    layer.mean = layer.mean * (at / (at + 1)) + x
    return attend(x, layer.table[: at + 1]) + layer.mean / 10, cache


REPLAYED = [in_place, by_row, grown, accumulating, counting, sliding, in_blocks, branching, noting, smoothing, keeping]
OTHERS = [looping, reading_data, indexing, writing_a_table, reshaping, reshaping_late]


class Layer(nn.Module):
    def __init__(self, mix):
        super().__init__()
        self.mix, self.gain, self.note = mix, 1.0, None
        self.first, self.last = (
            nn.Sequential(*(part for _ in range(3) for part in (nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH))))
            for _ in range(2)
        )
        self.register_buffer("table", TABLE.clone())
        self.register_buffer("kept", torch.zeros(0, WIDTH))
        self.register_buffer("mean", torch.zeros(1, WIDTH))

    def forward(self, x, cache, at):
        mixed, cache = self.mix(self, self.first(x) / 2, cache, at)
        return x + self.gain * self.last(mixed) / 4, cache


class Stack(nn.Module):
    def __init__(self, mix):
        super().__init__()
        self.layers, self.rows = nn.ModuleList(Layer(mix) for _ in range(LAYERS)), 0 if mix is grown else STEPS

    def forward(self, x, caches, at):
        kept = []
        for layer, cache in zip(self.layers, caches, strict=True):
            x, cache = layer(x, cache, at)
            kept.append(cache)
        return x, tuple(kept)

    @jit.export
    def new_caches(self):
        return tuple([torch.zeros(self.rows, WIDTH) for _ in self.layers])

    @jit.export
    def generate(self, inputs):
        caches, results = self.new_caches(), []
        for at in range(inputs.size(0)):
            x = inputs[at].clone()
            kept = []
            for layer, cache in zip(self.layers, caches, strict=True):
                x, cache = layer(x, cache, at)
                kept.append(cache)
            caches = tuple(kept)
            results.append(x.tolist())
        return torch.tensor(results), caches, [layer.note for layer in self.layers]


def both(mix, prepare=jit.freeze):
    model = Stack(mix).eval().requires_grad_(False)
    return prepare(jit.script(copy.deepcopy(model))), model


def step_beside(compiled, model, positions, caches=None):
    ours, eagers = caches or (model.new_caches(), model.new_caches())
    for at in positions:
        x = torch.randn(1, WIDTH)
        actual, expected = compiled(x, ours, at), model(x, eagers, at)
        assert_same(actual, expected)
        ours, eagers = actual[1], expected[1]
    return ours, eagers


@pytest.fixture
def replays():
    before = jit._native.replayed_inner_calls()
    return lambda: jit._native.replayed_inner_calls() - before


@pytest.mark.parametrize("mix", REPLAYED + OTHERS)
def test_layers_in_a_loop(mix, replays):
    compiled, model = both(mix)
    for steps in (STEPS, STEPS - 2):
        inputs = torch.randn(steps, 1, WIDTH)
        assert_same(compiled.generate(inputs), model.generate(inputs))
    assert mix in OTHERS or replays() > 0


@pytest.mark.parametrize("mix", REPLAYED + OTHERS)
def test_steps_from_python(mix, replays):
    compiled, model = both(mix, lambda module: module)
    step_beside(compiled, model, range(STEPS))
    assert_same([layer.note for layer in compiled.layers], [layer.note for layer in model.layers])
    assert mix in (*OTHERS, noting) or replays() > 0


@pytest.mark.parametrize("mix", [in_place, by_row, accumulating, reading_data])
def test_one_record_serves_caches_of_any_length(mix, replays):
    compiled, model = both(mix)
    for rows in range(21, 26):
        caches = [tuple(torch.zeros(rows, WIDTH) for _ in range(LAYERS)) for _ in range(2)]
        step_beside(compiled, model, range(20), caches)
    before, caches = replays(), [tuple(torch.zeros(STEPS, WIDTH) for _ in range(LAYERS)) for _ in range(2)]
    step_beside(compiled, model, [5], caches)
    assert mix not in (in_place, by_row) or replays() > before


def test_changes_to_the_module_are_seen(replays):
    compiled, model = both(by_row, lambda module: module)
    caches = step_beside(compiled, model, range(14))
    assert replays() > 0
    for module in (compiled, model):
        module.layers[1].gain = 2.0
    step_beside(compiled, model, range(14, 20), caches)
    for module in (compiled, model):
        module.layers[2].table.mul_(2)
        module.layers[0].first[0].weight.data.add_(0.1)
    step_beside(compiled, model, range(20, STEPS), caches)


def test_a_position_past_the_end_raises_as_in_eager(replays):
    compiled, model = both(accumulating)
    step_beside(compiled, model, [*range(STEPS), STEPS + 5, -3])
    compiled, model = both(by_row)
    ours, eagers = step_beside(compiled, model, range(STEPS))
    assert replays() > 0
    # Only the last layer fails, once the others have written.
    for module, caches in ((compiled, ours), (model, eagers)):
        with pytest.raises(IndexError):
            module(torch.ones(1, WIDTH), (*caches[:-1], caches[-1][:3]), 9)
        with pytest.raises(IndexError):
            module(torch.ones(1, WIDTH), caches, STEPS)
    assert_same(ours, eagers)


def test_arguments_that_come_to_share_memory(replays):
    compiled, model = both(accumulating)
    ours, eagers = step_beside(compiled, model, range(14))
    assert replays() > 0
    step_beside(compiled, model, range(14, 18), ((ours[0],) * LAYERS, (eagers[0],) * LAYERS))
    assert_same(compiled(ours[0][:1], ours, 19), model(eagers[0][:1], eagers, 19))


def test_gradients_after_replays(replays):
    compiled, model = both(grown)
    ours, eagers = step_beside(compiled, model, range(14))
    assert replays() > 0
    gradients = []
    for module, caches in ((compiled, ours), (model, eagers)):
        first = caches[0].clone().requires_grad_()
        gradients.append(torch.autograd.grad(module(torch.ones(1, WIDTH), (first, *caches[1:]), 14)[0].sum(), first))
    assert_same(*gradients)


class Clock:
    def __init__(self):
        self.ticks = 0


class Stateful(Layer):
    """Nothing that it is given ever changes its shape."""

    def __init__(self):
        super().__init__(None)
        self.position, self.clock = 0, Clock()

    def forward(self, x):
        self.position += 1
        self.clock.ticks = self.position + self.clock.ticks % 2
        self.kept = torch.cat([self.kept, self.first(x) / 2 + self.table[self.position]])
        return x + self.last(attend(x, self.kept) + self.table[self.clock.ticks // 2] / self.kept.size(0)) / 4


@pytest.mark.parametrize("kind", ["scripted", "frozen", "loaded"])
def test_a_position_and_a_cache_in_attributes(kind, replays):
    model = nn.Sequential(*(Stateful() for _ in range(LAYERS))).eval().requires_grad_(False)
    compiled = jit.script(copy.deepcopy(model))
    if kind != "scripted":
        compiled = jit.freeze(compiled) if kind == "frozen" else load_here(saved(compiled)[0])
    for step in range(STEPS):
        x = torch.randn(1, WIDTH)
        assert_same(compiled(x), model(x))
        if step == STEPS - 5 and kind == "scripted":
            for module in (compiled, model):
                module[1].position, module[2].kept = 3, torch.ones(2, WIDTH)
    assert replays() > 0 or threading.active_count() > 1


def counting_calls(layer, x, cache, at):
    layer.note += 1
    return by_row(layer, x, cache, at)


def test_threads_lose_no_count():
    model = Stack(counting_calls).eval()
    for layer in model.layers:
        layer.note = 0
    compiled, inputs = jit.freeze(jit.script(model)), torch.randn(STEPS, 1, WIDTH)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(compiled.generate, [inputs[i % 5 :] for i in range(10)]))
    assert compiled.generate(inputs[:0])[2] == [10 * (STEPS - 2)] * LAYERS


def noisy(layer, x, cache, at):
    layer.note = torch.rand(WIDTH), torch.rand(at + 1) if layer.gain == 2 else None
    return attend(x, layer.table[: at + 1]), cache


@pytest.mark.parametrize("gain", [1.0, 2.0], ids=["fixed sizes", "growing sizes"])
def test_random_numbers_follow_the_seed(gain):
    compiled, model = both(noisy, lambda module: module)
    compiled.layers[-1].gain = gain
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append([])
        for at in range(STEPS):
            compiled(torch.ones(1, WIDTH), model.new_caches(), at)
            runs[-1].append(compiled.layers[-1].note)
    assert_same(*runs)
    assert len({float(note[0][0]) for note in runs[0]}) == STEPS


class Offset:
    def __init__(self):
        self.value = 0.0


def offset_layer(layer, x, offset, at):
    return layer.last(attend(layer.first(x), layer.table[: at + 1])) + offset.value


def with_a_new_object(model, x):
    offset, results = Offset(), []
    for at in range(STEPS):
        offset.value = float(at // 12)
        y = x
        for layer in model.layers:
            y = offset_layer(layer, y, offset, at)
        results.append(y.tolist())
    return torch.tensor(results)


def test_an_object_that_the_caller_has_made():
    model, x = Stack(by_row).requires_grad_(False), torch.randn(1, WIDTH)
    assert_same(jit.script(with_a_new_object)(model, x), with_a_new_object(model, x))


def test_threads_share_a_module(replays):
    compiled, model = both(in_place)
    inputs, start = torch.randn(3, STEPS, 1, WIDTH), threading.Barrier(3)

    def generate(own):
        start.wait()
        return [compiled.generate(own[: STEPS - shorter]) for shorter in range(3)][-1]

    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(generate, inputs)), [model.generate(own[:-2]) for own in inputs])
    assert replays() > 0
