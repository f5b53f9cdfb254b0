"""The layouts of packed parameters that PyTorch has written, and ones that are damaged."""

import pytest
import torch
from archive_support import edited, handwritten, load, pickled_as, records_of, saved, zipped
from quantized_support import assert_within_a_step, engine, quantized, weight
from reloading import load_in_torch
from torch import Tensor, nn, tensor

pytestmark = pytest.mark.filterwarnings("ignore")

Q = torch.ops.quantized
CONV = "__torch__.torch.classes.quantized.Conv2dPackedParamsBase"
LINEAR = "__torch__.torch.classes.quantized.LinearPackedParamsBase"
CELL = "__torch__.torch.classes.rnn.CellParamsBase"
W, B, X = weight(4, 2, 3, 3, by_channel=True), torch.randn(4), quantized(1, 4, 6, 6)
SETTINGS = [2, 2, 1, 1, 0, 1, 1, 0, 0, 2, 0]


@pytest.fixture(autouse=True)
def _fbgemm():
    with engine("fbgemm"):
        yield


def archive_of(name, state, expression="x"):
    body = [f"state : {name}", "def forward(self: __torch__.M, x: Tensor) -> Tensor:", f"  return {expression}"]
    return zipped(records_of(handwritten(body)) | pickled_as(name, state))


def ones(*numbers):
    return [tensor([number]) for number in numbers]


@pytest.mark.parametrize(
    "state",
    [
        (W, B, ones(2, 1), ones(1, 0), ones(1, 1), tensor([2])),
        ("2", [tensor(SETTINGS, dtype=torch.int16), W], [B]),
        (3, SETTINGS, [None, W, B]),
    ],
    ids=["1", "2", "3"],
)
def test_each_layout_of_a_convolution(state):
    expected = Q.conv2d(X, Q.conv2d_prepack(W, B, [2, 1], [1, 0], [1, 1], 2), 0.05, 100)
    loaded = load(archive_of(CONV, state, "ops.quantized.conv2d(x, self.state, 0.05, 100)"))
    assert_within_a_step(loaded(X), expected)
    assert_within_a_step(load_in_torch(loaded.save_to_buffer())(X), expected)


def test_weights_that_were_packed_into_a_tensor():
    """So PyTorch 1.3 to 1.5 declared them, and their calls repeated the settings."""
    body = [
        "packed : Tensor",
        "def forward(self: __torch__.M, x: Tensor) -> Tensor:",
        "  return ops.quantized.conv2d_relu(x, self.packed, [2, 1], [1, 0], [1, 1], 2, 0.05, 100)",
        "def __getstate__(self: __torch__.M) -> Tuple[Tensor, Optional[Tensor]]:",
        "  return ops.quantized.conv_unpack(self.packed)",
        "def __setstate__(self: __torch__.M, state: Tuple[Tensor, Optional[Tensor]]) -> None:",
        "  self.packed = ops.quantized.conv_prepack(state[0], state[1], [2, 1], [1, 0], [1, 1], 2)",
        "  return None",
    ]
    records = records_of(handwritten(body)) | pickled_as("__torch__.M", (W, B))
    _, _, root = records["data.pkl"].partition(b"state")
    root = root.rpartition(b"ub")[0]
    loaded = load(zipped(records | {"data.pkl": b"\x80\x02" + root + b"."}))
    expected = Q.conv2d_relu(X, Q.conv2d_prepack(W, B, [2, 1], [1, 0], [1, 1], 2), 0.05, 100)
    assert_within_a_step([loaded(X), load(loaded.save_to_buffer())(X)], [expected] * 2)


def test_a_cell_with_plain_int8_weights():
    weights, biases, x = [weight(6, 2, zero_point=3) for _ in range(2)], [*torch.randn(2, 6)], torch.rand(3, 1, 2)
    codes = [w.int_repr() for w in weights]
    state = "quantized", [*codes, *biases, *(c.sum(1) for c in codes)], [w.q_scale() for w in weights], [3, 3], [0]
    call = "torch.quantized_gru(x, torch.zeros([1, 1, 2]), [self.state], True, 1, 0., False, False, False)[0]"
    cell = Q.make_quantized_cell_params_dynamic(*map(Q.linear_prepack, weights, biases), *biases)
    expected = torch.quantized_gru(x, torch.zeros(1, 1, 2), [cell], True, 1, 0.0, False, False, False)[0]
    assert_within_a_step(load(archive_of(CELL, state, call))(x), expected)


def with_setting(index, value):
    return 3, [*SETTINGS[:index], value, *SETTINGS[index + 1 :]], [None, W, B]


@pytest.mark.parametrize(
    ("name", "state", "message"),
    [
        (CONV, (4, SETTINGS, [None, W, B]), "layout 4 of .*Conv2dPackedParamsBase"),
        (CELL, ("quantized_vendor", [B], [1.0], [1], [1]), "layout 'quantized_vendor' of .*CellParamsBase"),
        ("__torch__.torch.classes.sparse.LinearPackedParamsBase", (W, B), "sparse.LinearPackedParamsBase"),
        (CELL, ("quantized_fp16", [B], [1.0], [1], [1, 2]), "two packed linear layers"),
        (CONV, (3, SETTINGS[:-1], [None, W, B]), "settings"),
        (CONV, (3, SETTINGS * 2, [None, W, B]), "too many settings"),
        (CONV, with_setting(1, 0), r"stride \[0, 1\]"),
        (CONV, with_setting(3, -1), r"padding \[-1, 0\]"),
        (CONV, with_setting(9, 3), "groups=3"),
        (CONV, with_setting(10, 2), "settings"),
        (CONV, (3, SETTINGS, [None, W, B[1:]]), "packed bias"),
        (CONV, (3, SETTINGS, [None, W.dequantize(), B]), "qint8"),
        (CONV, (3, SETTINGS, [B, None, B]), "4 dimensions"),
        (LINEAR, (W, B), "2 dimensions"),
        (LINEAR, (torch.zeros(1).expand(1 << 20, 1 << 20), B), "repeats its memory"),
        (LINEAR, (weight(4, 2), B, B), "3 items"),
    ],
)
def test_a_state_that_cannot_be_read(name, state, message):
    with pytest.raises(RuntimeError, match=message):
        load(archive_of(name, state))


class Holder(nn.Module):
    def __init__(self, held):
        super().__init__()
        self.register_buffer("held", held)

    def forward(self) -> Tensor:
        return self.held


@pytest.mark.parametrize("held", [W, X.transpose(1, 3)[:, 1:], quantized(3, dtype=torch.qint32)])
def test_a_quantized_buffer(held):
    again = load(saved(Holder(held))).save_to_buffer()
    assert load(again)().equal(held)
    assert load(again).held.equal(held)
    assert load_in_torch(again)().equal(held)


@pytest.mark.parametrize(
    ("held", "old", "new", "message"),
    [
        (W, b"(K\x04K\x02K\x03K\x03t", b"(K\x03K\x02K\x03K\x03t", "4 scales do not fit"),
        (W, b"(K\x04K\x02K\x03K\x03t", b"(K\x04K\x09K\x03K\x03t", "out of bounds"),
        (W, b"QInt8Storage", b"CharStorage", "storage of dtype int8"),
        (X, b"QUInt8Storage", b"QUInt2x4Storage", "quint2x4"),
        (X, b"per_tensor_affine", b"per_tensor_symmetric", "per_tensor_symmetric"),
        (X, b"K\x46t", b"M\x00\x01t", "zero point 256"),
    ],
)
def test_a_quantized_tensor_that_cannot_be_read(held, old, new, message):
    with pytest.raises(RuntimeError, match=message):
        load(edited(saved(Holder(held)), "data.pkl", old, new))
