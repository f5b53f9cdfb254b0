"""Kernels that do not simply run along their operands: scatters, scans and other walks through memory."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, outcome

import rushlight as jit

NODES, EDGES = 300, 5000


@pytest.fixture(params=["avx2", "avx512", "neon"], autouse=True)
def _any_target(request, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", request.param)


def messages(x, edges, weight):
    return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * weight[:, None])


def write_rows(x, edges, weight):
    x[edges[1, :50].unique()] = weight[:1]


SCATTERS = {
    "rows": messages,
    "an expanded index": lambda x, e, w: x.scatter_add(0, e[1, :, None].expand(-1, x.size(1)), x[e[0]]),
    "columns": lambda x, e, w: x.t().index_add(1, e[1], x.t()[:, e[0]]),
    "elements": lambda x, e, w: x.index_put((e[0], e[1] % x.size(1)), w, accumulate=True),
    "maxima": lambda x, e, w: x.index_reduce(0, e[1], x[e[0]], "amax", include_self=False),
    "in place": lambda x, e, w: x.index_add_(0, e[1], x[e[0]]),
    "into a view": lambda x, e, w: x[1:, :1].index_add_(0, e[1] // 2, w[:, None]),
    "bags": lambda x, e, w: F.embedding_bag(e[0], x, e[1, :40].sort().values - e[1, :40].min(), mode="mean"),
    "counts": lambda x, e, w: (e[0].bincount(), e[1].bincount(w)),
    "rows by index": write_rows,
}


def graph(width, dtype=torch.float32):
    return torch.randn(NODES, width, dtype=dtype), torch.randint(NODES, (2, EDGES)), torch.randn(EDGES, dtype=dtype)


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("width", [1, 3, 43])
@pytest.mark.parametrize("name", SCATTERS)
def test_scatters(name, width):
    arguments = graph(width, torch.float64)
    assert_same(outcome(jit.script(SCATTERS[name]), arguments), outcome(SCATTERS[name], arguments), strides=False)


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("width", [5, 243])
@pytest.mark.parametrize("name", ["rows", "maxima", "in place", "bags"])
def test_scatters_whose_neighbouring_rows_meet(name, width):
    x, edges, weight = graph(width)
    edges[1, :4000] = edges[1, :4000].sort().values
    edges[1, 1000:3000] = 7
    arguments = x.mul(8).round(), edges, weight.round()
    assert_same(outcome(jit.script(SCATTERS[name]), arguments), outcome(SCATTERS[name], arguments), strides=False)


def test_rows_with_one_offset_may_have_other_destinations():
    def add(x, index, rows):
        return x.scatter_add(1, index[:, :, None].expand_as(rows), rows)

    arguments = torch.randn(6, 4, 40), torch.ones(6, 1, dtype=torch.int64), torch.randn(6, 1, 40)
    assert_same(outcome(jit.script(add), arguments), outcome(add, arguments))


def test_messages_are_never_stored():
    launches = jit.explain(jit.script(messages), *graph(64)).kernels
    assert all(torch.Size(shape).numel() < EDGES * 64 for launch in launches for shape in launch.outputs)


def test_a_scatter_adds_in_order_with_any_number_of_threads():
    arguments, results, threads = graph(64), [], torch.get_num_threads()
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            results.append(jit.script(messages)(*arguments))
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_bad_index_leaves_the_target_as_it_was():
    x, edges, weight = graph(8)
    edges[1, -1], before = NODES, x.clone()
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        jit.script(SCATTERS["in place"])(x, edges, weight)
    assert torch.equal(x, before)


SCANS = {
    "along rows": lambda x: (x.cumsum(-1), (1 + x / 50).cumprod(-1)),
    "down columns": lambda x: x.cumsum(0) * 2,
    "of a transpose": lambda x: x.t().cumsum(1).t() + x,
    "under a sum": lambda x: (x.cumsum(1) * x).sum(1),
    "twice": lambda x: x.cumsum(1).flip(1).cumsum(1),
    "extremes": lambda x: (x.cummax(1), x.cummin(0)),
    "integers": lambda x: (x > 0).cumsum(1),
    "all": lambda x: x.flatten().cumsum(0),
}


@pytest.mark.parametrize("shape", [(3, 1001), (700, 37)], ids=str)
@pytest.mark.parametrize("name", SCANS)
def test_scans(name, shape):
    x = torch.randn(shape, dtype=torch.float64)
    assert_same(jit.script(SCANS[name])(x), SCANS[name](x))


def test_a_running_sum_of_float32_has_eagers_bits():
    x = torch.rand(4, 30_000)
    assert torch.equal(jit.script(lambda x: x.cumsum(1))(x), x.cumsum(1))


WALKS = {
    "every second": lambda x: x[:, ::2] * 2 + x[:, 1::2].sum(),
    "every second, to the last element": lambda x: x.flatten()[(x.numel() + 1) % 2 :: 2].exp(),
    "backwards": lambda x: x.flip(1) - x,
    "down a long column": lambda x: (x.sum(0), x.amax(0), x.var(0), (x > 0).sum(0)),
    "rows by index, transposed": lambda x: x[x[:, 0].argsort()].t().contiguous(),
    "a thin product": lambda x: (x[:3] @ x.t(), x.t() @ x[:, :2]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(5, 1027), (2051, 64), (700, 1024)], ids=str)
@pytest.mark.parametrize("name", WALKS)
def test_other_walks_through_memory(name, shape, dtype):
    # Small whole numbers add exactly in any order.
    x = torch.randint(-9, 9, shape).to(dtype)
    x[:, 0] = torch.randperm(len(x)) / 256
    assert_same(jit.script(WALKS[name])(x), WALKS[name](x), strides=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("width", [2, 3, 4, 5, 11, 16, 32])
def test_short_rows(width, dtype):
    def f(x, scale, rows):
        x[:, 1:] += scale
        return (x * scale).tan(), x[rows].exp() > scale, x.flip(1) * rows[:, None], x[:, ::2] - scale

    arguments = torch.rand(3001, width, dtype=dtype) / 2, torch.rand(3001, 1, dtype=dtype) / 2, torch.randperm(3001)
    assert_same(outcome(jit.script(f), arguments), outcome(f, arguments))
