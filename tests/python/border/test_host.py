"""The way out to PyTorch, for the tensors, options and modes that we cannot take."""

import copy
import io
import warnings

import pytest
import torch
import torch.nn.functional as F
from support import assert_same
from torch import nn
from torch.autograd import forward_ad

import rushlight as jit
from rushlight._host_sealed import is_pure

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")


def meta(*shape):
    return torch.ones(*shape, device="meta")


def describe(value):
    if isinstance(value, (list, tuple)):
        return [describe(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    data = None if value.is_meta else (value.dequantize() if value.is_quantized else value.to_dense()).detach()
    return [type(value), value.device, value.dtype, value.layout, tuple(value.shape), data]


@pytest.fixture
def check_host(monkeypatch):
    """It is an error in strict mode. Otherwise it gives eager's result with one warning, and `explain` lists it."""

    def check(compiled, eager, *args):
        with pytest.raises(jit.Error, match="RUSHLIGHT_STRICT"):
            compiled(*copy.deepcopy(args))
        with monkeypatch.context() as patch, warnings.catch_warnings(record=True) as warned:
            patch.setenv("RUSHLIGHT_STRICT", "0")
            warnings.simplefilter("always", RuntimeWarning)
            assert_same(describe(compiled(*copy.deepcopy(args))), describe(eager(*copy.deepcopy(args))), strides=False)
            assert jit.explain(compiled, *args).host_calls
        assert [warning.category for warning in warned].count(RuntimeWarning) == 1

    return check


def loaded(scriptable, **options):
    return jit.load(io.BytesIO(torch.jit.script(scriptable).save_to_buffer()), **options)


class Doubling(torch.Tensor):
    tag = "mine"

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result * 2 if func is torch.sin else result

    def __deepcopy__(self, memo):
        return self.clone()


def busy(x):
    y = F.relu(2 - x @ x.t()) / 3
    y += 1
    y[0, 1:] = x[1, :2]
    rows = [row.sum() for row in y]
    first, second = y.view(3, -1).max(1)
    joined = torch.cat([x, y, torch.zeros(3, 1, device=x.device, dtype=x.dtype)], dim=1)
    facts = x.shape, len(x), x.device, x.is_cuda, x.dim(), isinstance(x, torch.Tensor), isinstance(x, nn.Module)
    return (
        torch.stack(rows),
        first,
        second,
        joined.half(),
        -x >= 1,
        x.contiguous(memory_format=torch.contiguous_format),
        facts,
    )


def branching(x):
    total = torch.sin(x).sum()
    if total > 0 and not (total == 1):  # noqa: SIM201
        return total, x.tag, getattr(x, "tag", None), hasattr(x, "ghost"), f"{float(total):.2f}", x[x > 1], x.tolist()
    return None


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (busy, lambda: meta(3, 2)),
        (busy, lambda: torch.rand(3, 2).as_subclass(Doubling)),
        (branching, lambda: torch.arange(3.0).as_subclass(Doubling)),
        (
            lambda x: (abs(x), [*range(x)], [1, 2][x], max(x, x), torch.ones(3)[:x]),
            lambda: torch.tensor(1).as_subclass(Doubling),
        ),
        (lambda x: torch.linalg.inv(x * 1j).real + x.abs(), lambda: torch.eye(2, dtype=torch.complex64)),
        (lambda x: (torch.mm(x, torch.ones(2, 2)) + 1, x * 2, x.is_sparse), lambda: torch.eye(2).to_sparse()),
        (
            lambda x: torch.empty_like(x.relu()).fill_(2).dequantize() * 2,
            lambda: torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8),
        ),
        (lambda x: (x + 1).to("meta") * 2, lambda: torch.ones(2)),
        (lambda x: torch.ones(2, device="meta").exp(), lambda: torch.ones(2)),
        (lambda x: torch.randn_like(x, device=torch.device("meta")), lambda: torch.ones(2)),
        (lambda x: x.to(torch.float8_e5m2).float() * 2, lambda: torch.ones(2)),
    ],
)
def test_function(check_host, function, make):
    check_host(jit.script(function), function, make())


def test_trace(check_host):
    def mix(x):
        return (x.t() @ x).relu()[1:] + x.new_ones(x.size(1))

    check_host(jit.trace(mix, torch.ones(3, 2)), mix, meta(5, 4))
    layers = Block().features.eval()
    check_host(jit.trace(layers, torch.ones(3, 1, 6, 6)).to("meta"), layers.to("meta"), meta(2, 1, 6, 6))


def test_foreign_tensor_may_be_held_in_strict_mode():
    def shuffle(x, table):
        table["x"] = [x, None]
        return table["x"][0], x is table["x"][0], x is None, len(table["x"] + table["x"])

    x = meta(2)
    result = jit.script(shuffle)(x, {})
    assert result[0] is x
    assert result[1:] == (True, False, 4)


def test_device_keeps_its_index():
    def devices(given):
        return given, given.type, given.index, torch.device("cuda", 2), given == torch.device("cuda:0")

    assert jit.script(devices)(torch.device("cuda:1")) == devices(torch.device("cuda:1"))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.GELU(), nn.MaxPool2d(2))
        self.lstm = nn.LSTM(2, 3)

    def forward(self, x):
        y = self.features(x)[:, :, 0].transpose(1, 2)
        y = y + torch.ones(y.size(-1), dtype=y.dtype, device=y.device)
        return self.lstm(y)[0].to(torch.float16), torch.zeros([2], dtype=torch.int32, device=x.device), x.shape[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda model: jit.script(model.to("meta")),
        lambda model: jit.script(model).to("meta"),
        lambda model: jit.freeze(jit.script(model.to("meta"))),
        lambda model: jit.freeze(jit.script(model)).to("meta"),
        lambda model: loaded(model).to("meta"),
        lambda model: loaded(model, map_location="meta"),
    ],
)
def test_module_on_another_device(check_host, make):
    check_host(make(Block().eval()), Block().eval().to("meta"), meta(2, 1, 6, 6))


def test_module_comes_back_from_another_device():
    eager, x = Block().eval(), torch.randn(2, 1, 6, 6)
    module = loaded(Block().eval(), map_location="meta").to_empty(device="cpu")
    module.load_state_dict(eager.state_dict())
    assert_same(module(x), eager(x), strides=False)


def test_gradients_are_pytorchs(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    x = torch.tensor([1 + 2j], requires_grad=True)
    with pytest.warns(RuntimeWarning, match="complex values"):
        jit.script(lambda x: x.logsumexp(0) * x)(x).real.backward()
    assert_same(x.grad, 2 * x.detach().conj())


def test_autocast_for_another_device(check_host):
    def mixed(x):
        return x @ x, torch.is_autocast_enabled("xpu")

    torch.set_autocast_enabled("xpu", True)
    try:
        with torch.autocast("cpu"):
            check_host(jit.script(mixed), mixed, torch.ones(2, 2))
    finally:
        torch.set_autocast_enabled("xpu", False)


def test_default_device(check_host):
    def ones():
        return torch.ones(2) + 1

    with torch.device("meta"):
        check_host(jit.script(ones), ones)


def test_forward_mode(check_host):
    def cube(x):
        y = x * x
        y[0] = x[1]
        return y * x

    def tangent(function):
        return lambda x: forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones(2)))).tangent

    with forward_ad.dual_level():
        check_host(tangent(jit.script(cube)), tangent(cube), torch.tensor([2.0, 3.0]))


def test_archive_keeps_its_conventions(check_host):
    def varied(x):
        row = x[0:1].clone()
        row[0, 1] = 2.0
        for other in x:
            row = row + other
        picked = x[torch.tensor([0], dtype=torch.int32, device=x.device)]
        facts = x.dtype == torch.float32, x.device.type, x.is_cuda, len(x), x.size()[0], isinstance(x, torch.Tensor)
        return row, picked, 2 - x, x.double(), x.max(1), x.new_zeros([2]), x.T, facts

    check_host(loaded(varied), varied, meta(2, 3))


def test_archive_reaches_an_operator_that_we_lack(check_host):
    def rare(x):
        return torch.linalg.tensorinv(x * 2, 1) + 1

    check_host(loaded(rare), rare, torch.eye(2))


def test_archive_reaches_no_file(monkeypatch, tmp_path):
    def read(path: str):
        return torch.from_file(path, False, 1)

    def write(x, path: str):
        torch.save(x, path)
        return x

    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    (tmp_path / "data").write_bytes(bytes(4))
    with pytest.raises(jit.Error, match="from_file"):
        loaded(read)(str(tmp_path / "data"))
    for x in (torch.ones(1), meta(1)):
        with pytest.raises(jit.Error, match="save"):
            loaded(write)(x, str(tmp_path / "saved"))
    assert not (tmp_path / "saved").exists()


def test_archive_reaches_no_python(monkeypatch):
    calls = []

    @torch.library.custom_op("rushlight_test::note", mutates_args=())
    def note(x: torch.Tensor, text: str) -> torch.Tensor:
        calls.append(x)
        return x + 1

    def use(x):
        return torch.ops.rushlight_test.note(x, "text")

    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    with pytest.raises(jit.Error, match="note"):
        loaded(use)(torch.ones(1))
    assert not calls


def test_rule_for_pure_operators():
    def verdicts(name):
        return {is_pure(schema) for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}")}

    for name in ("from_file", "save", "manual_seed", "backward", "grad", "_print", "warn", "set_grad_enabled"):
        assert verdicts(name) == {False}, name
    for name in ("linalg_matrix_exp", "fft_rfft", "scatter_reduce_", "hann_window"):
        assert verdicts(name) == {True}, name


@jit.ignore
def add_axis(y):
    y.unsqueeze_(0)


@jit.ignore
def replace_data(y):
    y.data = torch.zeros(3)


def reshaped_by_python(x):
    y = x * 2
    add_axis(y)
    return y + torch.ones(3, 1, 1)


def view_reshaped_by_python(x):
    y = x[:, 1:]
    add_axis(y)
    return y * y


def reshaped_once_computed(x):
    y = x * 2
    if y[0, 0] > -100:
        y.t_()
    return y * torch.arange(2.0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("function", [reshaped_by_python, view_reshaped_by_python, reshaped_once_computed])
def test_a_shape_that_is_changed_in_place_outside_the_call_is_followed(function, tracked, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    x = torch.randn(2, 3, requires_grad=tracked)
    result, expected = jit.script(function)(x * 1), function(x * 1)
    torch.testing.assert_close(result, expected)
    if tracked:
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (result, expected)))


def test_memory_that_python_replaces_is_refused():
    def f(x):
        y = x * 2
        replace_data(y)
        return y + 1

    with pytest.raises(jit.Error, match="replaced the memory"):
        jit.script(f)(torch.ones(2))


def test_a_gradient_that_we_refuse_is_not_left_to_pytorch(monkeypatch):
    def f(x):
        wide = x.expand(3, 2)
        return torch.autograd.grad(wide[0].sum(), wide, allow_unused=True)

    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    with pytest.raises(jit.Error, match="whose elements share memory"):
        jit.script(f)(torch.ones(2, requires_grad=True))
