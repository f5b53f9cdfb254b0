"""Each operator on quantized tensors is within one step of PyTorch's."""

import copy

import pytest
import torch
import torch.nn.functional as F
from quantized_support import assert_within_a_step, engine, quantized, weight
from support import both_ways, strides_that_matter

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore")

Q = torch.ops.quantized


@pytest.fixture(autouse=True)
def _fbgemm():
    with engine("fbgemm"):
        yield


def check(function, *args, atol=1e-5):
    expected = function(*args)
    for compiled in both_ways(function):
        assert_within_a_step(compiled(*args), expected, atol)


@pytest.mark.parametrize("dtype", [torch.quint8, torch.qint8, torch.qint32])
def test_to_and_from(dtype):
    def convert(x):
        q = torch.quantize_per_tensor(x, 0.02, 5, dtype)
        return q, q.dequantize(), q.int_repr(), q.q_scale(), q.q_zero_point(), q.dtype, q.qscheme(), q.is_quantized

    check(convert, torch.cat([torch.randn(30) * 2, torch.tensor([0.01, 0.03, -0.05, 1e4, -1e4])]))


@pytest.mark.parametrize("zero_points", [torch.tensor([0, 3, 9]), torch.tensor([0.5, 3.25, 9])])
def test_by_channel(zero_points):
    def convert(x, scales):
        q = torch.quantize_per_channel(x, scales, zero_points, 1, torch.quint8)
        return q, q.detach().dequantize(), q.q_per_channel_scales(), q.q_per_channel_axis(), q.qscheme()

    check(convert, torch.randn(2, 3, 4), torch.tensor([0.1, 0.02, 0.3]))
    check(lambda w: w.dequantize(), weight(4, 3, by_channel=True, zero_point=2))


@pytest.mark.parametrize("x", [torch.randn(9), torch.rand(9), -torch.rand(9), torch.zeros(3), torch.randn(9) * 1e-4])
def test_choosing_a_range(x):
    check(
        lambda x: (
            torch.quantize_per_tensor_dynamic(x, torch.qint8, True),
            torch._choose_qparams_per_tensor(x, False),
        ),
        x,
    )


def written(x):
    y, z = x.clone(), x.clone()
    y[0, 1:3] = 0.5
    y[1] = x[0]
    y.masked_fill_(x > 1, -0.3)
    return y.unsqueeze_(0), z.copy_(x.dequantize() * 0.7), x.clone().fill_(2)


ORDINARY = {
    "writes": written,
    "views": lambda x: (x.view(2, -1), x.permute(0, 2, 3, 1).flatten(1), x[1, :, 1:3], x.chunk(2, 1), x.mT, [*x]),
    "copies": lambda x: (x.clone(), x.transpose(1, 2).contiguous(), x.flip(1), x.repeat(1, 2, 1, 1), x.to("cpu")),
    "indices": lambda x: (x[torch.tensor([1, 0])], x.index_select(1, torch.tensor([2])), F.channel_shuffle(x, 2)),
    "questions": lambda x: (x.shape, x.dim(), x.element_size(), x.is_floating_point(), x.requires_grad, len(x)),
    "bounds": lambda x: (x.relu(), F.relu6(x), F.hardtanh(x, -0.5, 1), x.clamp(max=0.3), F.threshold(x, 0.2, -1)),
    "activations": lambda x: (x.sigmoid(), x.tanh(), F.hardsigmoid(x), F.gelu(x), F.leaky_relu(x, 0.1)),
    "in place": lambda x: (F.relu(x.clone(), inplace=True), F.hardtanh_(x.clone()), F.dropout(x, 0.5, False, True)),
    "pools": lambda x: (F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1), F.adaptive_avg_pool2d(x, 4)),
    "reductions": lambda x: (x.mean((2, 3)), x.max(), x.min(1)[0], x.flatten().sort()[0], x.topk(2)[0], x.std(1)),
    "resizing": lambda x: (F.interpolate(x, scale_factor=2.0), F.interpolate(x, (9, 7), mode="bilinear")),
    "padding": lambda x: (F.pad(x, (1, 2), value=0.4), F.pad(x, (1, 1, 2, 0), mode="reflect")),
    "joining": lambda x: (torch.cat([x, x.sigmoid()], 1), torch.stack([x, x])),
    "comparisons": lambda x: (x > 0.1, x == x.relu(), x.equal(x), x.equal(x.tanh()), x[0, 0, 0, 0].item()),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_operators(name):
    check(ORDINARY[name], quantized(2, 4, 6, 6))


@pytest.mark.parametrize("name", ["bounds", "activations", "pools", "resizing"])
def test_ordinary_operators_on_signed_codes(name):
    check(ORDINARY[name], quantized(2, 4, 6, 6, zero_point=-5, dtype=torch.qint8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1,
        lambda x: x.sum(),
        lambda x: x.float(),
        lambda x: x.view(torch.uint8),
        lambda x: torch.max(x, torch.ones(4, dtype=torch.uint8)),
        lambda x: torch.cat([torch.ones(4), x]),
        lambda x: torch.ones(4).copy_(x),
        lambda x: torch.ones(200)[x],
        lambda x: torch.broadcast_tensors(x, torch.ones(4)),
        lambda x: x.sigmoid_(),
        lambda x: x.index_put_((torch.tensor([0]),), torch.ones(1), accumulate=True),
        lambda x: setattr(x, "data", torch.ones(4)),
        lambda x: torch.zeros(2, dtype=x.dtype),
    ],
)
def test_codes_are_never_taken_for_integers(function):
    with pytest.raises(RuntimeError, match=r"quantized|quint8"):
        jit.script(function)(quantized(4))


@pytest.mark.parametrize("order", [(0, 1, 3, 2), (0, 3, 1, 2)])
def test_layouts(order):
    """They decide whether a later `view` works."""

    def results(x):
        return x.relu(), x.tanh(), x.clone(), x.dequantize(), Q.add(x, x, 0.1, 3), Q.mul_scalar(x, 2), Q.elu(x, 0.1, 9)

    x = quantized(2, 3, 4, 5).permute(order)
    assert [y.stride() for y in jit.script(results)(x)] == [y.stride() for y in results(x)]


def test_a_write_reaches_the_callers_tensor():
    x = quantized(3, 4)
    expected = copy.deepcopy(x)
    expected[1:].relu_()
    jit.script(lambda x: Q.relu6(x[1:], True))(x)
    assert x.equal(expected)


def test_a_replay_follows_the_scale():
    compiled = jit.script(lambda x: (x.relu(), x.dequantize()))
    for scale, zero_point in [(0.1, 3)] * 4 + [(0.2, 3), (0.1, 60)]:
        x = quantized(64, 64, scale=scale, zero_point=zero_point)
        assert_within_a_step(compiled(x), (x.relu(), x.dequantize()))


def test_arithmetic():
    def of_tensors(a, b):
        results = [op(a, b, 0.05, 90) for op in (Q.add, Q.add_relu, Q.mul, Q.mul_relu, Q.matmul)]
        return [*results, Q.cat([a, b], 1, 0.04, 80), Q.cat_relu([a, b], 0, None, None), Q.add(a, b[:1], 0.1, 3)]

    def with_numbers(a):
        ops = (Q.add_scalar, Q.add_scalar_relu, Q.mul_scalar, Q.mul_scalar_relu)
        return [op(a, number) for op in ops for number in (0.0, 1.5, -2.0, 20.0, -20.0)]

    check(of_tensors, quantized(5, 5), quantized(5, 5, scale=0.021, zero_point=30))
    check(with_numbers, quantized(5, 5))


def test_activations_and_norms():
    def layers(x, gain, shift):
        return (
            Q.hardswish(x, 0.02, 20),
            Q.sigmoid(x, 0.005, 3),
            Q.softmax(x, 1, 1 / 256, 0),
            Q.leaky_relu(x, 0.1, False, 0.02, 30),
            Q.elu(x, 0.02, 60, 1.5),
            Q.celu(x, 0.02, 60, 0.5),
            Q.batch_norm2d(x, gain, shift, shift, gain, 1e-5, 0.05, 100),
            Q.batch_norm2d_relu(x, gain, shift, shift, gain, 1e-5, 0.05, 100),
            Q.layer_norm(x, [4], gain, shift, 1e-5, 0.05, 100),
            Q.group_norm(x, 2, gain, shift, 1e-5, 0.05, 100),
            Q.instance_norm(x, gain, shift, 1e-5, 0.05, 100),
            Q.max_pool2d(x, [2, 2], [1, 1], [0, 0], [1, 1], False),
        )

    check(layers, quantized(2, 4, 3, 4), torch.rand(4) + 0.5, torch.randn(4))


@pytest.mark.parametrize(("count", "scale"), [(1, 0.002), (4, 0.01), (4, 0.3)])
def test_prelu(count, scale):
    slope = torch.quantize_per_tensor(torch.rand(count) - 0.1, scale, 20, torch.quint8)
    check(lambda x: (Q.prelu(x, slope, 0.02, 60), torch.prelu(x, slope)), quantized(2, 4, 3, 4))


@pytest.mark.parametrize(
    ("by_channel", "zero_point", "has_bias"), [(False, 0, True), (False, 7, False), (True, 4, True)]
)
def test_linear(by_channel, zero_point, has_bias):
    packed = Q.linear_prepack(
        weight(6, 20, by_channel=by_channel, zero_point=zero_point), torch.randn(6) if has_bias else None
    )

    def layers(x):
        values = x.dequantize()
        return (
            Q.linear(x, packed, 0.03, 120),
            Q.linear_relu(x, packed, 0.03, 120),
            Q.linear_dynamic(values, packed, True),
            Q.linear_relu_dynamic(values[0], packed, True),
            Q.linear_dynamic(values * 0, packed),
            Q.linear_unpack(packed),
        )

    check(layers, quantized(2, 3, 20))


def test_fused_forms_of_onednn():
    with engine("onednn"):
        # That engine keeps the first operator that a layer is used with.
        linear = [Q.linear_prepack(weight(6, 4), torch.randn(6)) for _ in range(2)]
        convolution = [Q.conv2d_prepack(weight(4, 4, 1, 1), None, [1, 1], [0, 0], [1, 1], 1) for _ in range(2)]

        def layers(x):
            return (
                Q.linear_leaky_relu(x, linear[0], 0.03, 120, 0.1),
                Q.linear_tanh(x, linear[1], 0.01, 120),
                Q.conv2d_add(x, x.clone(), convolution[0], 0.06, 120),
                Q.conv2d_add_relu(x, x.clone(), convolution[1], 0.06, 120),
            )

        check(layers, quantized(2, 4, 3, 4))


def test_products_round_as_fbgemm_does():
    """Otherwise a deep network would drift by more than a step."""
    packed, x = Q.linear_prepack(weight(256, 16, by_channel=True), torch.randn(256)), quantized(2048, 16)
    assert jit.script(lambda x: Q.linear(x, packed, 0.0312345, 121))(x).equal(Q.linear(x, packed, 0.0312345, 121))


def test_float16_weights():
    packed = Q.linear_prepack_fp16(torch.randn(6, 20), torch.randn(6))
    check(lambda x: (Q.linear_dynamic_fp16(x, packed), Q.linear_relu_dynamic_fp16(x, packed)), torch.randn(2, 3, 20))
    check(lambda w: Q.linear_unpack_fp16(Q.linear_prepack_fp16(w, None)), torch.tensor([[0.1, 1e6, -1e6]]))


@pytest.mark.parametrize(
    ("spatial", "stride", "padding", "dilation", "groups", "by_channel", "zero_point"),
    [
        (1, 2, 2, 2, 1, True, 0),
        (2, 1, 1, 1, 1, False, 5),
        (2, 2, 1, 1, 2, True, 3),
        (2, 1, 0, 2, 4, True, 0),
        (3, 2, 1, 1, 1, True, 0),
    ],
)
def test_convolution(spatial, stride, padding, dilation, groups, by_channel, zero_point):
    pack, plain, with_relu, dynamic = (
        getattr(Q, f"conv{spatial}d{form}") for form in ("_prepack", "", "_relu", "_dynamic")
    )
    filters = weight(8, 4 // groups, *[3] * spatial, by_channel=by_channel, zero_point=zero_point)
    packed = pack(filters, torch.randn(8), [stride] * spatial, [padding] * spatial, [dilation] * spatial, groups)
    x = quantized(2, 4, *[6] * spatial)
    check(lambda x: (plain(x, packed, 0.05, 120), with_relu(x, packed, 0.05, 120)), x)
    check(lambda x: dynamic(x.dequantize(), packed, True), x, atol=0.04)
    strides = strides_that_matter(jit.script(lambda x: plain(x, packed, 0.05, 120))(x))
    assert strides == strides_that_matter(plain(x, packed, 0.05, 120))


@pytest.mark.parametrize(("spatial", "groups"), [(1, 1), (2, 2), (3, 1)])
def test_transposed_convolution(spatial, groups):
    pack, plain = (getattr(Q, f"conv_transpose{spatial}d{form}") for form in ("_prepack", ""))
    settings = [[number] * spatial for number in (2, 1, 1, 1)]
    packed = pack(weight(4, 3, *[3] * spatial), torch.randn(3 * groups), *settings, groups)
    check(lambda x: plain(x, packed, 0.05, 120), quantized(2, 4, *[3] * spatial))


def test_packing_in_compiled_code():
    def pack(w, bias):
        return Q.conv2d_prepack(w, bias, [2, 1], [1, 0], [1, 1], 1)

    w, bias, x = weight(4, 2, 3, 3, by_channel=True), torch.randn(4), quantized(1, 2, 5, 5)
    assert Q.conv2d(x, jit.script(pack)(w, bias), 0.1, 9).equal(Q.conv2d(x, pack(w, bias), 0.1, 9))
    check(lambda w, bias: (pack(w, bias).unpack(), pack(w, bias).stride(), Q.conv2d_groups(pack(w, bias))), w, bias)
    with pytest.raises(RuntimeError, match="packed bias"):
        jit.script(pack)(w, bias[1:])


@pytest.mark.parametrize(("dtype", "suffix"), [(torch.quint8, "byte"), (torch.quint4x2, "4bit")])
def test_embeddings(dtype, suffix):
    values = torch.randn(10, 8)
    table = torch.quantize_per_channel(values, torch.rand(10) * 0.1 + 0.2, torch.rand(10) + 7, 0, dtype)
    packed, fused = Q.embedding_bag_prepack(table), getattr(Q, f"embedding_bag_{suffix}_prepack")(values)
    rows, bags, fused_bags = (
        getattr(Q, f"embedding_{name}") for name in (suffix, f"bag_{suffix}", f"bag_{suffix}_rowwise_offsets")
    )

    def look_up(indices, offsets, factors, mapping):
        return (
            rows(packed, indices.view(2, 3)),
            bags(packed, indices, offsets),
            bags(packed, indices.view(3, 2)),
            bags(packed, indices, offsets, False, 0, False, factors, None, True),
            fused_bags(fused, indices, offsets, False, 0, True, factors, mapping),
        )

    mapping = torch.tensor([3, -1, 0, 9, 2, -1, 1, 1, 5, 6], dtype=torch.int32)
    check(look_up, torch.tensor([1, 9, 0, 4, 4, 5]), torch.tensor([0, 2, 2, 6]), torch.randn(6), mapping)
    assert jit.script(lambda: Q.embedding_bag_unpack(packed))().int_repr().equal(table.int_repr())
    with pytest.raises(RuntimeError, match="out of"):
        jit.script(lambda indices: rows(packed, indices))(torch.tensor([10]))
