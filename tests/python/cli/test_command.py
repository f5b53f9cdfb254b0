"""The `rushlight` command."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from archive_support import handwritten
from torch import Tensor, nn

import rushlight

COMMAND = os.environ.get("RUSHLIGHT_TEST_COMMAND") or Path(sys.executable).parent / "rushlight"

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


class Sample(nn.Module):
    def forward(self, x: Tensor, gain: float):
        return (x * gain).t()

    @torch.jit.export
    def echo(self, value: Any) -> Any:
        return value

    @torch.jit.export
    def chatty(self, x: Tensor):
        print("chatter")
        return torch.tanh(x) + 1

    @torch.jit.export
    def narrow(self, x: Tensor):
        return x.to(torch.bfloat16)


def negate(module, inputs: tuple[Tensor, float], output: Tensor) -> Tensor:
    return -output


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    module, path = Sample(), tmp_path_factory.mktemp("command") / "sample.pt"
    module.register_forward_hook(negate)
    torch.jit.script(module).save(path)
    return path


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def command(*words, status=0):
    """What the command says: on stdout if it succeeds, and else on stderr."""
    done = subprocess.run([COMMAND, *words], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert not (done.stdout if status else done.stderr)
    return done.stderr if status else done.stdout


X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_help_and_version():
    assert "run" in command("--help")
    assert "--method" in command("run", "--help")
    assert command("--version") == f"rushlight {rushlight.__version__}\n"


def test_a_method_may_train_its_module():
    class Learner(nn.Linear):
        def forward(self, x: Tensor):
            for _ in range(2):
                (x @ self.weight.t()).square().mean().backward()
                with torch.no_grad():
                    self.weight.sub_(self.weight.grad * 0.01)
            return self.weight.detach()

    learner = Learner(3, 2)
    torch.jit.script(learner).save("learner.pt")
    command("run", "learner.pt", "x.npy", "-o", "weight.npy")
    torch.testing.assert_close(torch.from_numpy(np.load("weight.npy")), learner(torch.from_numpy(X)))


def test_hooks_run_unless_a_method_is_named(model):
    command("run", model, "x.npy", "-2", "-o", "hooked.npy")
    command("run", "-o", "bare.npy", model, "x.npy", "--method", "forward", "-2")
    np.testing.assert_array_equal(np.load("hooked.npy"), 2 * X.T, strict=True)
    np.testing.assert_array_equal(np.load("bare.npy"), -2 * X.T, strict=True)


def test_tensor_is_printed(model):
    assert "7.5" in command("run", model, "x.npy", "-1.5")


LITERALS = {
    "-9223372036854775808": -(2**63),
    "+3": 3,
    "-.5": -0.5,
    "1e3": 1000.0,
    "-inf": float("-inf"),
    "True": True,
    "None": None,
    "run": "run",
    "two words, (bare)": "two words, (bare)",
    "": "",
    "'3'": "3",
    '"a\\n\\".npy"': 'a\n".npy',
    "[1, [2.5,-3], (), word]": [1, [2.5, -3], (), "word"],
    "(1,)": (1,),
    "(1)": 1,
    "{'a': [None]}": {"a": [None]},
}


@pytest.mark.parametrize("text", LITERALS)
def test_literal(text, model):
    assert command("run", model, "--method", "echo", text) == f"{LITERALS[text]!r}\n"


def assert_echoed(model, argument, expected):
    command("run", model, "--method", "echo", argument, "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


@pytest.mark.parametrize("number", [True, -3, 0.1])
def test_number_is_written(number, model):
    assert_echoed(model, str(number), np.array(number))


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "<i2", ">i2", ">i4", "<i8", "<f2", ">f4", ">f8", "<c8", ">c16"])
def test_npy_dtype(dtype, model):
    np.save("x.npy", X.astype(dtype))
    assert_echoed(model, "x.npy", X.astype(np.dtype(dtype).newbyteorder("=")))


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("array", [np.array(2.5), np.ones((0, 3)), np.arange(24).reshape(2, 3, 4).T], ids=np.shape)
def test_npy_version_and_layout(version, array, model):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, array, (version, 0))
    assert_echoed(model, "x.npy", array)


def test_made_tensors(model):
    arguments = "[randn:100x100, {mask: ones:2x1:int64, x: x.npy}, zeros:, randn:100x100]"
    for path in ("first.npz", "again.npz"):
        command("run", model, "--method", "echo", arguments, "-o", path)
    arrays = np.load("first.npz")
    noise = arrays["arr_0"]
    assert (noise.dtype, noise.shape) == (np.float32, (100, 100))
    np.testing.assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.05)
    np.testing.assert_array_equal(np.load("again.npz")["arr_0"], noise)
    assert (arrays["arr_3"] != noise).any()
    np.testing.assert_array_equal(arrays["arr_1.mask"], np.ones((2, 1), np.int64), strict=True)
    np.testing.assert_array_equal(arrays["arr_1.x"], X, strict=True)
    np.testing.assert_array_equal(arrays["arr_2"], np.float32(0), strict=True)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("x.npy", {"arr_0": X}),
        ("(None, 2, zeros:0)", {"arr_1": 2, "arr_2": np.zeros(0, np.float32)}),
        ("{café: x.npy, 3: [True]}", {"café": X, "3.0": True}),
        ("None", {}),
    ],
)
def test_npz(argument, expected, model):
    np.save("x.npy", np.asfortranarray(X))
    command("run", model, "--method", "echo", argument, "-o", "out.npz")
    arrays = np.load("out.npz")
    assert list(arrays) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(arrays[name], np.array(array), strict=True)


def test_json_result(model):
    argument = "{1: [None, True, nan, -inf, 'a\\n'], x: x.npy, z: ones:1:complex64, h: ones::bfloat16}"
    assert json.loads(command("run", model, "--json", "--method", "echo", argument))["result"] == {
        "1": [None, True, "NaN", "-Infinity", "a\n"],
        "x": {"dtype": "float32", "shape": [2, 3], "data": X.tolist()},
        "z": {"dtype": "complex64", "shape": [1], "data": [[1, 0]]},
        "h": {"dtype": "bfloat16", "shape": [], "data": 1},
    }


def test_what_a_model_prints_stays_out_of_the_json(model):
    words = [COMMAND, "--json", "run", model, "-m", "chatty", "x.npy", "-o", "out.npy"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert (json.loads(done.stdout), done.stderr) == ({"output": "out.npy"}, "chatter\n")


def test_explain(model):
    assert re.search(r"(?s)launches: 1 in.*tanh.*\[50x4\]", command("explain", model, "-m", "chatty", "randn:50x4"))
    [kernel] = json.loads(command("explain", model, "-m", "forward", "randn:50x4", "2", "--json"))["kernels"]
    assert kernel["outputs"] == [[50, 4]]
    assert "mul" in kernel["source"]


def clamping(x):
    y = x @ x.t()
    return y.clamp(max=y.mean().item())


@pytest.mark.parametrize(
    ("function", "reason"), [(clamping, "reads a tensor's values"), (lambda x: (x @ x.t()).softmax(-1), None)]
)
def test_explain_says_what_python_says(function, reason):
    def untimed(text):
        return sorted(" ".join(re.sub(r"\d+\.\d{3}\b|\d+%", "", line).split()) for line in text.splitlines())

    rushlight.script(function).save("model.pt")
    report = rushlight.explain(rushlight.load("model.pt"), torch.ones(300, 100))
    text = command("explain", "model.pt", "ones:300x100", "--timeline", "ours.json")
    assert (reason or "are replayed") in text.splitlines()[1]
    assert untimed(text) == untimed(str(report))
    obstacle = json.loads(command("explain", "model.pt", "ones:300x100", "--json"))["replay_obstacle"]
    assert obstacle == (vars(report.replay_obstacle) if reason else None)

    report.write_timeline("pythons.json")
    ours, pythons = (json.loads(Path(name).read_text())["traceEvents"] for name in ("ours.json", "pythons.json"))
    assert len(ours) == len(report.kernels) > 1
    assert [event | {"ts": 0, "dur": 0} for event in ours] == [event | {"ts": 0, "dur": 0} for event in pythons]


def test_a_timeline_that_cannot_be_written(model):
    assert "'absent/call.json'" in command("explain", model, "x.npy", "2", "--timeline", "absent/call.json", status=1)


def test_bench(model):
    report = json.loads(command("bench", model, "randn:8x8", "2", "--runs", "7", "--threads", "3", "--json"))
    assert (report["runs"], report["threads"]) == (7, 3)
    assert 0 < report["min_seconds"] <= report["median_seconds"] <= report["p90_seconds"] <= report["max_seconds"]
    assert re.search(r"(?s)threads: 1\n.*median: [\d.]+ ms", command("-t1", "bench", model, "x.npy", "2", "--runs=1"))


def with_header(data, shape):
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (" + shape + b")}"
    return data[:8] + len(header).to_bytes(2, "little") + header + X.tobytes()


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("not a .npy", lambda data: b""),
        ("truncated", lambda data: data[:-1]),
        ("truncated", lambda data: data[:20]),
        ("truncated", lambda data: data.replace(b"(2, 3), }" + 10 * b" ", b"(2000000000000, 3)}")),
        ("impossible shape", lambda data: data.replace(b"(2, 3)", b"(2,-3)")),
        ("header is longer", lambda data: data[:6] + b"\2\0\xff\xff\xff\xff" + data[10:]),
        ("at most 64 dimensions", lambda data: with_header(data, b"1," * 65)),
        ("too many elements", lambda data: with_header(data, b"0, 1099511627776, 1099511627776")),
        ("impossible shape", lambda data: with_header(data, b"4294967296, 4294967296")),
        ("brackets do not match", lambda data: with_header(data, b"(" * 30_000)),
        ("version, 4", lambda data: data.replace(b"NUMPY\1", b"NUMPY\4")),
        ("header is damaged", lambda data: data.replace(b"shape", b"shame")),
        ("'2.5' is no int", lambda data: with_header(data, b"2.5, 3")),
        ("'' is no int", lambda data: with_header(data, b"2,, 3")),
        ("'<u4' is not supported", lambda data: data.replace(b"f4", b"u4")),
    ],
)
def test_bad_npy(cause, spoil, model):
    path = Path("x.npy")
    path.write_bytes(spoil(path.read_bytes()))
    message = command("run", model, "x.npy", "1", status=1)
    assert "'x.npy'" in message
    assert cause in message


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("absent.npy", ["absent.npy", "1"]),
        ("'gain'", ["x.npy", "much"]),
        ("gain", ["x.npy"]),
        ("no method 'ecco'", ["--method", "ecco"]),
        ("the result is a tuple", ["--method", "echo", "(1, 2)", "-o", "out.npy"]),
        ("arr_1 is 'a'", ["--method", "echo", "(1, a)", "-o", "out.npz"]),
        ("two arrays would be named 1", ["--method", "echo", "{1: 1, '1': 2}", "-o", "out.npz"]),
        ("cannot write 'absent/out.npz'", ["x.npy", "1", "-o", "absent/out.npz"]),
        ("bfloat16", ["--method", "narrow", "x.npy", "-o", "out.npz"]),
        ("bfloat16", ["--method", "narrow", "x.npy", "-o", "out.npy"]),
        ("cannot write 'absent/out.npy'", ["x.npy", "1", "-o", "absent/out.npy"]),
    ],
)
def test_failure(cause, words, model):
    assert cause in command("run", model, *words, status=1)
    assert not list(Path().glob("out.*"))


def test_wrong_model():
    assert "'x.npy': the file is not a TorchScript archive" in command("run", "x.npy", status=1)


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("subcommand", []),
        ("walk", ["walk"]),
        ("MODEL", ["run"]),
        ("--metod", ["run", "model.pt", "--metod", "echo"]),
        ("--output", ["run", "model.pt", "-o"]),
        ("expected a comma or ]", ["run", "model.pt", "[1, 2"]),
        ("1x3x224x224, not 2xx3", ["run", "model.pt", "randn:2xx3"]),
        ("1x3x224x224, not -2", ["bench", "model.pt", "randn:-2"]),
        ("float33 is not a dtype", ["explain", "model.pt", "ones:2:float33"]),
        ("--threads", ["run", "model.pt", "--threads", "0"]),
        ("--runs", ["bench", "model.pt", "--runs", "many"]),
        ("x.npy", ["inspect", "model.pt", "x.npy"]),
        ("closing quote", ["run", "model.pt", "'a"]),
        ("a key cannot be a list", ["run", "model.pt", "{(1, [2]): 3}"]),
        ("too many elements", ["run", "model.pt", "zeros:1099511627776x1099511627776"]),
        ("64 bits", ["run", "model.pt", str(2**63)]),
        ("too deeply", ["run", "model.pt", "[" * 10000]),
    ],
)
def test_misuse(cause, words):
    assert cause in command(*words, status=2)


class Inspected(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 2), nn.Linear(3, 2, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor, gain: float = 0.5, sizes: list[int] | None = None):
        return (self.first(x) + self.second(x)) * gain


def test_inspect():
    torch.jit.save(torch.jit.script(Inspected()), "model.pt", {"labels.txt": "café"})
    assert command("inspect", "model.pt").partition("\n")[2] == textwrap.dedent("""\
        format: TorchScript, version 3

        methods:
          forward(x: Tensor, gain: float = 0.5, sizes: Optional[List[int]] = None) -> Tensor

        parameters (8 elements):
          first.weight: float32 [2, 3]
          first.bias: float32 [2]

        buffers (1 element):
          steps: int64 []

        extra files:
          labels.txt: 5 bytes

        missing operators: none
        """)
    summary = json.loads(command("inspect", "model.pt", "--json"))
    assert summary["parameters"][0] == {"name": "first.weight", "dtype": "float32", "shape": [2, 3]}
    assert summary["extra_files"] == [{"name": "labels.txt", "bytes": 5}]
    assert summary["methods"][0]["name"] == "forward"


def test_inspect_our_own_format():
    def guarded(x, *rest, scale=2):
        try:
            return x * scale
        except RuntimeError:
            return rest

    with pytest.warns(UserWarning, match="only Rushlight"):
        rushlight.script(guarded).save("model.pt")
    assert re.search(
        r"(?s)Rushlight's own.*forward\(x, \*rest, scale = 2\).*operators: none", command("inspect", "model.pt")
    )


def test_inspect_names_what_is_missing_and_runs_nothing():
    body = [
        "def forward(self: __torch__.M, x: Tensor) -> Tensor:",
        "  if self.training:",
        "    x = ops.vendor.sharpen(x)",
        "  return torch.unheard_of(__torch__.torch.classes.vendor.Filter.__new__(x))",
        "def __getstate__(self: __torch__.M) -> NoneType:",
        "  return None",
        "def __setstate__(self: __torch__.M, state: Any) -> NoneType:",
        "  print('it ran')",
    ]
    Path("model.pt").write_bytes(handwritten(body))
    report = command("inspect", "model.pt")
    assert "it ran" not in report
    for line, name in ((4, "vendor::sharpen"), (5, "aten::unheard_of"), (5, "classes.vendor.Filter")):
        assert re.search(rf"code/__torch__\.py:{line}: .*{name}", report)


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_result_is_given_as_its_values():
    layers = nn.quantized.Quantize(0.1, 60, torch.quint8), nn.quantized.Linear(3, 2)
    layers[1].set_weight_bias(torch.quantize_per_tensor(torch.randn(2, 3), 0.05, 0, torch.qint8), torch.ones(2))
    layers[1].scale, layers[1].zero_point = 0.1, 100
    model, x = nn.Sequential(*layers), torch.randn(4, 3)
    torch.jit.script(model).save("model.pt")
    np.save("rows.npy", x.numpy())
    command("run", "model.pt", "rows.npy", "-o", "result.npy")
    torch.testing.assert_close(torch.from_numpy(np.load("result.npy")), model(x).dequantize())


@pytest.mark.filterwarnings("ignore")
def test_inspect_what_cannot_be_loaded():
    model = nn.Linear(3, 2)
    model.register_buffer("mask", torch.eye(2).to_sparse())
    torch.jit.script(model).save("model.pt")
    report = command("inspect", "model.pt")
    assert re.search(r"(?s)forward\(input.*mask: not supported.*cannot be loaded:.*sparse tensors", report)
    assert "not a TorchScript archive" in command("inspect", "x.npy", status=1)
