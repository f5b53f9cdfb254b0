"""The grammar and the library of each Python that we support, and the versions of PyTorch."""

import importlib.util
import io
import math
import subprocess
import sys
from typing import Final, NamedTuple

import pytest
import torch
from support import check
from torch import Tensor, nn

import rushlight as jit


def module_from(source, folder):
    (folder / "case.py").write_text(source)
    spec = importlib.util.spec_from_file_location("case", folder / "case.py")
    sys.modules["case"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cases(table):
    return [
        pytest.param(*row, id=name, marks=pytest.mark.skipif(sys.version_info < (3, minor), reason="newer Python"))
        for name, (minor, *row) in table.items()
    ]


# Each is the body of f(x), which is called with 3.
BODIES = {
    "quote as fill": (10, """return f"{x:'>5}" """),
    "triple quotes in a field": (10, """return f"{\'\'\'a'b\'\'\'}{x}" """),
    "fields in a specification": (10, """return f"{x:{'0'}>{x}}{{{x!r}}}{x != 3}{x = }{x=:3}{(lambda: x)()}" """),
    "backslash before a field": (10, r"""return rf"\{x}\{{" """),
    "numbers": (
        10,
        "return 1.0.is_integer(), 1.5e1.is_integer(), 1.e1, .5, 1_0, 0x1e+1, 0o7, 0b1, 1e-2j, -2.0.is_integer()",
    ),
    "complex pattern": (10, "match complex(x, -1):\n        case 1+2j: return 0\n        case 3-1j: return 1"),
    "async unreached": (10, "if x < 0:\n        async def g(): pass\n        x = (y async for y in g())\n    return x"),
    "star in a subscript": (11, "return {(1, 2): x}[*[1, 2]], {(1,): x}[*[1]]"),
    "except* with no error": (11, "try: x += 1\n    except* ValueError as e: print(e)\n    return x"),
    "type statement": (12, "type Row[T] = list[T]\n    y: Row = [x]\n    return y"),
    "nested generic": (12, "def g[T: list[int], *A, **K](y: T) -> T:\n        return y if y else T\n    return g(x)"),
    "escaped quote in a field": (12, r"""return f"{"a\"b" * x}{f"{f"{x}}}"}"}" """),
    "comment in a field": (12, 'return f"""{x  # it\'s x\n}{x = # so\n}"""'),
    "line break in a field": (12, "return f'{x +\n1}'"),
    "space after a conversion": (12, 'return f"{x!r :>5}"'),
    "default of a type parameter": (13, "def g[T = int, *A = *tuple[int]](y): return y\n    return g(x)"),
    "except without brackets": (14, "try: return x // 0\n    except ValueError, ZeroDivisionError: return x"),
    "t-string unreached": (14, "if x < 0:\n        print(t'{x!r:>{x}}{'a'}')\n    return x"),
}


@pytest.mark.parametrize("body", cases(BODIES))
def test_grammar(body, tmp_path):
    function = module_from(f"def f(x):\n    {body}\n", tmp_path).f
    assert jit.script(function)(3) == function(3)


REFUSED = {
    "except*": (11, "try: x // 0\n    except* ZeroDivisionError: pass", r"except\*' is not supported"),
    "alias as a value": (12, "type Row = int\n    return Row", "Row cannot be used as a value"),
    "t-string": (14, "return t'{x}'", "template string is not supported"),
}


@pytest.mark.parametrize(("body", "message"), cases(REFUSED))
def test_what_we_cannot_run_fails_when_it_is_reached(body, message, tmp_path):
    compiled = jit.script(module_from(f"def f(x):\n    {body}\n", tmp_path).f)
    with pytest.raises(jit.Error, match=message):
        compiled(3)


LAZY = """
import dataclasses, typing, torch
@dataclasses.dataclass
class Point:
    x: int
    tag: OnlyForTypeCheckers | None = None
class Pair(typing.NamedTuple):
    a: int
    b: OnlyForTypeCheckers
@torch.no_grad()
def f(x: OnlyForTypeCheckers) -> AlsoUnknown:
    return Point(x).x + Pair(x, 2).b, Point(x) == Point(x)
"""
PARTIAL = "from functools import Placeholder, partial\ndef g(a, b, c=0): return a, b, c\n"
PROGRAMS = {
    "generic function": (12, "def f[T: list[int]](x: T): return x"),
    "generic class": (12, "class Box[T]:\n    def get(self, y: T): return y\ndef f(x): return Box[int]().get(x)"),
    "subscripted class": (
        10,
        "import typing\nclass Box(typing.Generic[typing.AnyStr]):\n    def __getitem__(self, i): return i\n"
        "class Own:\n    def __class_getitem__(cls, item): return item + 1\ndef f(x): return Box[str]()[x], Own[x]",
    ),
    "lazy annotations": (14, LAZY),
    "placeholder": (14, PARTIAL + "p = partial(g, Placeholder, 2)\ndef f(x): return p(x), p(x, 1)"),
    "placeholder inside": (14, PARTIAL + "def f(x): return partial(g, Placeholder, 2)(x, 1)"),
    "partial as a method": (
        14,
        PARTIAL + "class C:\n    m = partial(g, 1)\ndef f(x): return type(C().m(x)[1]) is C",
    ),
    "equal dataclasses": (
        10,
        "import dataclasses, math\n@dataclasses.dataclass\nclass P:\n    a: float\n    b: int\n"
        "def f(x):\n    p = P(math.nan, x)\n    return p == p, p == P(math.nan, x), P(1, x) == P(1, x), p != P(1, x)",
    ),
    "formatted enums": (
        10,
        "import enum\nclass A(enum.IntEnum):\n    X = 1\nclass B(str, enum.Enum):\n    Y = 'y'\n"
        "def f(x): return f'{A.X} {B.Y} {A.X!s} {B.Y!s} {A.X:>3} {B.Y:>5}'",
    ),
}


@pytest.mark.parametrize("source", cases(PROGRAMS))
def test_library(source, tmp_path):
    function = module_from(source, tmp_path).f
    assert jit.script(function)(3) == function(3)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="newer Python")
def test_tracing_with_lazy_annotations(tmp_path):
    function = module_from("def f(x: OnlyForTypeCheckers):\n    return x + 1\n", tmp_path).f
    x = torch.ones(1)
    assert jit.trace(function, x)(x).item() == jit.compile(function)(x).item() == 2


@pytest.mark.parametrize(
    "value",
    ["", "abc", "é", "a€", "a😀", -1, 2**62, -(2**63), 0.1, -1e300, 5e-324, 2.0, -math.inf, None, 1 - 2j],
)
def test_hashes_are_those_of_the_running_python(value):
    def hashes(x):
        return hash(x), hash((x, (), True)), hash(frozenset([x, 1])), hash(range(1, 9, 2)), hash(range(1))

    assert jit.script(hashes)(value) == hashes(value)


SUMS = [[0.1] * 10, [1e100, 1.0, -1e100], [1e100, 1, -1e100], [1, 1e100, 1.0, -1e100], [1e308, 1e308, 1.0], [-0.0]]


@pytest.mark.parametrize("items", [*SUMS, [1e100j, 1j, -1e100j], [1e100, 1.0, -1e100, 1j]])
def test_sum_is_that_of_the_running_python(items):
    assert repr(jit.script(lambda items: sum(items))(items)) == repr(sum(items))


def test_sum_is_the_same_once_saved():
    def total(x: Tensor):
        a, b = float(x[0]), float(x[1])
        return sum([a, b, -a]), sum([a, 1, -a]), sum([a, b, -a, x]), sum(x.shape), sum([b] * len(x), 0.0)

    check(total, torch.tensor([1e100, 1.0], dtype=torch.float64))


class Settings(NamedTuple):
    scale: float
    shift: int


class Declares(nn.Module):
    factor: Final[int]

    def __init__(self):
        super().__init__()
        self.factor = 3

    def forward(self, x: Tensor, settings: Settings):
        return x * self.factor * settings.scale + settings.shift


def test_annotations_of_classes_are_seen():
    assert jit.freeze(jit.script(Declares().eval())).factor == 3
    loaded = torch.jit.load(io.BytesIO(jit.script(Declares()).save_to_buffer()))
    assert loaded(torch.ones(1), Settings(2.0, 1)).tolist() == [7]


@pytest.mark.parametrize("use", [jit.script, jit.compile, lambda f: jit.trace(f, torch.ones(1))])
def test_an_old_pytorch_is_refused(use, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    with pytest.raises(jit.Error, match=r"needs PyTorch 2\.6 or newer, but this is PyTorch 2\.5\.1"):
        use(lambda x: x + 1)


def test_asserts_are_dropped_under_dash_o():
    code = "import rushlight\ndef f(x):\n    assert x\n    return x\nprint(rushlight.script(f)(0))"
    done = subprocess.run([sys.executable, "-O", "-c", code], capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout == "0\n", done.stderr
