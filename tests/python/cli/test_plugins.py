"""Operators that are written in C, and inputs that require grad, from the command and from Python."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_same, outcome
from test_command import command
from torch import nn

import rushlight as jit

PACKAGE = Path(jit._native.__file__).parent
FLAGS = [f"-I{PACKAGE}/include", f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib", "-lrushlight"]
# Each is compiled twice: with the plugin's operators, and for eager PyTorch with these.
EAGER = {"cube": lambda x, gain=1.0: gain * x**3, "scale": torch.Tensor.mul_, "scale_": torch.Tensor.mul_}
PROGRAMS = """
def plain(x, y):
    return KIT.cube(x.t() * y.t(), gain=2).sin() + KIT.cube(x[:1].expand(3, 3))
def written(x, y):
    z = x * 2
    before = z.sin()
    KIT.scale(z, y)
    KIT.scale(z[:, 1], x[0])
    return z * before
def returned(x, y):
    z = x + 1
    KIT.scale_(z, y).add_(1)
    KIT.scale_(z[1], z[0]).mul_(x[2])
    return z
def argument(x, y):
    doubled = x * 2
    KIT.scale(x, y)
    KIT.scale(y.t(), x)
    return doubled + x
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "kit.so"
    subprocess.run(
        ["cc", "-std=c99", "-shared", "-fPIC", Path(__file__).with_name("plugin.c"), *FLAGS, "-o", path], check=True
    )
    assert ctypes.CDLL(str(PACKAGE / "lib/librushlight.so")).rushlight_load_plugin(bytes(path)) == 0
    return path


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def both(name):
    names = {"KIT": type("Kit", (), EAGER)}
    exec(PROGRAMS, names)
    return getattr(jit.CompilationUnit(PROGRAMS.replace("KIT", "torch.ops.kit")), name), names[name]


@pytest.mark.parametrize("name", ["plain", "written", "returned", "argument"])
def test_values_in_warm_calls_and_after_saving(name, plugin):
    compiled, eager = both(name)
    compiled.save("model.pt")
    for function in (compiled, jit.load("model.pt")):
        for x, y in torch.randn(12, 2, 3, 3):
            arguments = x.clone(), y.clone()
            assert_same(outcome(function, arguments), outcome(eager, arguments), strides=False)


@pytest.mark.parametrize("name", ["plain", "written", "returned"])
def test_gradients(name, plugin):
    compiled, eager = both(name)
    inputs, weights = [torch.randn(3, 3, requires_grad=True) for _ in range(2)], torch.randn(3, 3)
    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        expected = torch.autograd.grad(eager(*inputs), inputs, weights)
    assert_same(torch.autograd.grad(compiled(*inputs), inputs, weights), expected, strides=False)


def test_what_autograd_cannot_follow_raises(plugin):
    x, y = torch.randn(3, 3, requires_grad=True), torch.randn(3, 3)
    [slope] = torch.autograd.grad(both("plain")[0](x, y).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match=r"derivative of .*backward"):
        slope.sum().backward()
    before = x.detach().clone()
    with pytest.raises(RuntimeError, match="leaf"):
        both("argument")[0](x, y)
    assert_same(x.detach(), before)
    other = y.clone()
    product = x * other
    both("argument")[0](other, y)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        product.sum().backward()


def test_the_command_loads_a_plugin(plugin):
    compiled, eager = both("plain")
    compiled.save("model.pt")
    x, y = torch.randn(3, 3, requires_grad=True), torch.randn(3, 3)
    np.savez("data.npz", x=x.detach(), y=y)
    words = "model.pt", "grad:data.npz:x", "y=data.npz:y"
    command("run", "--plugin", plugin, "--plugin", plugin, *words, "--grad-of", "arr_0", "-o", "out.npz")
    result = eager(x, y)
    assert_same(torch.from_numpy(np.load("out.npz")["result"]), result.detach(), strides=False)
    assert_same(torch.from_numpy(np.load("out.npz")["gradients.0"]), torch.autograd.grad(result.sum(), x)[0])

    assert "since it calls kit::cube" in command("explain", "model.pt", "data.npz", "--plugin", plugin)
    assert "kit::cube has not been registered" in command("run", *words, status=1)
    failure = command("run", "model.pt", "ones:3x3:float64", "ones:3x3", "--plugin", plugin, status=1)
    assert "kit::cube: it takes float32" in failure
    assert "custom operators:\n  kit::cube: not registered" in command("inspect", "model.pt")
    summary = json.loads(command("inspect", "model.pt", "--json", "--plugin", plugin))
    assert [(op["name"], op["registered"]) for op in summary["custom_operators"]] == [("kit::cube", True)]
    assert summary["missing_operators"] == []
    assert "cannot load the plugin" in command("inspect", "model.pt", "--plugin", "absent.so", status=1)
    assert "is no plugin" in command("inspect", "model.pt", "--plugin", PACKAGE / "lib/librushlight.so", status=1)


class Potential(nn.Module):
    """It counts on its caller to make the positions require grad."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def forward(self, atoms: dict[str, torch.Tensor], scale: float = 1.0):
        energy = self.energy(atoms["positions"]) * scale
        slope = torch.autograd.grad([energy], [atoms["positions"]])[0]
        assert slope is not None
        return {"energy": energy, "forces": -slope}

    @torch.jit.export
    def energy(self, positions: torch.Tensor):
        return self.layer(positions).tanh().square().sum()


WITHOUT_TORCH = """
import sys, numpy, rushlight
model, positions = rushlight.load("model.pt"), numpy.load("x.npy")
marked = rushlight.requires_grad(positions)
for _ in range(12):
    inner = model({"positions": marked}, scale=2.0)["forces"]
outside = rushlight.CompilationUnit("def forces(f, x): return -torch.autograd.grad(2 * f(x), x)[0]")
numpy.save("forces.npy", [inner, outside.forces(model.energy, marked)])
try:
    model({"positions": positions})
except RuntimeError as error:
    print(error, "torch" in sys.modules)
"""


def test_forces_from_the_command_and_numpy():
    model, x = Potential(), torch.randn(5, 3, requires_grad=True)
    torch.jit.script(model).save("model.pt")
    np.save("x.npy", x.detach())
    expected = model({"positions": x}, 2.0)["forces"]
    command("run", "model.pt", "{positions: grad:x.npy}", "scale=2", "-o", "inner.npz")
    command("run", "model.pt", "-m", "energy", "grad:x.npy", "--grad-of", "arr_0", "-o", "outer.npz")
    said = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True, check=False)
    assert "does not require grad" in said.stdout, said.stderr
    assert said.stdout.endswith("False\n")
    with_torch = jit.load("model.pt")({"positions": jit.requires_grad(x.detach().numpy())}, 2.0)["forces"]
    found = np.load("inner.npz")["forces"], -2 * np.load("outer.npz")["gradients.0"], *np.load("forces.npy"), with_torch
    for forces in found:
        assert_same(torch.from_numpy(forces), expected, strides=False)

    energy = "run", "model.pt", "-m", "energy"
    assert "needs an argument that requires grad" in command(*energy, "x.npy", "--grad-of", "arr_0", status=2)
    assert "it has arr_0" in command(*energy, "grad:x.npy", "--grad-of", "energy", status=1)
    assert "only floating-point" in command(*energy, "grad:ones:5x3:int64", status=2)
    for wrong in (x, np.arange(3)):
        with pytest.raises(TypeError, match="array"):
            jit.requires_grad(wrong)


@pytest.mark.skipif(torch.__version__ < "2.9", reason="older ones have only the first form")
@pytest.mark.parametrize("is_second_form", [False, True])
def test_an_exported_program_from_c(is_second_form, plugin):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 3)

        def forward(self, x):
            y = self.layer(x)
            torch.ops.kit.scale(y[:, 1], x[:, 0])
            return torch.ops.kit.cube(y, gain=0.5)

    with (
        torch.library._scoped_library("kit", "DEF") as library,
        torch._export.config.patch(enable_auto_functionalized_v2_for_export=is_second_form),
        torch.no_grad(),
    ):
        library.define("cube(Tensor x, float gain=1.0) -> Tensor")
        library.define("scale(Tensor(a!) target, Tensor x) -> ()")
        library.impl("cube", EAGER["cube"], "CompositeExplicitAutograd")
        library.impl("scale", lambda target, x: (target.mul_(x), None)[1], "CompositeExplicitAutograd")
        model, sizes = Model(), ({0: torch.export.Dim("batch")},)
        program = torch.export.export(model, (torch.randn(5, 4),), dynamic_shapes=sizes)
        torch.export.save(program.run_decompositions(), "model.pt2")
        expected = model(torch.arange(8.0).view(2, 4))
    source = Path(__file__).with_name("run_model.c")
    subprocess.run(["cc", "-std=c99", source, *FLAGS, "-o", "run_model"], check=True)
    printed = subprocess.run(["./run_model", plugin, "model.pt2"], check=True, stdout=subprocess.PIPE).stdout
    assert_same(torch.tensor([*map(float, printed.split())]).view(2, 3), expected)
