"""Kernels that are built ahead of time, and the small library that runs them where no code may be made."""

import re
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
from deploying import RUNTIME_FOLDER, Zoo, json_of, on_runtime, result_of, run, without_new_code
from torch import nn
from torch.testing import assert_close

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:only Rushlight can load")
ARCHIVES = Path(__file__).parents[2] / "archives"
CLOSE = {"rtol": 1e-4, "atol": 2e-5}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(64, 300)

    def forward(self, x):
        y = self.layer(x)
        return y.relu() if x.size(0) != 7 else y.erf().cumsum(1)


def saved(model, folder):
    jit.freeze(jit.script(model.eval().requires_grad_(False))).save(folder / "model.pt")
    return model, folder / "model.pt", folder / "kernels.so"


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    model, archive, kernels = saved(Zoo(), tmp_path_factory.mktemp("zoo"))
    jit.build_kernels(archive, [(torch.randn(1, 40, 64),), (torch.randn(2, 9, 64),)], kernels, threads=2)
    return model, archive, kernels


@pytest.fixture(scope="module")
def branching(tmp_path_factory):
    model, archive, kernels = saved(Branching(), tmp_path_factory.mktemp("branching"))
    built = run("rushlight", "build", archive, "randn:20x64", "-o", kernels)
    assert re.search(r"(\d+) of \1 kernels", built.stderr)
    return model, archive, kernels


def test_the_examples_need_nothing_else(zoo):
    model, archive, kernels = zoo
    for x in (torch.randn(1, 40, 64), torch.randn(2, 9, 64)):
        for threads in (1, 2, 3):
            y, warnings = result_of(on_runtime, archive, x, "--kernels", kernels, "--threads", threads)
            assert_close(y, model(x), **CLOSE)
            assert not warnings


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (1, 17), (1, 150), (3, 5), (5, 33)])
def test_other_sizes_are_right(zoo, shape):
    model, archive, kernels = zoo
    x = torch.randn(*shape, 64)
    assert_close(result_of(on_runtime, archive, x, "--kernels", kernels)[0], model(x), **CLOSE)


def test_other_sizes_of_a_layer_have_general_kernels(branching):
    model, archive, kernels = branching
    for shape in ((1,), (2,), (5,), (333,), (3, 4, 5)):
        y, warnings = result_of(on_runtime, archive, x := torch.randn(*shape, 64), "--kernels", kernels)
        assert_close(y, model(x), **CLOSE)
        assert not warnings


@pytest.mark.parametrize("side", [7, 24])
def test_other_sizes_of_a_convolution_have_general_kernels(tmp_path, side):
    layers = [part for _ in range(2) for part in (nn.Conv2d(64, 64, 3, padding=1), nn.ReLU())]
    model, archive, kernels = saved(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1)), tmp_path)
    jit.build_kernels(archive, (torch.randn(1, 64, side, side),), kernels, progress=False)
    for shape in ((1, 64, 3, 3), (1, 64, 6, 7), (2, 64, 13, 10), (1, 64, 70, 50)):
        y, warnings = result_of(on_runtime, archive, x := torch.randn(shape), "--kernels", kernels)
        assert_close(y, model(x), **CLOSE)
        assert not warnings, shape


def test_a_branch_that_was_not_reached_warns_once_until_it_is_covered(branching):
    model, archive, kernels = branching
    y, warnings = result_of(on_runtime, archive, x := torch.randn(7, 64), "--kernels", kernels)
    assert_close(y, model(x), **CLOSE)
    assert on_runtime("bench", archive, "randn:7x64", "--kernels", kernels, "--runs", 3).stderr == warnings
    assert warnings.count("\n") == 1 and "rushlight build" in warnings
    assert "interpreted " in on_runtime("explain", archive, "randn:7x64", "--kernels", kernels).stdout
    run("rushlight", "build", archive, "randn:20x64", "--and", "randn:7x64", "-o", "both.so")
    assert not result_of(on_runtime, archive, x, "--kernels", "both.so")[1]


def test_with_no_kernels_all_is_interpreted(zoo):
    model, archive, _ = zoo
    y, warnings = result_of(on_runtime, archive, x := torch.randn(2, 11, 64))
    assert_close(y, model(x), **CLOSE)
    assert "no kernels have been loaded" in warnings


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32, torch.int64, torch.int8], ids=str)
def test_interpreted_kernels_on_hard_values(dtype):
    def table(x):
        a, b = x[:, None], x[None, :]
        results = [a + b, a - b, a * b, a.maximum(b), a.minimum(b), a < b, a <= b, a == b, a != b, (a < b) | (b > 1)]
        results += [torch.where((a < b) & (a > 0), -a, b.abs()), (a + b).t(), (a - b).flip(1), a.float() / b.float()]
        if not x.is_floating_point():
            results += [a & b, a | b, a << b, a >> b, (a * b).int(), (a * b).long()]
        return torch.stack([y.double() for y in results])

    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    special = [float("nan"), float("inf"), -float("inf"), 0.3] if dtype.is_floating_point else [31, 32, 63, 64]
    x = torch.tensor([*range(-9, 26), limits.min, limits.max, *special], dtype=dtype)
    jit.script(table).save("table.pt")
    y, warnings = result_of(on_runtime, "table.pt", x)
    assert_close(y, table(x), rtol=0, atol=0, equal_nan=True)
    assert "interpreted" in warnings


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_an_interpreted_product_is_added_before_it_is_rounded(dtype):
    jit.script(lambda x: (x[0] * x[1]).sum(0)).save("sums.pt")
    small = torch.finfo(dtype).eps
    x = torch.tensor([[-1, 1 + small], [1, 1 - small]], dtype=dtype)[:, :, None].repeat(1, 1, 500)
    assert result_of(on_runtime, "sums.pt", x)[0].unique().tolist() == [-(small**2)]


class ZeroNibbles(nn.Module):
    def __init__(self):
        super().__init__()
        self.pairs, self.scales = torch.full((170, 96), 255, dtype=torch.uint8), torch.rand(170, 1)

    def forward(self, x):
        weight = (torch.stack([self.pairs & 15, self.pairs >> 4], -1).flatten(-2) - 15.0) * self.scales
        groups = x.unflatten(-1, (-1, 96))
        steps = groups.abs().amax(-1, keepdim=True) / 32767
        return nn.functional.linear(((groups / steps).round().to(torch.int16) * steps).flatten(-2), weight)


def test_zeros_stay_with_no_fused_multiply_add(tmp_path):
    _, archive, kernels = saved(ZeroNibbles(), tmp_path)
    jit.build_kernels(archive, (x := torch.rand(3, 192) + 9,), kernels, targets="x86-64-v2", progress=False)
    y, warnings = result_of(on_runtime, archive, x, "--kernels", kernels)
    assert not y.any() and not warnings


def test_both_libraries_try_overloads_in_one_order():
    @jit.script
    def twice(x: Any):
        return torch.add(x, x)

    twice.save("twice.pt")
    refusal = on_runtime("run", "twice.pt", "None", status=1).stderr
    assert refusal.count("add(") > 3 and refusal == run("rushlight", "run", "twice.pt", "None", status=1).stderr


def test_decompositions():
    @jit.script
    def spectra(x):
        values, vectors = torch.linalg.eigh(x + x.T)
        results = torch.linalg.svdvals(x), torch.linalg.eigvals(x).abs().sort().values, values, vectors[0].abs()
        return torch.stack([*results, torch.linalg.solve(x + 30 * torch.eye(70), x[0])])

    spectra.save("spectra.pt")
    assert_close(result_of(on_runtime, "spectra.pt", x := torch.randn(70, 70))[0], spectra(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("name", ["portable.pt", "extended.pt"])
def test_a_published_archive_runs(version, name):
    words = "run", ARCHIVES / version / name, "ones:3x4"
    run("rushlight", "build", *words[1:], "-o", "kernels.so")
    done = on_runtime(*words, "--kernels", "kernels.so")
    assert (done.stdout, done.stderr) == (run("rushlight", *words).stdout, "")


def test_the_full_library_compiles_only_what_is_missing(branching):
    _, archive, kernels = branching
    program = f"""
import numpy as np, rushlight as jit
jit.load_kernels({str(kernels)!r})
model = jit.load({str(archive)!r})
for rows in (20, 20, 20, 3, 7):
    model(np.ones((rows, 64), "float32"))
    print(jit._native.kernels_compiled() > 0)
"""
    assert run(sys.executable, "-c", program, RUSHLIGHT_CACHE_DIR="empty").stdout.split() == ["False"] * 4 + ["True"]
    assert not without_new_code("rushlight", "run", archive, "ones:20x64", "--kernels", kernels).stderr


def test_a_loop_over_numbers_is_built_too():
    @jit.script
    def total(count: int) -> int:
        result = 0
        for i in range(count):
            result = (result + i * i) % 1009
        return result

    jit.build_kernels(total, (10_000,), "loop.so")
    total.save("loop.pt")
    program = """
import rushlight as jit
jit.load_kernels("loop.so")
print(jit.load("loop.pt")(100_000), jit._native.kernels_compiled(), jit._native.interpreted_rounds() < 10_000)
"""
    printed = run(sys.executable, "-c", program, RUSHLIGHT_CACHE_DIR="empty").stdout
    assert printed == f"{sum(i * i for i in range(100_000)) % 1009} 0 True\n"


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="for x86-64-v3")
def test_the_best_target_is_taken_and_all_must_agree(branching):
    model, archive, _ = branching
    for name, targets in {"v2": "x86-64-v2", "v3": "x86-64-v3", "both": "x86-64-v3,x86-64-v2"}.items():
        run("rushlight", "build", archive, "randn:7x64", "-o", f"{name}.so", "--target", targets)
        y, warnings = result_of(on_runtime, archive, x := torch.randn(7, 64), "--kernels", f"{name}.so")
        assert_close(y, model(x), **CLOSE)
        assert not warnings
    words = "run", archive, "ones:7x64", "--kernels"
    on_runtime(*words, "v2.so", "--kernels", "both.so")
    refusal = on_runtime(*words, "both.so", "--kernels", "v2.so", status=1).stderr
    assert "are for x86-64-v2, but those in use are for x86-64-v3" in refusal


def test_kernels_that_do_not_fit_are_refused_by_name(branching):
    _, archive, kernels = branching
    code = kernels.read_bytes()
    version = re.search(rb"rushlight (\S+)\n", code)[1]
    cases = {
        "old.so": (
            code.replace(version, b"9" * len(version)),
            f"built by Rushlight 9+, and this is {version[:3].decode()}",
        ),
        "arm.so": (code[:18] + b"\xb7\0" + code[20:], "are for aarch64, and this processor is x86-64"),
        "text.so": (b"version https://git-lfs\n" * 9, "cannot load the kernels: .*text.so"),
        "other.so": ((RUNTIME_FOLDER / "librushlight_runtime.so").read_bytes(), "'other.so' has no kernels"),
        "kernels.a": (b"!<arch>\n", "only a .so can be loaded"),
    }
    for name, (contents, message) in cases.items():
        Path(name).write_bytes(contents)
        assert re.search(message, on_runtime("run", archive, "ones:1x64", "--kernels", name, status=1).stderr)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "kernels.dll"}, "a .so or a .a file"),
        ({"targets": "riscv"}, "no target 'riscv': there are native, x86-64-v2"),
        ({"targets": ["x86-64-v3", "aarch64"]}, "build one for each"),
        ({"symbol": "my kernels"}, "cannot be the name"),
        ({"threads": 0}, "from 1 to"),
        ({"examples": lambda model: None}, "need no kernels"),
    ],
)
def test_a_build_that_fails_leaves_the_old_file(branching, options, message):
    Path("kernels.so").write_text("old")
    with pytest.raises(ValueError, match=message):
        jit.build_kernels(branching[1], **{"examples": (torch.ones(1, 64),), "output": "kernels.so"} | options)
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_the_runtime_says_what_it_cannot_do(branching):
    for words in (["quantize", "int8"], ["build", "ones:1x64"]):
        refusal = on_runtime(words[0], branching[1], words[1], "-o", "made.so", status=1).stderr
        assert "that takes the full library" in refusal


def test_the_runtime_needs_only_the_system():
    needed = re.findall(
        r"NEEDED.*\[lib(.*)\.so", run("readelf", "-d", RUNTIME_FOLDER / "librushlight_runtime.so").stdout
    )
    assert {"c"} < set(needed) <= {"c", "m", "stdc++", "gcc_s", "gomp", "omp", "dl", "pthread"}


def test_bench_gives_the_tail(branching):
    times = json_of(on_runtime, "bench", branching[1], "ones:1x64", "--kernels", branching[2], "--runs", 2000)
    assert times["p90_seconds"] <= times["p99.9_seconds"] <= times["max_seconds"]
