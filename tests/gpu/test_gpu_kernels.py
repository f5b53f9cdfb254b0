"""Each way of giving a kernel its threads, at sizes that the random programs do not reach."""

import math

import pytest
import torch
import torch.nn.functional as F
from gpu_support import check, counting, from_gpu, needs_simulator, on
from support import assert_same

import rushlight as jit

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
SHAPES = [(1, 5000), (5000, 1), (3, 4099), (4099, 3), (130, 64), (64, 130), (700, 17), (0, 5)]


def exact(*shape, dtype=torch.float32):
    """Sums of these are the same in any order."""
    return torch.randint(-2, 3, shape).to(dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.int16, torch.int8, torch.bool])
@pytest.mark.parametrize("start", [0, 1])
def test_vectors_with_a_tail_and_at_any_alignment(dtype, start):
    def chain(x, y):
        return torch.where(x > y, x, y) + x

    x, y = exact(40_005, dtype=dtype), exact(40_005, dtype=dtype)
    actual = jit.script(chain)(x.cuda()[start:], y.cuda()[start:])
    assert_same(from_gpu(actual), chain(x[start:], y[start:]))


@needs_simulator
@pytest.mark.parametrize("dtype", FLOATS)
def test_an_elementwise_chain_moves_sixteen_bytes_at_a_time(dtype):
    x, y = on("cuda", (exact(256, 256, dtype=dtype), exact(256, 256, dtype=dtype)))
    with counting() as counts:
        jit.script(lambda x, y: (x * (x + y)).relu())(x, y)
    assert counts["kernels"] == 1
    assert counts["vector_accesses"] == 3 * x.nbytes // 16


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_and_scans(shape, axis):
    def several(x):
        return x.sum(axis), x.cumsum(axis), x.softmax(axis), (x > 1).any(axis), x.long().sum(), x.double().mean(axis)

    check(several, exact(*shape))


@pytest.mark.parametrize("shape", [(2, 30_011), (30_011, 2), (7, 3, 4200), (5, 131, 40), (1, 65_536)])
def test_long_reductions_are_taken_in_parts(shape):
    def several(x):
        ends = (0, -1) if x.dim() > 2 else None
        return (
            x.sum(0),
            x.sum(-1),
            x.amax(ends or ()),
            (x * 2).sum(ends),
            x.transpose(0, -1).sum((0, 1)),
            (x > 1).all(0),
        )

    check(several, exact(*shape), strides=False)


@pytest.mark.parametrize("shape", [(64, 96), (3, 49, 40), (37, 101), (9, 8, 130)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_transposing(shape, dtype):
    check(
        lambda x, y: (x.mT.contiguous(), y + x.mT),
        exact(*shape, dtype=dtype),
        exact(*shape, dtype=dtype).mT.contiguous(),
    )


@pytest.mark.parametrize("shape", SHAPES[:-1])
def test_the_first_of_equal_extremes_is_chosen(shape):
    x = exact(*shape)
    x[-1, -1] = math.nan
    check(lambda x: (x.argmax(0), x.argmin(1), x.argmax(), x.amax(1)), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_norms_work_in_place(dtype):
    check(lambda x: x.copy_(F.layer_norm(x, x.shape[1:])), torch.randn(9, 2048).to(dtype))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.int8])
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_scatters_whose_elements_meet(dtype, is_deterministic):
    def scatters(x, index, source):
        spread = index[:, None].expand_as(source)
        return x.index_add(0, index, source), x.scatter_reduce(0, spread, source, "amax")

    torch.use_deterministic_algorithms(is_deterministic)
    try:
        check(scatters, exact(7, 5, dtype=dtype), torch.randint(7, (90,)), exact(90, 5, dtype=dtype))
    finally:
        torch.use_deterministic_algorithms(False)


SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-30, 1e30, -1e30, 88.0, -104.0, 1e4, math.inf, -math.inf, math.nan]
UNARY = """exp expm1 exp2 log log1p log2 log10 sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
    sigmoid erf erfc erfinv lgamma digamma round floor sign reciprocal"""


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", [*UNARY.split(), "pow", "atan2", "fmod", "remainder", "hypot"])
def test_maths_is_within_a_few_steps(name, dtype):
    scales = torch.tensor([1e-3, 0.3, 1, 5, 40, 1e5], dtype=torch.float64)
    x = torch.cat([torch.tensor(SPECIAL), (torch.randn(6, 60) * scales[:, None]).flatten()]).to(dtype)
    operands = (x,) if name in UNARY.split() else (x[:60, None], x[None, ::5])
    function = getattr(torch, name)
    actual = jit.script(lambda *operands: function(*operands))(*on("cuda", operands))
    expected = function(*(operand.double() for operand in operands)).to(dtype)
    # These two have roots at which only an absolute error can be small.
    slack = 200 if name in ("lgamma", "digamma") else 0
    step = torch.finfo(dtype).eps
    atol = max(slack * step, torch.finfo(dtype).tiny)
    torch.testing.assert_close(from_gpu(actual), expected, rtol=max(slack, 8) * step, atol=atol, equal_nan=True)


def test_random_numbers_follow_the_gpus_generator():
    draw = jit.script(lambda x: (torch.rand_like(x), torch.randn(x.shape, device=x.device), F.dropout(x, 0.25)))
    x = torch.ones(20_000).cuda()
    before = torch.get_rng_state()
    runs = []
    for _ in range(2):
        torch.cuda.manual_seed(5)
        runs.append([from_gpu(draw(x)) for _ in range(4)])
    assert_same(*runs)
    assert torch.equal(torch.get_rng_state(), before)
    assert len({uniform[0].item() for uniform, _, _ in runs[0]}) == 4
    uniform, normal, kept = runs[0][-1]
    figures = [uniform.mean(), uniform.var(), normal.mean(), normal.var(), (kept == 0).float().mean()]
    assert [figure.item() for figure in figures] == pytest.approx([1 / 2, 1 / 12, 0, 1, 1 / 4], abs=0.04)


@needs_simulator
def test_one_kernel_serves_many_sizes():
    compiled = jit.script(lambda x: (x * 3).softmax(1))
    compiled(torch.randn(50, 99).cuda())
    before = jit._native.kernels_compiled()
    for rows, columns in [(51, 101), (60, 97), (49, 123)]:
        x = torch.randn(rows, columns)
        assert_same(from_gpu(compiled(x.cuda())), (x * 3).softmax(1))
    assert jit._native.kernels_compiled() == before
