"""Code from an archive of torch.jit's means what it does there, and what we save goes on meaning Python."""

import copy
import io
import subprocess
import sys
from enum import Enum
from typing import Any, NamedTuple

import pytest
import script_builtins
import torch
from archive_support import edited, handwritten, load, records_of, saved, zipped
from torch import Tensor, nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*", "ignore:only Rushlight", "ignore:Creating a tensor")


def pair(source):
    return load(data := torch.jit.CompilationUnit(source).f.save_to_buffer()), torch.jit.load(io.BytesIO(data))


def reloaded(compiled):
    return load(compiled.save_to_buffer())


def test_every_builtin_on_hard_arguments():
    cases = script_builtins.cases()
    assert len(cases) > 600
    assert list(script_builtins.differences(cases, 25)) == []


GENERATOR = """
def f(state: int, modulus: int, rounds: int):
    total = 0.0
    for i in range(rounds):
        state = state * 6364136223846793005 + 1442695040888963407
        state = state ^ (state << i) ^ (state >> (i - 7))
        state = abs(-state) - state % modulus + state % 9223372036854775783
        total += float(i) % 0.3 + max(float(state & 7), total % 0.0)
        total = 0.0 if total != total and i % 2 == 0 else float(i)
    return state, total
"""


@pytest.mark.parametrize("modulus", [1000, -(2**63) + 5])
def test_ints_wrap_in_a_hot_loop(modulus):
    ours, theirs = pair(GENERATOR)
    assert ours(12345, modulus, 5000) == theirs(12345, modulus, 5000)


class Fixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.n = "éb", 3

    def forward(self):
        return len(self.text), self.n * self.n


class Measures(nn.Module):
    def forward(self, text: str, n: int):
        return len(text), n * n


@pytest.mark.parametrize("has_mark", [True, False], ids=["today's", "the first release's"])
def test_our_portable_file_means_python(has_mark):
    data = jit.script(Fixed()).save_to_buffer()
    assert not [name for name in records_of(data) if "rushlight" in name]
    if not has_mark:
        data = zipped({name: text.replace(b"# Written by Rushlight\n", b"") for name, text in records_of(data).items()})
    for module in (load(data), reloaded(load(data))):
        assert module() == (2, 9)
        module.n = 2**40
        with pytest.raises(OverflowError):
            module()


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, text: str, n: int):
        return self.inner(text, n), len(text)


def test_each_meaning_survives_beside_the_other():
    inner = load(saved(Measures().eval()))
    for module in (inner, reloaded(inner), jit.freeze(inner), reloaded(jit.freeze(inner))):
        assert module("é", 2**40) == (2, 0)
    both = jit.script(Wrapper(inner))
    for module in (both, reloaded(both)):
        assert module("é", 2**40) == ((2, 0), 1)


def test_an_octal_escape_is_a_byte():
    module = load(
        handwritten(["def forward(self: __torch__.M) -> Tuple[str, str]:", r'  return ("\303\251", "\\303")'])
    )
    assert module() == ("é", "\\303")


def test_print(capfd):
    for module in pair("def f(x: float):\n    print(x, ['a'], {1: x}, None, True)\n"):
        module(2.0)
    assert capfd.readouterr().out == "2. [a] {1: 2.} None True\n" * 2


KINDS = """
    isinstance(value, List[int]), isinstance(value, List[str]), isinstance(value, List[Tensor]),
    isinstance(value, List[Optional[int]]), isinstance(value, List[List[int]]), isinstance(value, List[float]),
    isinstance(value, Dict[str, int]), isinstance(value, Dict[str, Tensor]), isinstance(value, list),
    isinstance(value, List[Tuple[str, int]]), isinstance(value, Tuple[List[str], int])"""
CONTAINERS = [
    "",
    "torch.jit.annotate(List[str], [])",
    "torch.jit.annotate(List[Optional[int]], [1])",
    "torch.jit.annotate(Dict[str, int], {})",
    "[]",
    "{}",
    "[1][1:]",
    "[[1]][:0]",
    "words",
    "words + words",
    "words.copy()",
    "2 * words",
    "sorted(words)",
    "list(words)",
    "(words, 1)",
    "nested[0]",
    "table",
    "table.keys()",
    "table.values()",
    "table.items()",
    "dict(table.items())",
    "''.split()",
    "list('')",
    "x.sum().size()",
    "x[:0].unbind()",
    "[size for size in x.sum().size()]",
    "torch.jit.annotate(List[float], x[:0].tolist())",
    "",
][1:-1]


def test_a_container_keeps_its_type():
    parameters = "x: Tensor, words: List[str], table: Dict[str, int], nested: List[List[int]]"
    lines = [
        "values: List[Any] = []",
        *(f"part{index} = {container}; values.append(part{index})" for index, container in enumerate(CONTAINERS)),
        "kinds: List[List[bool]] = []",
        f"for value in values: kinds.append([{KINDS}])",
        "return kinds",
    ]
    body = "; ".join(["", *lines]).replace("; ", "\n    ").replace(": kinds.", ":\n        kinds.")
    ours, theirs = pair(f"def f({parameters}):{body}\n")
    arguments = torch.ones(2), [], {}, [[]]
    expected = dict(zip(CONTAINERS, theirs(*arguments), strict=True))
    for _ in range(4):
        assert dict(zip(CONTAINERS, ours(*arguments), strict=True)) == expected


class Holder(nn.Module):
    names: list[str]
    either: list[int] | list[str]
    losses: list[float]

    def __init__(self):
        super().__init__()
        self.names, self.either, self.losses = [], ["a"], []

    def is_ints(self, items: list[int] | list[str]) -> bool:
        return isinstance(items, list[int])

    @torch.jit.export
    def empty(self):
        either = self.either
        if isinstance(either, list[str]):
            either.clear()

    def forward(self):
        return self.is_ints(self.names), self.is_ints(self.either), str(sum(self.losses))


def test_an_attribute_keeps_its_type():
    original = torch.jit.script(Holder().eval())
    original.empty()
    module = load(saved(original))
    assert original() == (False, False, "0.")
    for other in (module, reloaded(module), copy.deepcopy(module), jit.freeze(module)):
        assert other() == original()
    module.names = []
    assert module() == original()
    with pytest.raises(jit.Error, match="empty list could be more than one"):
        module.is_ints([])


class Color(Enum):
    RED = 1


class Point(NamedTuple):
    x: int
    y: float


class Describes(nn.Module):
    def test(self, value: Any):
        kinds = isinstance(value, Point), isinstance(value, tuple), isinstance(value, Color), isinstance(value, int)
        return kinds, isinstance(value, list[Point]), isinstance(value, list[tuple[int, float]])

    def forward(self, x: Tensor, points: list[Point]):
        point = Point(1, 2.0)
        tests = self.test(point), self.test(Color.RED), self.test(x.dtype), self.test(x.device)
        return (
            tests,
            self.test(points),
            self.test([point]),
            str(point),
            str(Color.RED),
            str(x.device),
            str(x.dtype),
            str(x.shape),
        )


def test_named_tuples_and_enums():
    original = torch.jit.script(Describes())
    arguments = torch.ones(2), [Point(1, 2.0)]
    assert load(saved(original))(*arguments) == original(*arguments)


class OnlySetsState(nn.Module):
    def __init__(self):
        super().__init__()
        self.n = 3

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]):
        self.n = state[0] + 1

    def forward(self):
        return self.n


class OnlyGetsState(nn.Module):
    def __init__(self):
        super().__init__()
        self.n = 3

    @torch.jit.export
    def __getstate__(self):
        return 5

    def forward(self):
        return self.n


@pytest.mark.parametrize("kind", [OnlySetsState, OnlyGetsState])
def test_half_of_the_state_protocol_is_ignored(kind):
    again = load(saved(kind())).save_to_buffer()
    assert load(again)() == torch.jit.load(io.BytesIO(again))() == 3


class Table(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.register_buffer("table", table)

    def forward(self):
        return 1

    @torch.jit.export
    def read(self):
        return self.table.float() * 2, self.table.size()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [torch.uint16, torch.uint64, torch.float8_e4m3fn, "meta"], ids=str)
def test_a_tensor_that_only_pytorch_can_hold(kind, monkeypatch):
    table = torch.arange(12).view(3, 4).to(kind)[1:].t()
    module = load(saved(Table(table)))
    assert module() == 1
    found = module.state_dict()["table"]
    assert (found.dtype, found.device, found.shape, found.stride()) == (table.dtype, table.device, (4, 2), (1, 4))
    monkeypatch.delenv("RUSHLIGHT_STRICT")
    torch.testing.assert_close(module.read(), (table.float() * 2, [4, 2]))


def test_such_a_tensor_without_pytorch(tmp_path):
    (tmp_path / "model.pt").write_bytes(saved(Table(torch.zeros(3, dtype=torch.uint16))))
    code = "import rushlight; model = rushlight.load('model.pt'); print(model()); model.read()"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout == "1\n"
    assert "its dtype is uint16" in done.stderr


def test_such_a_tensor_is_checked_against_its_storage():
    data = saved(Table(torch.zeros(3, dtype=torch.uint16)))
    with pytest.raises(RuntimeError, match="out of bounds"):
        load(edited(data, "data.pkl", b"(K\x03t", b"(K\x09t"))
