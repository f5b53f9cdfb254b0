"""Archives that torch.jit.save wrote, whole, repacked and damaged."""

import enum
import gc
import io
import random
import sys
import weakref
import zipfile
from typing import Final, NamedTuple

import numpy as np
import pytest
import torch
from archive_support import assert_same_calls, edited, handwritten, load, records_of, saved, zipped
from torch import Tensor, nn

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*", "ignore:.*TorchScript.*")

X = torch.linspace(-1, 1, 12).reshape(3, 4)


@pytest.fixture(scope="module")
def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def mlp_bytes(mlp):
    return saved(mlp)


@pytest.mark.parametrize("how", ["script", "trace", "freeze"])
def test_runs_however_it_was_made(how, mlp):
    module = torch.jit.trace(mlp, X) if how == "trace" else torch.jit.script(mlp)
    torch.testing.assert_close(load(saved(torch.jit.freeze(module) if how == "freeze" else module))(X), mlp(X))


def test_large_weights_from_a_path(tmp_path):
    layer, path = nn.Linear(4, 20000).requires_grad_(False), tmp_path / "modèle (2).PT"
    path.write_bytes(saved(layer))
    loaded = rushlight.load(path)
    path.unlink()
    torch.testing.assert_close(loaded(X), layer(X))


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.steps = [0]

    def forward(self, x: Tensor):
        self.total += x[0]
        self.steps.append(len(self.steps))
        return self.total * 2, self.steps[-1]

    @torch.jit.export
    def reset(self):
        self.total = torch.ones(4)
        return self.training


def test_state_lasts_between_calls():
    assert_same_calls(saved(Running()), ("forward", X), ("forward", X), ("reset",), ("forward", X), ("forward", X))


def test_two_loads_share_nothing():
    data = saved(Running())
    first, second = load(data), load(data)
    first(X)
    torch.testing.assert_close(second(X), (X[0] * 2, 1))


def add_one(module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0] + 1


def only_look(module, inputs: tuple[Tensor]) -> None:
    return None


def times_input(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output * inputs[0]


def test_hooks_of_the_root_run_on_a_call_and_not_on_forward():
    module = nn.Sequential(nn.Tanh())
    for hooked in (module, module[0]):
        hooked.register_forward_pre_hook(add_one)
        hooked.register_forward_pre_hook(only_look)
        hooked.register_forward_hook(times_input)
    loaded = load(saved(module))
    torch.testing.assert_close(loaded(X), module(X))
    torch.testing.assert_close(loaded.forward(X), module.forward(X))


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.arange(4.0)

    def forward(self, x: Tensor):
        return x * self.scale

    @torch.jit.export
    def __getstate__(self):
        return self.scale + 1, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        self.scale = state[0] * 10
        self.training = state[1]


def test_setstate_is_run():
    torch.testing.assert_close(load(saved(nn.Sequential(Packed())))(X), X * torch.tensor([10.0, 20, 30, 40]))


class Point(NamedTuple):
    position: Tensor
    mass: float


class Mode(enum.Enum):
    FAST = 1
    EXACT = -2


class Tally:
    def __init__(self, held: Tensor):
        self.held = held

    def doubled(self) -> "Tally":
        return Tally(self.held * 2)


class Typed(nn.Module):
    origin: Point
    trail: list[Point]
    window: Final[tuple[int, int]] = (2, -3)

    def __init__(self):
        super().__init__()
        self.origin = Point(torch.ones(2), 2.0)
        self.trail = [Point(torch.zeros(1), 3.0)]
        self.mode = Mode.EXACT
        self.tally = Tally(torch.ones(1))
        self.table = {"a": [1.5, float("inf")], "é": [-0.0]}
        self.numbers = (2**40, -(2**63), -1, 300, [True, False])

    def forward(self, point: Point, gain: float = -0.5):
        return Point(point.position * gain + self.origin.position, point.mass + point.mass)

    @torch.jit.export
    def points(self):
        return self.origin, self.trail

    @torch.jit.export
    def describe(self):
        return self.mode == Mode.EXACT, self.mode == Mode.FAST, self.mode.name, self.mode.value, "naïve"

    @torch.jit.export
    def contents(self):
        return self.table, self.numbers, self.window

    @torch.jit.export
    def keep(self, x: Tensor):
        self.tally = Tally(x)
        return self.tally.doubled().held


@pytest.fixture(scope="module")
def typed_bytes():
    return saved(Typed())


def test_named_tuples(typed_bytes):
    loaded = load(typed_bytes)
    moved = loaded((torch.ones(2), 4))
    assert (moved.position.tolist(), repr(moved.mass)) == ([0.5, 0.5], "8.0")
    origin, [last] = loaded.points()
    assert (origin.mass, last.mass) == (2.0, 3.0)


def test_enums_and_constants(typed_bytes):
    loaded, module = load(typed_bytes), Typed()
    assert loaded.describe() == module.describe()
    assert repr(loaded.contents()) == repr(module.contents())


def test_classes(typed_bytes):
    torch.testing.assert_close(load(typed_bytes).keep(X), X * 2)


def test_dropped_module_lets_go_of_its_tensors(typed_bytes):
    loaded, array = load(typed_bytes), np.ones(3)
    loaded.keep(array)
    watcher = weakref.ref(array)
    del array
    assert watcher() is not None
    del loaded
    gc.collect()
    assert watcher() is None


class Aliased(nn.Module):
    def __init__(self):
        super().__init__()
        self.whole = torch.arange(12.0).reshape(3, 4)
        self.column = self.whole[1:, 2]
        self.same = self.whole
        self.stretched = self.whole[0].expand(2, 4)

    def forward(self):
        self.column.mul_(-2)
        return self.whole + 0, self.same is self.whole, self.stretched + 0


def test_shared_storages():
    ours, theirs = load(saved(Aliased())), Aliased()
    for _ in range(2):
        actual, expected = ours(), theirs()
        np.testing.assert_equal(np.asarray(actual[0]), expected[0].numpy())
        np.testing.assert_equal(np.asarray(actual[2]), expected[2].numpy())
        assert actual[1] is True


class Holder(nn.Module):
    def __init__(self, tensors):
        super().__init__()
        self.tensors = tensors

    def forward(self, like: Tensor):
        return self.tensors


DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("order", ["little", "big"])
def test_every_dtype_in_either_byte_order(order):
    tensors = [torch.tensor([0, 1, 100]).to(getattr(torch, name)) for name in DTYPES] + [torch.ones(0, 3)]
    records = records_of(saved(Holder(tensors)))
    if order != sys.byteorder:
        for key, tensor in enumerate(tensors):
            records[f"data/{key}"] = np.frombuffer(records[f"data/{key}"], f"u{tensor.itemsize}").byteswap().tobytes()
    torch.testing.assert_close(load(zipped({**records, "byteorder": order}))(X), tensors, rtol=0, atol=0)


def test_saved_on_a_gpu(mlp, mlp_bytes):
    data = edited(mlp_bytes, "data.pkl", b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0")
    torch.testing.assert_close(load(data)(X), mlp(X))


@pytest.mark.parametrize(("version", "expected"), [(1, -3), (3, -3), (4, -3.5), (10, -3.5)])
def test_version_decides_what_division_means(version, expected):
    data = handwritten(["def forward(self: __torch__.M, x: Tensor) -> Tensor:", "  return torch.div(x, 2)"], version)
    if version == 1:
        data = edited(data, "code/__torch__.py", b"class", b"op_version_set = 1\nclass")
    assert load(data)(torch.tensor(-7)).item() == expected


def test_extra_files(mlp):
    extra = {"labels.txt": "", "deep/blob": ""}
    load(saved(mlp, _extra_files={"labels.txt": "café", "deep/blob": b"\0\xff", "other": "x"}), _extra_files=extra)
    assert extra == {"labels.txt": "café".encode(), "deep/blob": b"\0\xff"}


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("folder", ["", "model/", "downloads/my model/"])
def test_zipped_again(folder, method, mlp, mlp_bytes):
    records = {"__MACOSX/._data.pkl": b"\0\5", "code/": b"", **dict(reversed(records_of(mlp_bytes).items()))}
    torch.testing.assert_close(load(zipped(records, folder, method))(X), mlp(X))


def echo(annotation):
    return load(handwritten([f"def forward(self: __torch__.M, given: {annotation}) -> Any:", "  return given"]))


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        ("float", 2, 2.0),
        ("int", True, 1),
        ("int", torch.float32, 6),
        ("Optional[float]", 2, 2.0),
        ("Optional[float]", None, None),
        ("Union[float, int]", 2, 2),
        ("List[float]", (1, 2.5), [1.0, 2.5]),
        ("Tuple[int, float]", [1, 2], (1, 2.0)),
        ("Dict[str, List[float]]", {"a": (1,)}, {"a": [1.0]}),
    ],
)
def test_arguments_take_their_declared_types(annotation, given, expected):
    module = echo(annotation)
    assert repr(module(given)) == repr(module.forward(given=given)) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "given", "found"),
    [
        ("int", 2.5, "'float'"),
        ("Tensor", 2, "'int'"),
        ("Optional[str]", 2, "'int'"),
        ("List[int]", [1, "a"], "'list' that holds a 'str'"),
        ("Tuple[int, int]", (1,), "'tuple' of length 1"),
        ("Dict[str, int]", {1: 1}, "'dict' that holds a 'int'"),
    ],
)
def test_argument_of_the_wrong_type(annotation, given, found):
    with pytest.raises(RuntimeError) as error:
        echo(annotation)(given)
    assert all(part in str(error.value) for part in ("forward()", "'given'", f"'{annotation}'", found))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("ops.vendor.sharpen(x)", "vendor::sharpen"),
        ("__torch__.vanished(x)", "vanished"),
        ("__torch__.torch.classes.vendor.Filter.__new__(x)", "classes.vendor.Filter"),
        ("CONSTANTS.c7", "c7"),
    ],
)
def test_what_is_missing_is_named_with_its_line_when_it_is_called(call, cause):
    signature = "(self: __torch__.M, x: Tensor) -> Tensor:"
    module = load(handwritten([f"def forward{signature}", "  return x", f"def other{signature}", f"  return {call}"]))
    torch.testing.assert_close(module(X), X)
    with pytest.raises(RuntimeError, match=rf"(?s){cause}.*code/__torch__\.py\D+5"):
        module.other(X)


def checkpoint(**options):
    stream = io.BytesIO()
    torch.save({"weight": X}, stream, **options)
    return stream.getvalue()


def flip_a_weight(data):
    at = data.index(records_of(data)["data/0"])
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def with_records(**changes):
    return lambda data: zipped({**records_of(data), **changes})


def claim_a_huge_record(data):
    data = bytearray(zipped(records_of(data)))
    for header, offset in ((b"PK\3\4", 22), (b"PK\1\2", 24)):
        data[data.index(header) + offset + 3] = 0x7F
    return bytes(data)


WRONG_FILES = [
    ("empty", lambda data: b""),
    ("truncated", lambda data: data[:-200]),
    ("Git LFS", lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
    ("HTML", lambda data: b"\n<!DOCTYPE html><title>404</title>"),
    ("torch.save", lambda data: checkpoint()),
    ("old torch.save", lambda data: checkpoint(_use_new_zipfile_serialization=False)),
    ("safetensors", lambda data: (2).to_bytes(8, "little") + b"{}"),
    ("ONNX", lambda data: b"\x08\x08\x12\x07pytorch"),
    (".pt2", lambda data: zipped({"archive_format": "pt2", "archive_version": "0"})),
    ("model.json", lambda data: zipped({"version": "1", "model.json": "{}"})),
    ("not a TorchScript archive", lambda data: b"hello"),
    ("unzip", lambda data: zipped({"model.pt": data})),
    ("other than deflate", lambda data: zipped(records_of(data), method=zipfile.ZIP_BZIP2)),
    ("checksum", flip_a_weight),
    ("cannot hold", claim_a_huge_record),
    ("version 11", with_records(version="11\n")),
    ("lacks its record 'data/0'", with_records(**{"data/0": None})),
    ("lacks its record 'constants.pkl'", with_records(**{"constants.pkl": None})),
    ("should have 32 elements", with_records(**{"data/0": bytes(8)})),
    ("not a module", with_records(**{"data.pkl": b"\x80\x02N."})),
    ("'os.getcwd'", with_records(**{"data.pkl": b"\x80\x02cos\ngetcwd\n)R."})),
    ("lacks its attribute 'weight'", lambda data: edited(data, "data.pkl", b"weight", b"height")),
    ("lacks the source of class", lambda data: edited(data, "data.pkl", b"ReLU", b"ReLV")),
    ("native class", with_records(**{"data.pkl": b"\x80\x02c__torch__.torch.classes.vendor\nFilter\n)\x81."})),
]


@pytest.mark.parametrize(("cause", "spoil"), WRONG_FILES, ids=[cause for cause, _ in WRONG_FILES])
def test_wrong_file_is_refused_by_its_cause(cause, spoil, mlp_bytes, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(spoil(mlp_bytes))
    with pytest.raises(RuntimeError) as error:
        rushlight.load(path)
    assert cause in str(error.value).split(str(path))[1]


def test_no_file(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.pt.*does not exist"):
        rushlight.load(tmp_path / "absent.pt")
    with pytest.raises(ValueError, match="it is a folder"):
        rushlight.load(tmp_path)


def test_a_flipped_bit_is_refused_or_harmless(mlp, mlp_bytes):
    dice, expected, refused = random.Random(0), mlp(X), 0
    for _ in range(1000):
        damaged = bytearray(mlp_bytes)
        damaged[dice.randrange(len(damaged))] ^= 1 << dice.randrange(8)
        try:
            loaded = load(bytes(damaged))
        except RuntimeError:
            refused += 1
            continue
        torch.testing.assert_close(loaded(X), expected)
    assert refused > 100
