"""A file that was downloaded may be wrong, damaged or hostile."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from archive_support import handwritten, load, records_of, saved, zipped
from reloading import load_in_torch
from reloading import saved as saved_by_us
from test_archives import WRONG_FILES
from test_command import command
from torch import nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.eye(2)


@pytest.fixture(scope="module")
def small():
    return saved(nn.Sequential(nn.Linear(4, 8), nn.ReLU()))


@pytest.mark.parametrize(("cause", "spoil"), WRONG_FILES[:16], ids=[cause for cause, _ in WRONG_FILES[:16]])
def test_wrong_file_from_a_buffer_and_the_command(cause, spoil, small, tmp_path_factory):
    path = tmp_path_factory.mktemp("wrong") / "file"
    path.write_bytes(spoil(small))
    with pytest.raises(RuntimeError) as error:
        load(path.read_bytes())
    for message in (str(error.value), command("run", path, status=1), command("inspect", path, status=1)):
        assert cause in message
        assert "; " in message or "torch.jit.save" in message


def test_folder_in_the_command(tmp_path):
    assert "it is a folder; name the archive" in command("run", tmp_path, status=1)


class Holds(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.register_buffer("weight", torch.full([count], 1.5))

    def forward(self, x):
        return x + self.weight.sum()


class HoldsAndTries(Holds):
    def forward(self, x):
        try:
            return x + self.weight.sum()
        except KeyError:
            return x


# A small record is copied, a large one is used where it lies, and the largest may move to the disk.
@pytest.mark.parametrize("count", [64, 1 << 16, 5 << 20])
@pytest.mark.parametrize(
    "write",
    [
        lambda count: saved(Holds(count)),
        lambda count: saved(torch.jit.freeze(torch.jit.script(Scales(count).eval()), optimize_numerics=False)),
        lambda count: saved_by_us(jit.script(HoldsAndTries(count)))[0],
        lambda count: zipped_without_packing(saved(Holds(count))),
    ],
    ids=["attribute", "constant", "ours", "deflated"],
)
def test_a_damaged_weight_is_caught_however_it_is_read(write, count, tmp_path):
    data = bytearray(write(count))
    data[data.rindex(torch.full([8], 1.5).numpy().tobytes())] ^= 1
    path = tmp_path / "m.pt"
    path.write_bytes(data)
    with path.open("rb") as file:
        for source in (path, file):
            with pytest.raises(RuntimeError, match="does not match its checksum; fetch it again"):
                jit.load(source)
    for verb in ("run", "inspect"):
        assert "checksum" in command(verb, path, status=1)


class Scales(Holds):
    def forward(self, x):
        return x * self.weight


def zipped_without_packing(data):
    """Deflated in name, so that a changed byte still inflates."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        for name, contents in records_of(data).items():
            archive.writestr("m/" + name, contents)
    return stream.getvalue()


def test_loading_imports_nothing(tmp_path):
    (tmp_path / "planted.py").write_text("class Thing: pass\ndef thing(): pass")
    ours = records_of(saved_by_us(jit.script(HoldsAndTries(1)))[0])
    program, name = "rushlight/program.pkl", HoldsAndTries.__module__.encode()
    imports = ["def __setstate__(self: __torch__.M, state: Any):", "  import planted", "  return planted.thing()"]
    imports += ["def __getstate__(self: __torch__.M):", "  return None"]
    archives = [
        zipped(ours),
        zipped(ours | {program: ours[program].replace(name, b"planted.".ljust(len(name), b"x"))}),
        zipped(ours | {program: b"\x80\2cplanted\nthing\n)R."}),
        zipped(records_of(handwritten(["pass"])) | {"data.pkl": b"\x80\2cplanted\nThing\n)\x81."}),
        handwritten(["part : planted.Thing"]),
        handwritten(imports),
    ]
    for number, data in enumerate(archives):
        (tmp_path / f"{number}.pt").write_bytes(data)
    script = (
        "import sys, rushlight\n"
        "rushlight.load('0.pt')\n"
        "before = set(sys.modules)\n"
        f"for number in range({len(archives)}):\n"
        "    try: print(bool(rushlight.load(f'{number}.pt')))\n"
        "    except RuntimeError: print(False)\n"
        "print([name for name in set(sys.modules) - before if not name.startswith('rushlight.')], 'torch' in before)"
    )
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert output.stdout.split() == ["True", "True", "False", "False", "False", "False", "[]", "False"]


def in_torchscript(expression):
    return handwritten(["def forward(self: __torch__.M, x: Tensor, text: str) -> Any:", f"  return {expression}"])


def in_our_format(body):
    source = f"def f(x, text):\n  try:\n    {body}\n  except Exception as error:\n    return attribute(error, text)\n"
    source += "def attribute(value, path):\n  for name in path.split('.'):\n    value = getattr(value, name)\n"
    archive, is_portable = saved_by_us(jit.CompilationUnit(source + "  return value").f)
    assert not is_portable
    return archive


def with_operator(name, method):
    """Our own program, which calls that operator with a tensor and a string, or with the string and two more."""
    call = "x.addcmul(text)" if method else "torch.addcmul(text, False, 1) if x is None else torch.addcmul(x, text)"
    records = records_of(saved_by_us(jit.CompilationUnit(f"def f(x, text):\n  {{x}}\n  return {call}").f)[0])
    old, new = (b"X" + len(text).to_bytes(4, "little") + text for text in (b"aten::addcmul", name.encode()))
    assert old in records["rushlight/program.pkl"]
    return zipped(records | {"rushlight/program.pkl": records["rushlight/program.pkl"].replace(old, new)})


@pytest.fixture(params=["0", "1"], ids=["lenient", "strict"])
def either_mode(request, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_STRICT", request.param)


REACHES = [
    "torch.from_file(text, False, 1)",
    "torch.from_file_(text, False, 1)",
    "ops.aten.from_file(text, False, 1, out=x)",
    "torch.save(x, text)",
    "torch.load(text)",
    "torch.jit.save(x, text)",
    "open(text, 'w')",
    "ops.builtins.open(text, 'w')",
    "ops.os.remove(text)",
    "ops.prim.PythonOp(text)",
    "ops.prim.CallFunction(text)",
    "eval(text)",
    "__import__('os').remove(text)",
    "x.numpy().tofile(text)",
    "getattr(x, 'numpy')().tofile(text)",
    "x.untyped_storage().from_file(text)",
    "x.__reduce_ex__(2)",
    "x.__class__.__init__.__globals__",
    "self.forward.__globals__",
    "self.__class__.__mro__[1].__subclasses__()",
]


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize("expression", REACHES)
def test_torchscript_reaches_no_file_and_no_python(expression, tmp_path):
    module = load(in_torchscript(expression))
    (tmp_path / "old").write_bytes(b"four")
    for x in (X, X.to("meta")):
        for name in ("old", "new"):
            with pytest.raises((jit.Error, AttributeError, TypeError)):
                module(x, str(tmp_path / name))
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("old", b"four")]


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize("method", [False, True])
@pytest.mark.parametrize(
    "name", ["aten::from_file", "aten::save", "aten::__getattribute__", "builtins::getattr", "attribute::__class__"]
)
def test_our_format_names_no_operator_that_does_more_than_compute(name, method, tmp_path):
    module = load(with_operator(name, method))
    (tmp_path / "old").write_bytes(b"four")
    for x, text in [(X, "__class__"), (X.to("meta"), "__class__"), (X, tmp_path / "new"), (None, tmp_path / "old")]:
        with pytest.raises((jit.Error, AttributeError, TypeError)):
            module(x, str(text))
    assert [file.name for file in tmp_path.iterdir()] == ["old"]


# Each is an object of Python's, which PyTorch makes for the tensor beside it.
MADE_BY_PYTORCH = [
    ("x.to_sparse().layout", X),
    ("x.dtype", X.to(torch.float8_e5m2)),
    ("type(x)", nn.Parameter(X.to("meta"))),
    ("x.__class__", nn.Parameter(X.to("meta"))),
    ("torch.max(x, 0)", X.to("meta")),
    ("x.register_hook(lambda gradient: gradient)", X.clone().requires_grad_()),
    ("x + torch.ones(3, device=x.device)", X.to("meta")),  # an exception
]
PATHS = ["__class__.__mro__", "__mro__", "__class__.__init__", "__reduce__", "__traceback__", "__dict__", "mro"]


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize(("expression", "x"), MADE_BY_PYTORCH, ids=[expression for expression, _ in MADE_BY_PYTORCH])
def test_what_pytorch_makes_leads_nowhere(expression, x):
    ours = load(in_our_format(f"return attribute({expression}, text)"))
    for path in PATHS:
        steps = expression
        for name in path.split("."):
            steps = f"getattr({steps}, '{name}')"
        for module in (ours, load(in_torchscript(steps))):
            with pytest.raises((RuntimeError, AttributeError)):
                module(x, path)


def test_what_pytorch_makes_is_still_of_use(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    uses = "x.dtype, x.dtype == x.t().dtype, x.dtype.itemsize, str(x.dtype), torch.ones(1).to(x.dtype).dtype"
    small = torch.float8_e5m2
    assert load(in_our_format(f"return {uses}"))(X.to(small), "") == (small, True, 1, str(small), small)
    assert load(in_our_format("return torch.max(x, 0).indices"))(X.to("meta"), "").shape == (2,)
    assert "3" in load(in_our_format("x + torch.ones(3, device=x.device)"))(X.to("meta"), "args")[0]
    x = X.clone().requires_grad_()
    load(in_our_format("x.register_hook(lambda gradient: gradient * 2).remove()"))(x, "")
    x.sum().backward()
    assert x.grad.tolist() == [[1, 1], [1, 1]]


HOSTILE = [
    '"]\n  def injected(self): pass\n  x = ["',
    "'); print('injected'); ('",
    "(self: __class__",
    "back\\slash\\",
    "../../escaped",
    "/escaped",
    "nul\0byte",
    "line\rend",
    "\x1b[2J\x9b2J",
    "café",
    "not\udcffUTF-8",  # only a file can hold this one
]


def hostile_module(text):
    def forward(self, x):
        return getattr(self, self.part)(x) * getattr(self, self.scale), self.text, constant, {constant: 1}

    constant = text
    module = type(text.replace("\0", ""), (nn.Module,), {"forward": forward})()
    module.part, module.scale, module.text = "part" + text.replace(".", ""), "scale" + text, text
    module.add_module(module.part, nn.Tanh())
    setattr(module, module.scale, 3)
    return module


@pytest.mark.parametrize("text", HOSTILE[:-1], ids=ascii)
def test_names_and_strings_stay_text_when_saved(text, capfd):
    module = hostile_module(text)
    expected = module(X)
    archive, is_portable = saved_by_us(jit.script(module))
    again, frozen = load(archive).save_to_buffer(), jit.freeze(load(archive).eval()).save_to_buffer()
    for loaded in [load(archive), load(again), load(frozen), *([load_in_torch(archive)] if is_portable else [])]:
        result = loaded(X)
        torch.testing.assert_close(result[0], expected[0])
        assert result[1:] == expected[1:]
        assert not hasattr(loaded, "injected")
    for data in (archive, again, frozen):
        assert all(name.isascii() and ".." not in name and "//" not in name for name in records_of(data))
    assert "injected" not in capfd.readouterr().out


def test_a_record_that_climbs_is_not_saved_again(small):
    again = load(zipped(records_of(small) | {"code/../../escaped.py": "pass"})).save_to_buffer()
    assert not [name for name in records_of(again) if "escaped" in name]


def named_throughout(text):
    """Our own program, in which a class, a function, an attribute, a file and a string all have this name."""

    class Placeholder(nn.Module):
        def forward(self, x, fails: bool):
            if fails in {True}:
                raise ValueError("Placeholder")
            return {"Placeholder": Placeholder_(x * self.Placeholder)}

    def Placeholder_(x):
        return x.tanh()

    module = Placeholder()
    module.Placeholder = nn.Parameter(torch.ones(2))
    records = records_of(saved_by_us(jit.script(module))[0])
    program, name = records["rushlight/program.pkl"], text.encode(errors="surrogateescape")
    for old in ("Placeholder", "Placeholder_", Path(__file__).name, f"{__name__}.{Placeholder.__qualname__}"):
        new = name + b"_" * old.endswith("_")
        program = program.replace(*(b"X" + len(part).to_bytes(4, "little") + part for part in (old.encode(), new)))
    return zipped(records | {"rushlight/program.pkl": program})


@pytest.mark.parametrize("text", HOSTILE, ids=ascii)
def test_names_and_strings_from_a_file_stay_text_when_saved(text):
    module = load(named_throughout(text))
    archive, is_portable = saved_by_us(module)
    for loaded in [load(archive), *([load_in_torch(archive)] if is_portable else [])]:
        if "\udcff" in text:  # a key of the result is no text
            with pytest.raises(UnicodeDecodeError):
                loaded(X, False)
        else:
            torch.testing.assert_close(loaded(X, False), module(X, False))
        assert not hasattr(loaded, "injected")
    assert all(name.isascii() and ".." not in name for name in records_of(archive))


@pytest.mark.parametrize("text", HOSTILE, ids=ascii)
def test_names_and_strings_stay_text_in_the_command(text, tmp_path, monkeypatch):
    path, dumps = tmp_path / "m.pt", tmp_path / "a" / "b" / "dumps"
    path.write_bytes(named_throughout(text))
    monkeypatch.setenv("RUSHLIGHT_DUMP", str(dumps))
    shown = text.replace("\udcff", "\ufffd")
    assert list(json.loads(command("run", "--json", path, "ones:2", "False"))["result"]) == [shown]
    assert json.loads(command("inspect", "--json", path))["parameters"][0]["name"] == shown
    assert json.loads(command("explain", "--json", path, "ones:2", "False"))["kernels"][0]["file"] == shown
    assert {file.parent for file in tmp_path.rglob("*") if file.is_file()} == {tmp_path, dumps}
    assert [file for file in tmp_path.iterdir() if file.is_file()] == [path]
    if shown == text:
        said = command("inspect", path) + command("run", path, "ones:2", "True", status=1)
        said += command("run", path, "ones:2", "False") + command("explain", path, "ones:2", "False")
        assert not set(said) & set("\0\x1b\x9b")


@pytest.mark.parametrize("text", ["../../escaped", "/escaped"])
def test_no_array_is_named_by_a_path_that_climbs(text, tmp_path):
    (tmp_path / "m.pt").write_bytes(named_throughout(text))
    message = command("run", tmp_path / "m.pt", "ones:2", "False", "-o", tmp_path / "out.npz", status=1)
    assert "leaves its folder" in message
