"""Archives of old versions, for other devices and for other back ends, and each of them saved again."""

import io
import re
import zipfile
from typing import Final
from unittest import mock

import numpy as np
import pytest
import torch
from archive_support import edited, handwritten, load, pickled_as, records_of, saved, zipped
from reloading import load_in_torch
from reloading import saved as saved_by_us
from samples import sample
from support import as_lists, assert_same
from torch import Tensor, nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore")

X = sample(3, 4)
IMAGE = sample(1, 2, 6, 6)
N = torch.tensor([-7, 7])


def assert_gives(data, args, expected, in_torch=True):
    """As it is, saved again with its own source, and saved frozen or inside another module, which translate it."""
    again = load(data).save_to_buffer()
    inside, is_portable = saved_by_us(jit.script(Around(load(data))))
    frozen, is_frozen_portable = saved_by_us(jit.freeze(load(data).eval()))
    calls = [load(data), load(again), load(frozen), load(inside)]
    for archive, loads in ((again, True), (inside, is_portable), (frozen, is_frozen_portable)):
        calls += [load_in_torch(archive)] if loads and in_torch else []
    for call in calls:
        with torch.no_grad():
            assert_same(as_lists(call(*args)), as_lists(expected), strides=False)


class Around(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def returning(expression, version=10, result="Tensor"):
    return handwritten([f"def forward(self: __torch__.M, x: Tensor) -> {result}:", f"  return {expression}"], version)


VERSIONED = [
    ("torch.div(x, 2)", N, 4),
    ("torch.div(x, torch.neg(torch.floor_divide(x, 3)))", N, 4),
    ("torch.div(x, 2.)", N, 4),
    ("torch.div(x, 2, rounding_mode='floor')", N, 4),
    ("torch.full([2], 3)", N, 5),
    ("torch.full([2], 3, dtype=4)", N, 5),
    ("torch.linspace(0, 1, 5)", N, 8),
    ("torch.logspace(0, 1, 5)", N, 9),
    ("torch.gelu(x)", X, 10),
]


@pytest.mark.parametrize(("expression", "x", "change"), VERSIONED)
def test_meaning_on_either_side_of_a_change(expression, x, change):
    for version in (change - 1, change):
        data = returning(expression, version)
        assert_gives(data, (x,), load_in_torch(data)(x))


@pytest.mark.parametrize(("name", "change"), [("linspace", 8), ("logspace", 9)])
def test_steps_were_once_100(name, change):
    assert_gives(returning(f"torch.{name}(0, 1)", change - 1), (X,), getattr(torch, name)(0, 1, 100))
    with pytest.raises(TypeError, match=name):
        load(returning(f"torch.{name}(0, 1)", change))(X)


@pytest.mark.parametrize("version", range(1, 11))
def test_every_version(version):
    model = nn.Sequential(nn.Linear(4, 2), nn.ReLU()).requires_grad_(False)
    records = {name: text for name, text in records_of(saved(model)).items() if not name.endswith("version")}
    if version == 1:
        records |= {name: b"op_version_set = 1\n" + text for name, text in records.items() if name.endswith(".py")}
    assert_gives(zipped({**records, "version" if version < 6 else ".data/version": f"{version}\n"}), (X,), model(X))


SPELLINGS = [
    "torch._convolution(x, x, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, False, False, True)",
    "torch._convolution(x, x, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, False, False, True, True)",
    "torch.__interpolate(x, None, 1.5, 'bilinear', False, None)",
    "torch.__interpolate(x, None, [1.7, 0.6], 'nearest', None, True)",
    "torch.__interpolate(x, [3, 4], None, 'area')",
    "torch.__interpolate(x, 5, None, 'bicubic', True)",
    "torch.__upsample(x, 9, None, 'bilinear', True)",
    "torch.__upsample_nearest(x, None, 2)",
    "torch.__upsample_bilinear(x, [7, 8])",
    "torch._cast_Char(torch.mul(x, 9))",
    "torch._cast_Short(torch.mul(x, 9))",
    "torch._cast_Half(x)",
    "torch._dim_arange(x, 1)",
    "torch._reshape_from_tensor(x, torch.tensor([9, 8]))",
    "torch._pad_circular(x, [1, 2, 0, 1])",
    "(torch._aminmax(x))[1]",
    "(torch._aminmax(x, 2, True))[0]",
    "torch._add_relu(x, torch.flip(x, [2]), alpha=2)",
    "torch.full([1], ops.prim.min(1, 2.5))",
    "torch.full([1], ops.prim.max(torch.size(x, 1), 1))",
    "torch.full([1], torch.result_type(x, 1))",
    "torch.full([1], torch.promote_types(4, 5))",
    "torch.full([1], torch.__round_to_zero_floordiv(-7, torch.size(x, 1)))",
    "torch.full([ops.prim.itemsize(x)], ops.prim.nbytes(x))",
    "torch.zeros(torch._infer_size([2, 1], [torch.size(x, 1)]))",
    "torch.tensor(ops.prim.rangelist(torch.size(x, 2)))",
    "torch._list_to_tensor([1, 2])",
    "torch.cat(torch.copy(torch.unbind(x, 1)))",
    "torch._no_grad_fill_(torch.clone(x), 2.)",
    "torch._no_grad_zero_(torch.clone(x))",
    "torch._no_grad_uniform_(torch.clone(x), 2., 2.)",
    "torch._no_grad_normal_(torch.clone(x), 2., 0.)",
    "torch.tensor([ops.prim.is_xla(x), ops.prim.is_vulkan(x), torch.is_autocast_cpu_enabled(), torch.is_leaf(x)])",
]


@pytest.mark.parametrize("expression", SPELLINGS)
def test_spellings_that_only_archives_have(expression):
    data = returning(expression)
    assert_gives(data, (IMAGE,), load_in_torch(data)(IMAGE))


VECTOR = "torch.add(torch.arange(2), 0.5)"
DECOMPOSED = [
    "torch.native_layer_norm(x, [6, 6], x[0][0], None, 0.01)",
    f"torch.native_group_norm(x, {VECTOR}, None, 1, 2, 36, 2, 0.01)",
    f"torch.native_batch_norm(x, {VECTOR}, {VECTOR}, None, None, True, 0.1, 0.01)",
    f"torch._native_batch_norm_legit(x, None, None, {VECTOR}, {VECTOR}, True, 0.1, 0.01)",
    "torch._native_batch_norm_legit(x, None, None, True, 0.1, 0.01)",
    f"torch._native_batch_norm_legit_no_training(x, None, None, {VECTOR}, {VECTOR}, 0.1, 0.01)",
    "torch.native_dropout(x, 0.5, False)",
    "torch.native_dropout(x, 1., True)",
    "torch._adaptive_avg_pool2d(x, [4, 2]), torch._adaptive_avg_pool3d(x, [1, 4, 2])",
    "torch.relu_(torch._to_copy(x)), torch._to_copy(x, dtype=7), torch.relu_(torch.lift_fresh_copy(x)), x",
    "torch.copy(x, torch.arange(6)), torch._unsafe_view(x, [-1, 4]), x",
    "torch._unsafe_index(x, [None, torch.tensor([1])]), torch._local_scalar_dense(torch.sum(x))",
    "torch._unsafe_index_put(x, [torch.tensor([0])], x, True), x",
]


@pytest.mark.parametrize("expression", DECOMPOSED)
def test_traced_from_an_exported_program(expression):
    data = returning(f"({expression})", result="Any")
    assert_same(load(data)(IMAGE), load_in_torch(data)(IMAGE))


@pytest.mark.parametrize("arguments", ["(1, 'a', 2.)", "1, 'a', 2."])
def test_percent_formatting(arguments):
    assert load(returning(f"torch.percentFormat('%d %s %f', {arguments})", result="str"))(X) == "1 a 2.000000"


def convolutions():
    layers = nn.Conv2d(2, 4, 3, padding=(1, 0)), nn.ReLU(), nn.Conv2d(4, 4, 2, 2, groups=2, bias=False), nn.Hardtanh()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(24, 3)).eval().requires_grad_(False)


def test_for_the_lite_interpreter():
    model = convolutions()
    assert_gives(torch.jit.script(model)._save_to_buffer_for_lite_interpreter(), (IMAGE,), model(IMAGE))


W, B = sample(2, 2, 3, 3), sample(2)
PACKED = [
    ("Linear", "linear", (sample(2, 6), B, 0.0, None), lambda w: nn.functional.linear(IMAGE, w, B).relu()),
    (
        "Conv2d",
        "conv2d",
        (W, None, [2, 1], [1, 0], [1, 2], 1, -0.5, 0.5),
        lambda w: torch.conv2d(IMAGE, w, None, [2, 1], [1, 0], [1, 2]).clamp(-0.5, 0.5),
    ),
    (
        "TransposeConv2d",
        "conv2d_transpose",
        (W, B, [2, 2], [1, 0], [0, 1], [1, 1], 1, None, None),
        lambda w: torch.conv_transpose2d(IMAGE, w, B, [2, 2], [1, 0], [0, 1]),
    ),
]


@pytest.mark.parametrize(("kind", "op", "state", "expected"), PACKED, ids=[case[0] for case in PACKED])
def test_optimized_for_mobile(kind, op, state, expected):
    """Few builds of PyTorch have XNNPACK, so the file is made here."""
    name = f"__torch__.torch.classes.xnnpack.{kind}OpContext"
    body = [f"state : {name}", "def forward(self: __torch__.M, x: Tensor) -> Tensor:"]
    records = records_of(handwritten([*body, f"  return ops.prepacked.{op}_clamp_run(x, self.state)"]))
    assert_gives(zipped(records | pickled_as(name, state)), (IMAGE,), expected(state[0]), in_torch=False)


def test_a_native_class_among_the_attributes_is_named_with_its_line():
    name = "__torch__.torch.classes.vendor.Filter"
    records = records_of(handwritten([f"state : {name}"])) | pickled_as(name, (1, 2))
    with pytest.raises(RuntimeError, match=rf"code/__torch__\.py:2: the native class {name}"):
        load(zipped(records))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no MKL-DNN")
def test_converted_to_mkldnn():
    from torch.utils.mkldnn import to_mkldnn

    class Dense(Around):
        def forward(self, x):
            return self.inner(x.to_mkldnn()).to_dense()

    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Linear(4, 3)).eval()
    expected = model(IMAGE).detach()
    data = saved(Dense(to_mkldnn(model)))
    assert_gives(data, (IMAGE,), expected, in_torch=False)
    assert_same(load_in_torch(load(data).save_to_buffer())(IMAGE).detach(), expected, strides=False)


def without_checksums(data):
    data = bytearray(zipped(records_of(data), method=zipfile.ZIP_STORED))
    for header, offset in ((b"PK\3\4", 14), (b"PK\1\2", 16)):
        for found in re.finditer(header, bytes(data)):
            data[found.start() + offset : found.start() + offset + 4] = bytes(4)
    return bytes(data)


def in_zip64(data):
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 0):
        return zipped(records_of(data))


def from_windows(data):
    records = {name.replace("/", "\\"): text for name, text in records_of(data).items()}
    return zipped({"code\\": b"", **records}, "model\\")


def big_endian(data):
    records = records_of(data)
    swapped = {
        name: np.frombuffer(text, "<f4").astype(">f4").tobytes()
        for name, text in records.items()
        if name.startswith("data/")
    }
    return zipped({**records, **swapped, "byteorder": "big"})


def in_an_old_style(data):
    def reworded(text):
        return re.sub(rb"  __buffers__.*\n", b"", text).replace(b"self", b"this").replace(b"NoneType", b"None")

    return zipped({name: reworded(text) if name.endswith(".py") else text for name, text in records_of(data).items()})


@pytest.mark.parametrize("change", [without_checksums, in_zip64, from_windows, big_endian, in_an_old_style])
def test_written_by_another_hand(change):
    model = convolutions()
    assert_gives(change(saved(model)), (IMAGE,), model(IMAGE))


def test_roots_with_no_forward():
    layer, bundle = nn.GRU(4, 2).requires_grad_(False), nn.ParameterDict({"w": X})
    for again in (load, lambda data: load_in_torch(load(data).save_to_buffer())):
        assert_same(again(saved(layer)).forward__0(X), layer(X))
        assert_same(again(saved(bundle)).w.detach(), X)


def test_fused_for_cudnn():
    options = "None, [1, 1], [1, 1], [1, 1], 1"
    plain = torch.conv2d(IMAGE, IMAGE, padding=1)
    assert_same(load(returning(f"torch.cudnn_convolution_relu(x, x, {options})"))(IMAGE), plain.relu())
    added = returning(f"torch.cudnn_convolution_add_relu(x, x, torch.ones([3]), -2, {options})")
    assert_same(load(added)(IMAGE), (plain - 2).relu())


class Makes(nn.Module):
    def forward(self, x):
        return x.to("cpu") + torch.arange(4, device="cpu") + torch.ones_like(x)


def test_traced_on_a_gpu():
    data = edited(saved(torch.jit.trace(Makes(), X)), f"code/__torch__/{__name__}.py", b'"cpu"', b'"cuda:0"')
    assert_gives(data, (X,), Makes()(X), in_torch=False)


def test_code_that_asks_for_the_device_hears_the_truth():
    asks = returning("torch.eq(ops.prim.device(torch.cuda(x)), torch.device('cuda'))", result="bool")
    assert load(asks)(X) is False


def test_autocast_counts_for_the_cpu_alone():
    class Casts(nn.Module):
        def forward(self, x, on_cpu: bool):
            with torch.autocast("cpu", enabled=on_cpu), torch.autocast("cuda", dtype=torch.float16):
                x = x @ x.T
            return x

    loaded = load(saved(Casts()))
    assert_same(loaded(X, False), X @ X.T)
    assert_same(loaded(X, True), X.bfloat16() @ X.bfloat16().T)
    assert_same(loaded(X, False), X @ X.T)


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


def halved(x: Tensor):
    return x / 2


class Rarities(nn.Module):
    def __init__(self):
        super().__init__()
        self.by_index = nn.ModuleList([nn.Tanh(), nn.Sigmoid()])
        self.by_name = nn.ModuleDict({"lambda": nn.Softsign(), "b": nn.Tanh()})
        self.name = "lambda"

    def forward(self, x):
        first: Layer = self.by_index[x.dim() - 1]
        second: Layer = self.by_name[self.name]
        with torch.autograd.profiler.record_function("both"):
            x = second.forward(first.forward(x))
        return torch.jit._awaitable_wait(torch.jit._awaitable(halved, x)) + torch.jit.wait(torch.jit.fork(halved, x))


def test_interfaces_deferred_work_and_the_profiler():
    data = saved(Rarities())
    expected = nn.functional.softsign(X.sigmoid())
    assert_gives(data, (X,), expected, in_torch=False)
    assert list(load(data).by_name.keys()) == ["lambda", "b"]


def add_one(module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0] + 1


def times_input(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output * inputs[0]


def test_hooks_are_saved_again():
    module = nn.Sequential(nn.Tanh())
    module.register_forward_pre_hook(add_one)
    module[0].register_forward_pre_hook(add_one)
    module.register_forward_hook(times_input)
    assert_gives(saved(module), (X,), (X + 2).tanh() * (X + 1))


class Packs(nn.Module):
    """Its state has another form than its attributes, and leaves some of them out."""

    shift: Final[int] = 1
    last: Tensor | None

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.arange(4.0), requires_grad=False)
        self.register_buffer("bias", torch.ones(4))
        self.calls, self.last = 5, torch.ones(4)

    def forward(self, x):
        last = self.last
        return x * self.weight + self.bias + self.calls + (last if last is not None else -x)

    @torch.jit.export
    def __getstate__(self):
        return self.weight + self.shift, self.bias, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, Tensor, bool]):
        self.weight, self.bias, self.calls, self.training = state[0] - self.shift, state[1].clamp_(max=0.5), 0, state[2]


def test_own_state_is_saved_again():
    data = saved(nn.Sequential(Packs()))
    assert_gives(data, (X,), load_in_torch(data)(X))


@pytest.mark.parametrize("part", [lambda module: module, jit.script], ids=["plain", "compiled"])
def test_save_goes_through_an_exported_state(part):
    module = nn.Sequential(Packs())
    compiled, before = jit.script(nn.Sequential(part(module[0]))), module(X)
    archive, is_portable = saved_by_us(compiled)
    assert is_portable
    for loaded in (load(archive), load_in_torch(archive)):
        assert_same(loaded(X), load_in_torch(saved(module))(X))
        assert [name for name, _ in loaded.named_parameters()] == ["0.weight"]
    assert_same(compiled(X), before)


@pytest.mark.parametrize("base", [nn.Module, jit.ScriptModule])
@pytest.mark.parametrize("attribute", [jit.Attribute, torch.jit.Attribute])
def test_the_type_of_an_attribute_is_saved(attribute, base):
    class Tallies(base):
        def __init__(self):
            super().__init__()
            self.names = attribute({}, dict[str, int])
            self.limit = attribute(None, float | None)

        def forward(self, x):
            limit = self.limit
            return (x if limit is None else x.clamp(max=limit)) * len(self.names)

    stream = io.BytesIO()
    jit.save(jit.script(Tallies()), stream)
    for loaded in (load(stream.getvalue()), load_in_torch(stream.getvalue())):
        assert (loaded.names, loaded.limit) == ({}, None)
        loaded.names, loaded.limit = {"a": 1, "b": 2}, 0.25
        assert_same(loaded(X), X.clamp(max=0.25) * 2)
