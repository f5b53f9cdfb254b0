"""A signal stops any script, and what it leaves behind is whole."""

import contextlib
import signal
import threading

import pytest
import torch
from torch import nn

import rushlight as jit

ENDLESS = {
    "an empty loop": "while True:\n        pass",
    "a long range": "for i in range(10**18):\n        x = x + 1",
    "heavy products": "while True:\n        x = (x @ x).tanh()",
    "sorting": "while True:\n        x = (x * -1).sort().values",
    "a dead result": "while True:\n        y = x @ x",
    "a builtin over a range": "return sum(range(-10**9, 10**18, 1))",
    "a search": "return -1.5 in iter(range(10**18))",
    "stacked iterators": "return max(filter(None, map(abs, range(10**18))))",
    "a generator": "return any(i < 0 for i in range(10**18))",
    "recursion": "def fib(n):\n        return n if n < 2 else fib(n - 1) + fib(n - 2)\n    return fib(80)",
    "short loops": "for a in range(200):\n"
    + "".join(f"{'    ' * depth}for v{depth} in range(200):\n" for depth in range(2, 8))
    + "    " * 8
    + "x = x @ x",
    "a handler": "while True:\n        try:\n            x = x[1000]\n        except Exception:\n            pass",
}


@contextlib.contextmanager
def interrupted(error=KeyboardInterrupt, after=0.1):
    def handle(*_):
        raise error

    previous = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, after)
    try:
        with pytest.raises(error):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_script_stops(name, optimize):
    function = jit.CompilationUnit(f"def f(x):\n    {ENDLESS[name]}\n", optimize=optimize).f
    x = torch.eye(256)
    with interrupted():
        function(x)


def test_a_handler_may_raise_anything():
    function = jit.CompilationUnit("def f():\n    return sum(i % 2 for i in range(10**18))\n").f
    with interrupted(TimeoutError):
        function()


def test_a_branch_that_never_runs_costs_nothing():
    source = """
def f(flag: bool):
    if flag:
        return sum(range(10**18)), 'a'.ljust(10**12), (1, 2) * 10**12
    return 7
"""
    assert jit.CompilationUnit(source).f(False) == 7


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("written", torch.zeros(200, 200))
        self.stored = torch.zeros(200, 200)
        self.rounds = 0
        self.has_left = False

    def forward(self, rounds: int):
        try:
            for _ in range(rounds):
                self.written += 1
                self.stored = self.stored @ torch.eye(200) + 1
                self.rounds += 1
        finally:
            self.has_left = True
        return self.stored


def test_an_interrupted_module_keeps_what_it_did():
    module = jit.script(Counter())
    module(1)
    module.has_left = False
    with interrupted():
        module(10**15)
    assert module.has_left
    assert (module.written == module.rounds).all()
    assert (module(2) == module.rounds).all()


def test_other_threads_go_on_beside_deep_recursion():
    class Flag:
        is_set = False

    def spin(flag, depth: int):
        return flag.is_set or (depth > 0 and (spin(flag, depth - 1) or spin(flag, depth - 1)))

    flag = Flag()
    compiled = jit.script(spin)
    threading.Timer(0.1, setattr, (flag, "is_set", True)).start()
    assert compiled(flag, 90)
