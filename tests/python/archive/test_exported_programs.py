"""The .pt2 files of torch.export, beside the modules that they were exported from."""

import collections
import copy
import dataclasses
import functools
import io
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from archive_support import edited, load, records_of, zipped
from support import assert_same
from torch import nn
from torch.export import Dim

import rushlight as jit

pytestmark = pytest.mark.skipif(torch.__version__ < "2.9", reason="the tests need the layout and guards of 2.9")

COMMAND = os.environ.get("RUSHLIGHT_TEST_COMMAND") or Path(sys.executable).parent / "rushlight"
PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
both_forms = pytest.mark.parametrize("decomposed", [False, True], ids=["plain", "decomposed"])


def exported(module, *args, kwargs=None, sizes=None, decomposed=False, **options):
    program = torch.export.export(copy.deepcopy(module), copy.deepcopy(args), kwargs, dynamic_shapes=sizes)
    stream = io.BytesIO()
    torch.export.save(program.run_decompositions() if decomposed else program, stream, **options)
    return stream.getvalue()


def as_module(forward):
    return type("Wrapper", (nn.Module,), {"forward": forward})()


def saved_again(module):
    stream = io.BytesIO()
    jit.save(module, stream)
    return stream.getvalue()


def assert_runs_alike(data, module, *calls):
    """Loaded, frozen and saved again, with the same effects on the arguments. The later calls are replayed."""
    for loaded in (load(data), jit.freeze(load(data)), load(saved_again(load(data)))):
        eager = copy.deepcopy(module)
        for args in calls * 3:
            ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
            with torch.no_grad():
                assert_same((loaded(*ours), ours), (eager(*theirs), theirs), strides=False)


def with_program(data, change, record=PROGRAM):
    records = records_of(data)
    program = json.loads(records[record])
    change(program)
    return zipped({**records, record: json.dumps(program)})


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.AdaptiveAvgPool1d(4))
        self.first, self.norm, self.second = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("mask", torch.tensor([True, False, True, True]), persistent=False)
        self.offset = torch.arange(16.0)[4:12:2]

    def forward(self, x):
        y = self.norm(self.first(self.body(x))) + self.offset
        y = F.scaled_dot_product_attention(y, y, y).masked_fill(~self.mask, -torch.inf).softmax(-1)
        return self.second(y).view(x.size(0) * 2, -1)


@functools.cache
def layers(decomposed=False):
    torch.manual_seed(0)
    module = Layers().eval()
    sizes = ({0: Dim("batch", min=3, max=9)},)
    return module, exported(module, torch.randn(4, 3, 10), sizes=sizes, decomposed=decomposed, extra_files={"a": "b"})


@both_forms
def test_layers(decomposed):
    module, data = layers(decomposed)
    assert_runs_alike(data, module, (torch.randn(3, 3, 10),), (torch.randn(9, 3, 10),))


def test_weights_keep_their_names_ties_and_gradients():
    module, data = layers()
    module, extra = copy.deepcopy(module), {"a": ""}
    loaded = load(data, _extra_files=extra)
    assert extra == {"a": b"b"}
    assert_same(dict(loaded.state_dict()), dict(module.state_dict()))
    assert loaded.second.weight is loaded.first.weight
    x = torch.randn(3, 3, 10)
    for each in (loaded, module):
        each(x).square().sum().backward()
    assert_same(*({name: weight.grad for name, weight in each.named_parameters()} for each in (loaded, module)))


def test_it_is_saved_as_torchscript():
    module, data = layers()
    again, x = torch.jit.load(io.BytesIO(saved_again(load(data)))), torch.randn(5, 3, 10)
    assert_same(again(x), module(x))
    with pytest.raises(torch.jit.Error, match="<= 9"):
        again(torch.randn(10, 3, 10))


def test_the_command_inspects_and_runs_it(tmp_path):
    module, data = layers()
    (tmp_path / "m.pt2").write_bytes(data)
    x = torch.randn(3, 3, 10)
    np.save(tmp_path / "x.npy", x.numpy())
    run = functools.partial(subprocess.run, capture_output=True, text=True, check=True, cwd=tmp_path)
    report = run([COMMAND, "inspect", "m.pt2"]).stdout
    for line in ("format: torch.export", "forward(x: Tensor) -> Tensor", "body.0.weight: float32 [4, 3, 3]"):
        assert line in report
    run([COMMAND, "run", "m.pt2", "x.npy", "-o", "y.npy"])
    assert_same(torch.from_numpy(np.load(tmp_path / "y.npy")), module(x).detach())


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("turn", torch.tensor([1j, 2, -1j]))

    def forward(self, x, cache):
        self.total.add_(x.sum(0))
        cache[1:, 0] = self.total[:2]
        return self.norm(x) + self.total, cache.mul_(2), self.turn * 2j


@both_forms
def test_buffers_and_inputs_are_changed(decomposed):
    module, args = Stateful(), (torch.randn(4, 3), torch.ones(3, 2))
    data = exported(module, *args, decomposed=decomposed)
    assert_runs_alike(data, module, args)
    loaded = load(data)
    assert loaded(*args)[1] is args[1]
    module(*args)
    assert_same(dict(loaded.state_dict()), dict(module.state_dict()))


def control_flow(self, x, limit):
    def inner(v):
        return torch.cond(v.size(0) > 3, lambda w: w + 1, lambda w: w - 1, (v,))

    y = torch.cond(x.sum() > 0, inner, lambda v: v.cos(), (x,))
    start = (torch.zeros((), dtype=torch.int64), y, x.clone())
    count, a, b = torch.while_loop(lambda i, a, b: i < limit, lambda i, a, b: (i + 1, b.clone(), a + x), start)
    return count, a, b


def test_control_flow():
    module = as_module(control_flow)
    data = exported(module, torch.rand(4, 2), torch.tensor(2), sizes=({0: Dim.DYNAMIC}, None))
    inputs = {3: torch.rand(5, 2), 0: torch.rand(2, 2), 1: -torch.rand(3, 2)}
    calls = [(x, torch.tensor(limit)) for limit, x in inputs.items()]
    oracle = torch.export.load(io.BytesIO(data)).module()
    assert_runs_alike(data, oracle, *calls)


def test_map_and_scan():
    from torch._higher_order_ops import map as map_rows
    from torch._higher_order_ops import scan

    def forward(self, x, y):
        mapped = map_rows(lambda row, w: row.sin() + w, x, y)
        return mapped, *scan(lambda total, row: (total + row, total * y), y * 2, x)

    x, y = torch.randn(3, 2), torch.randn(2)
    totals = torch.cat([x[:1] * 0, x.cumsum(0)]) + y * 2
    assert_same(load(exported(as_module(forward), x, y))(x, y), (x.sin() + y, totals[-1], totals[:-1] * y))


def test_grad_modes_and_autocast():
    def forward(self, x):
        with torch.no_grad():
            fixed = x * 2
        with torch.autocast("cpu"):
            narrow = x @ x
        return fixed, narrow, x @ x

    module, x = as_module(forward), torch.randn(3, 3)
    data = exported(module, x)
    assert_runs_alike(data, module, (x,))
    assert [y.requires_grad for y in load(data)(x.requires_grad_())] == [False, True, True]


@both_forms
def test_sizes_and_numbers(decomposed):
    def forward(self, x, n):
        size, kept = x.size(0), x[x > 0]
        start = (x > 0).sum().item()
        torch._check(start <= 6)
        numbers = size // 2 + n, size**2 % 5, size**0.5, -size / 4, torch.sym_max(size, 4), x.sum().item()
        return numbers, kept, torch.ones(start), x.view(torch.int32), x.clamp(-torch.inf, 0.5).to(torch.float16)

    module = as_module(forward)
    data = exported(module, torch.randn(5), 7, sizes=({0: Dim.DYNAMIC}, Dim.DYNAMIC), decomposed=decomposed)
    assert_runs_alike(data, module, (torch.randn(3), 2), (torch.randn(6), 11))
    with pytest.raises(RuntimeError, match="<= 6"):
        load(data)(torch.ones(7), 2)


Pair = collections.namedtuple("Pair", ["first", "second"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    loss: torch.Tensor | None = None


torch.export.register_dataclass(Output, serialized_type_name="tests.Output")


def test_nested_arguments_and_results():
    def forward(self, torch_, len, mode, *, isinstance):
        total = torch_["a'\n"][0] + torch_[3].second * len
        return {"sum": Pair(total, [None, 2.5]), 1: (isinstance * 2,)}, Output(total)

    def arguments():
        return {"a'\n": [torch.randn(2)], 3: Pair(torch.randn(1), torch.randn(2))}, 0.5, "fast"

    module, extra = as_module(forward), {"isinstance": torch.randn(3)}
    data = exported(module, *arguments(), kwargs=extra)
    for loaded in (load(data), load(saved_again(load(data)))):
        args = arguments()
        (found, output), (wanted, eager_output) = loaded(*args, **extra), module(*args, **extra)
        assert_same((found, output), (wanted, {"logits": eager_output.logits}))
        assert found["sum"].second == [None, 2.5]
    loaded, (batch, _, _) = load(data), arguments()
    for error, args in [
        (ValueError, ({**batch, "more": 1}, 0.5, "fast")),
        (ValueError, ({**batch, "a'\n": []}, 0.5, "fast")),
        (TypeError, ({**batch, "a'\n": [1.0]}, 0.5, "fast")),
        (AssertionError, (batch, 0.25, "fast")),
        (AssertionError, (batch, 0.5, "slow")),
    ]:
        with pytest.raises(error):
            loaded(*args, **extra)


def test_it_takes_the_sizes_that_the_exported_program_takes():
    def forward(self, a, b, c, d):
        return a.sum() + b.sum() + c.sum() + (d["k"].sum() if d["k"].size(0) % 3 != 1 else 0)

    def arguments(a, b, c, d):
        return torch.ones(a, 2), torch.ones(b), torch.ones(c), {"k": torch.ones(d)}

    n, m = Dim("n", min=3, max=6), Dim("m", max=4)
    sizes = {0: n}, {0: 2 * n + 1}, {0: 3 * m}, {"k": {0: Dim.AUTO}}
    data = exported(as_module(forward), *arguments(4, 9, 6, 5), sizes=sizes)
    ours, theirs = load(data), torch.export.load(io.BytesIO(data)).module()
    for good in [(3, 7, 12, 2), (6, 13, 3, 6)]:
        assert_same(ours(*arguments(*good)), theirs(*arguments(*good)))
    bad = [arguments(*sizes) for sizes in [(2, 5, 6, 5), (7, 15, 6, 5), (4, 8, 6, 5), (4, 9, 15, 5), (4, 9, 6, 4)]]
    for args in [*bad, (torch.ones(4, 3), *arguments(4, 9, 6, 5)[1:])]:
        for module in (ours, theirs):
            with pytest.raises(AssertionError, match="Guard failed"):
                module(*args)
    with pytest.raises(AssertionError, match=r"c.size\(\)\[0\] % 3 == 0, but it is 7"):
        ours(*arguments(4, 9, 7, 5))


def test_variadic_arguments():
    def forward(self, *args, **kwargs):
        first, second = args[1].size(0), kwargs["k"].size(0)
        return args[0] + (first if first != 3 else 0) + (second if second != 4 else 0)

    sizes = {"args": (None, {0: Dim.AUTO}), "kwargs": {"k": {0: Dim.AUTO}}}
    loaded = load(exported(as_module(forward), torch.ones(2), torch.ones(5), kwargs={"k": torch.ones(6)}, sizes=sizes))
    assert_same(loaded(torch.ones(2), torch.ones(4), k=torch.ones(2)), torch.full((2,), 7.0))
    for first, second in [(3, 2), (4, 4)]:
        with pytest.raises(AssertionError, match="Guard failed"):
            loaded(torch.ones(2), torch.ones(first), k=torch.ones(second))


def test_the_inner_forms_of_operators():
    def forward(self, x, indices):
        square = x @ x.T + torch.eye(3)
        return (
            torch.fft.irfft(torch.fft.rfft(x, norm="ortho"), 5),
            torch.fft.ifft2(torch.fft.fft(x, norm="forward")).conj().imag,
            F.embedding_bag(indices, x, mode="mean"),
            F.prelu(x, x[0].abs()),
            torch.cdist(x, x * 2, p=3),
            F.pdist(x),
            F.bilinear(x, x[:, :2], torch.stack([x.T[:, :2], x.T[:, 1:]])),
            F.embedding(indices, x.clone(), max_norm=1.0),
            torch.fft.irfft(x),
            *torch.linalg.slogdet(square),
            torch.linalg.solve(square, x),
            torch.linalg.svdvals(x),
            torch.linalg.eigvalsh(square),
            torch.linalg.det(square),
            torch.linalg.inv(square),
            torch.empty_permuted((2, 3, 4), (2, 0, 1)).fill_(1),
        )

    module, args = as_module(forward), (torch.randn(3, 4), torch.tensor([[0, 2], [1, 1], [2, 0]]))
    assert_runs_alike(exported(module, *args, decomposed=True), module, args)


def test_random_numbers_and_quantized_layers():
    decomposed = pytest.importorskip("torch.ao.quantization.fx._decomposed")
    ops = decomposed.torch.ops.quantized_decomposed

    def forward(self, x, scales, zeros):
        by_tensor, by_channel = (0.02, 3, -100, 127, torch.int8), (scales, zeros, 1, 0, 255, torch.uint8)
        codes, channels = ops.quantize_per_tensor(x, *by_tensor), ops.quantize_per_channel(x, *by_channel)
        reals = ops.dequantize_per_tensor(codes, *by_tensor), ops.dequantize_per_channel(channels, *by_channel)
        return (codes, channels, reals), (x.clone().uniform_(2, 4), x.clone().normal_(5, 1), x.clone().exponential_(2))

    module, args = as_module(forward), (torch.randn(999, 3), torch.tensor([0.1, 0.01, 0.3]), torch.tensor([9, 128, 0]))
    loaded = load(exported(module, *args, decomposed=True))
    (found, drawn), (_, again) = loaded(*args), loaded(*args)
    assert_same(found, module(*args)[0], strides=False)
    assert [x.mean().item() for x in drawn] == pytest.approx([3, 5, 0.5], abs=0.15)
    assert not any(map(torch.equal, drawn, again))


def checkpoint(tensors):
    stream = io.BytesIO()
    torch.save(tensors, stream)
    return stream.getvalue()


def in_older_layout(version, state=None):
    """As that version of PyTorch has it."""
    module, data = layers()
    program = records_of(data)[PROGRAM].replace(b'"-Infinity"', b"-Infinity")
    state = state or checkpoint(dict(module.state_dict(keep_vars=True)))
    constants = checkpoint({"mask": module.mask, "offset": module.offset})
    if version == "2.8":
        weights = {"data/weights/model.pt": state, "data/constants/model.pt": constants, WEIGHTS: None}
        return zipped({**records_of(data), **weights})
    weights = {"serialized_state_dict.pt": state, "serialized_constants.pt": constants, "extra_files/a": "b"}
    return zipped({"serialized_exported_program.json": re.sub(rb', "kind": \d', b"", program), **weights}, folder="")


@pytest.mark.parametrize("version", ["2.6", "2.8"])
def test_older_layouts(version):
    module, extra, x = layers()[0], {"a": ""}, torch.randn(3, 3, 10)
    loaded = load(in_older_layout(version), _extra_files=extra)
    assert extra == {"a": b"b"}
    assert_same(loaded(x), module(x))
    assert [name for name, _ in loaded.named_buffers()] == [name for name, _ in module.body.named_buffers("body")]
    assert all(weight.requires_grad for weight in loaded.parameters())


def first_node(program):
    return next(node for node in program["graph_module"]["graph"]["nodes"] if "conv" in node["target"])


def call_signature(program):
    return program["graph_module"]["module_call_graph"][0]["signature"]


def first_weight(**changes):
    def change(table):
        entry = table["config"]["body.0.weight"]
        (entry if changes.keys() <= entry.keys() else entry["tensor_meta"]).update(changes)

    return lambda data: with_program(data, change, WEIGHTS)


def with_records(records):
    return lambda data: zipped({**records_of(data), **records})


def flip_a_weight(data):
    at = data.index(records_of(data)["data/weights/weight_0"])
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


REFUSED = [
    ("checksum", flip_a_weight),
    ("getcwd", lambda data: in_older_layout("2.8", checkpoint({"first.bias": os.getcwd}))),
    ("compressed", lambda data: in_older_layout("2.6", zipped({"data.pkl": bytes(10_000)}, "archive/"))),
    ("AOTInductor", with_records({PROGRAM: None, "data/aotinductor/model/model.so": ""})),
    ("newer layout", with_records({"archive_version": "1"})),
    ("byte order", with_records({"byteorder": "big"})),
    ("schema version 9", lambda data: edited(data, PROGRAM, b'"major": 8', b'"major": 9')),
    ("not valid JSON", with_records({PROGRAM: "{"})),
    ("more than 200 deep", with_records({PROGRAM: "[" * 100_000})),
    ("lacks its record", with_records({"data/weights/weight_0": None})),
    ("out of bounds", with_records({"data/weights/weight_0": bytes(8)})),
    ("no data", with_records({"data/weights/weight_0": b""})),
    ("impossible strides", first_weight(storage_offset={"as_int": -1})),
    ("'body.0.weight': a pickled object", first_weight(use_pickle=True)),
    ("uint16", first_weight(dtype=28)),
    ("has not computed", lambda data: with_program(data, lambda p: p["graph_module"]["graph"]["nodes"].reverse())),
    (
        "cannot name an argument",
        lambda data: with_program(data, lambda p: call_signature(p).update(forward_arg_names=["x=print(1)"])),
    ),
]


@pytest.mark.parametrize(("words", "damage"), REFUSED, ids=[words for words, _ in REFUSED])
def test_what_is_refused(words, damage):
    with pytest.raises(RuntimeError, match=f"cannot load .*{words}"):
        load(damage(layers()[1]))


@pytest.mark.parametrize(
    "change",
    [
        lambda program: first_node(program).update(target="torch.ops.aten.relu(x);print(1);torch.relu.default"),
        lambda program: first_node(program).update(target="builtins.print"),
        lambda program: first_node(program).update(target="torch.ops.higher_order.run_anything"),
        lambda program: first_node(program).update(target="torch.ops.aten.from_file.default"),
        lambda program: program.update(guards_code=["print(1)"]),
        lambda program: program.update(guards_code=["L['x'].__class__"]),
    ],
)
def test_what_is_unknown_raises_when_it_is_reached(change, capfd):
    loaded = load(with_program(layers()[1], change))
    with pytest.raises(jit.Error, match="not supported"):
        loaded(torch.randn(3, 3, 10))
    assert capfd.readouterr().out == ""


def test_names_are_only_text(capfd):
    module, data = layers()
    name = json.dumps("');print(1)#\\\"\n\r\0\u2028é{}")[1:-1].encode()
    data = edited(edited(data, WEIGHTS, b'"norm.', b'"' + name + b"."), PROGRAM, b'"norm.', b'"' + name + b".")
    assert_runs_alike(edited(data, PROGRAM, b'"linear"', b'"' + name + b'"'), module, (torch.randn(3, 3, 10),))
    assert capfd.readouterr().out == ""


def places_in(tree):
    for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        if key != "metadata":
            yield tree, key
            yield from places_in(part)


def test_a_changed_file_loads_or_raises():
    rng, records, x = random.Random(0), records_of(layers()[1]), torch.randn(3, 3, 10)
    others = [None, True, -1, 0, 2**63 - 1, -(2**63), 1e300, "", "x", "(", [], {}, [[]], {"as_int": 2**40}]
    refusals = []
    for _ in range(150):
        record = rng.choice([PROGRAM, PROGRAM, WEIGHTS])
        tree = json.loads(records[record])
        places = list(places_in(tree))
        (owner, key), (other_owner, other_key) = rng.choice(places), rng.choice(places)
        owner[key] = rng.choice(others) if rng.random() < 0.7 else copy.deepcopy(other_owner[other_key])
        try:
            load(zipped({**records, record: json.dumps(tree)}))(x)
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError, MemoryError, OverflowError) as error:
            refusals.append(str(error))
    assert 15 < len(refusals) < 150
    assert [message for message in refusals if "internal error" in message] == []
