"""Compiled code follows a module or an operator that is replaced after it was compiled."""

import builtins
import enum
import functools
import gc
import math
import threading
import types
import weakref
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight as jit

WARM = 5  # calls, after which one is replayed


def follows(function, patch, *args):
    compiled = jit.script(function)
    for _ in range(2):
        before = function(*args)
        for _ in range(WARM):
            torch.testing.assert_close(compiled(*args), before)
        with patch:
            patched = function(*args)
            assert not torch.equal(torch.as_tensor(patched), torch.as_tensor(before))
            for _ in range(WARM):
                torch.testing.assert_close(compiled(*args), patched)


def test_members_of_modules():
    x = torch.linspace(-1, 1, 100)
    follows(lambda x: x * math.sqrt(4), mock.patch("math.sqrt", math.exp), x)
    follows(lambda x: x * math.pi, mock.patch("math.pi", 3.0), x)
    follows(lambda x: F.relu(x), mock.patch("torch.relu", torch.tanh), x)
    follows(lambda x: x * len(x.shape), mock.patch.dict(globals(), len=lambda _: 7), x)
    with torch.no_grad():
        follows(nn.Linear(100, 2), mock.patch("torch.nn.functional.linear", lambda x, *_: x[:2] * 2), x)


def test_a_wrapper_with_the_name_of_an_operator():
    def doubled(original):
        return functools.wraps(original)(lambda *args: original(*args) * 2)

    follows(lambda x: math.sqrt(x), mock.patch("math.sqrt", doubled(math.sqrt)), 4.0)
    follows(lambda x: abs(x), mock.patch.object(builtins, "abs", doubled(abs)), 4.0)
    follows(lambda x: torch.einsum("i->", x), mock.patch("torch.einsum", doubled(torch.einsum)), torch.ones(2))


def test_methods_of_tensors():
    x = torch.linspace(-1, 1, 100)
    relu = torch.Tensor.relu
    follows(lambda x: x.relu(), mock.patch.object(torch.Tensor, "relu", lambda self: relu(self) + 1), x)
    unsplit = mock.patch.object(torch.Tensor, "split", lambda self, _: [self])
    follows(lambda x, text: x.split(50)[0] * len(text.split(" ")), unsplit, x, "a b")


def test_a_trace_on_another_thread_disturbs_nothing():
    began, may_end = threading.Event(), threading.Event()

    @jit.ignore
    def pause():
        began.set()
        may_end.wait()

    tracer = threading.Thread(target=lambda: jit.trace(lambda x: (pause(), x + 1)[1], torch.ones(1)))

    @jit.ignore
    def start():
        tracer.start()
        began.wait(60)

    try:
        assert jit.script(lambda x: (start(), math.sqrt(x))[1])(4.0) == 2
    finally:
        may_end.set()
        tracer.join()


def test_a_module_that_is_bound_anew():
    other = types.ModuleType("other")
    other.sqrt = lambda x: -x
    follows(lambda x: math.sqrt(x), mock.patch.dict(globals(), math=other), 4.0)
    library = math
    compiled = jit.script(lambda x: library.sqrt(x))
    assert compiled(4.0) == 2
    library = other
    assert compiled(4.0) == -4


def root(x):
    return math.sqrt(x)


def test_a_function_inside_a_hot_loop():
    def total(count):
        result = 0.0
        for i in range(count):
            result += root(i + 1.0)
        return result

    follows(total, mock.patch("math.sqrt", math.log), 5000)


def test_freezing_fixes_what_a_name_means_then():
    class Root(nn.Module):
        def forward(self, x):
            return root(x)

    scripted = jit.script(Root().eval())
    assert scripted(4.0) == 2
    with mock.patch("math.sqrt", math.fabs):
        frozen = jit.freeze(scripted)
    assert (scripted(4.0), frozen(4.0)) == (2, 4)


def test_a_class_that_its_method_names_is_freed():
    def use():
        class Mode(enum.Enum):
            FAST = 1

            def is_fast(self):
                return self is Mode.FAST

        assert jit.script(lambda mode: mode.is_fast())(Mode.FAST)
        return weakref.ref(Mode)

    held = use()
    gc.collect()
    gc.collect()
    assert held() is None


def test_new_defaults_and_new_code():
    def scale(x, factor=2):
        return x * factor

    compiled = jit.script(scale)
    scale.__defaults__ = (5,)
    assert compiled(1) == 5
    scale.__code__ = (lambda x, factor: x - factor).__code__
    assert compiled(1) == -4


def test_a_patch_in_the_midst_of_a_call_is_refused(monkeypatch):
    @jit.ignore
    def patch():
        monkeypatch.setattr(math, "sqrt", math.exp)

    def patches(x):
        patch()
        return math.sqrt(x)

    with pytest.raises(jit.Error, match=r"(?s)sqrt has been replaced since the call of patches began.*patch\(\)"):
        jit.script(patches)(4.0)


def test_a_closure_from_before_a_patch_is_refused():
    closure = jit.script(lambda: lambda x: math.sqrt(x))()
    with mock.patch("math.sqrt", math.exp), pytest.raises(jit.Error, match="sqrt has been replaced"):
        closure(4.0)
    assert closure(4.0) == 2


@pytest.mark.filterwarnings("ignore:.*PyTorch runs")
def test_a_patched_operator_of_tensors(monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_STRICT")
    compiled, x = jit.script(lambda x: x + x), torch.full((2,), 3.0)
    with mock.patch.object(torch.Tensor, "__add__", lambda a, b: a * b):
        assert compiled(x).tolist() == [9, 9]
    monkeypatch.setenv("RUSHLIGHT_STRICT", "1")
    assert compiled(x).tolist() == [6, 6]


@pytest.mark.parametrize("member", [property(lambda _: True), True])
def test_a_patched_property_of_tensors(member):
    compiled, x = jit.script(lambda x: x + 1 if x.is_cuda else x * 1), torch.zeros(1)
    assert [compiled(x).item() for _ in range(WARM)] == [0] * WARM
    with mock.patch.object(torch.Tensor, "is_cuda", member):
        assert [compiled(x).item() for _ in range(WARM)] == [1] * WARM
    assert compiled(x).item() == 0
