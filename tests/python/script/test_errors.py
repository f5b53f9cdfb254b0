"""Bad input gives an error that names the cause and the user's line, in program order."""

import importlib
import random
import signal
import threading

import pytest
import torch
from support import both_ways, check
from torch import nn

import rushlight as jit


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return x +", "expected an expression"),
        ("return (x", "never closed"),
        ("return x)", "unmatched"),
        ("return 'abc", "unterminated"),
        ("x + 1 = 2", "cannot assign"),
        ("return x $ 1", "no meaning"),
        ("return 1.2.3", "no number"),
        ("break", "not inside a loop"),
        ("if x return 1", "expected ':'"),
        ("return f'{x'", "syntax error"),
        ("return ghost", "undefined value ghost"),
        ("y += 1", "undefined value y"),
        ("return " + "(" * 5000 + "x" + ")" * 5000, "too deeply"),
        ("return " + "x + " * 5000 + "x", "too deeply"),
    ],
    ids=lambda value: value[:16],
)
def test_bad_source(body, message):
    with pytest.raises(jit.Error, match=f"(?s){message}.*line 3.*~"):
        jit.CompilationUnit(f"def f(x):\n    pass\n    {body}\n")


def test_the_fault_is_underlined():
    with pytest.raises(jit.Error) as error:
        jit.CompilationUnit("def f(x):\n    return x + ghost * 2\n")
    assert str(error.value).splitlines()[-2:] == ["    return x + ghost * 2", "               ~~~~~"]


def test_damaged_source_never_crashes():
    source = (
        "def f(x, *a, k: int = 1, **b) -> (y):\n    y = [i for i in x if i][::2]\n    try:\n        with x as z:\n"
        "            y += f'{x!r:>{k}}'\n    except E as e:\n        del y\n    while y:\n        y = lambda: {1: y}\n"
    )
    dice, refused = random.Random(0), 0
    for _ in range(3000):
        letters = list(source)
        for _ in range(dice.randint(1, 3)):
            letters[dice.randrange(len(letters))] = dice.choice(["", "\n", "\0", "é", *"(){}[]:,.*='\"\\ x1"])
        try:
            jit.CompilationUnit("".join(letters).replace(" E ", " KeyError "))
        except jit.Error as error:
            assert "internal error" not in str(error)
            refused += 1
    assert 0 < refused < 3000


def test_undefined_name_in_a_callee_or_a_submodule_is_found_by_script():
    def helper(x):
        return x + ghost  # noqa: F821

    class Broken(nn.Module):
        def forward(self, x):
            return helper(x)

    for program in (lambda x: helper(x), nn.Sequential(Broken())):
        with pytest.raises(jit.Error, match=r"(?s)undefined value ghost.*test_errors.py.*x \+ ghost"):
            jit.script(program)


def test_shape_error_shows_the_shapes_and_the_call_stack():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 2)

        def forward(self, x):
            return self.layer(x)

    with pytest.raises(jit.Error, match=r"(?s)\[5, 3\].*\[2, 4\].*return self.layer\(x\).*F.linear"):
        jit.script(Net())(torch.ones(5, 3))


def test_inlined_call_stays_in_the_stack():
    unit = jit.CompilationUnit("def g(x):\n    return x[9]\ndef f(x):\n    return g(x) + 1\n")
    with pytest.raises(IndexError, match=r"(?s)line 4, in f.*line 2, in g"):
        unit.f(torch.ones(2))


def test_missing_operator_cannot_be_caught():
    def attempt(x):
        try:
            return torch.linalg.tensorinv(x)
        except Exception:
            return x

    with pytest.raises(jit.Error, match=r"(?s)linalg_tensorinv.*tensorinv\(x\)"):
        jit.script(attempt)(torch.eye(2))


def test_failed_check_stops_later_effects_and_keeps_earlier_ones(capsys):
    def look_up(table, index, log, history):
        log[0] = 1.0
        history.append("before")
        unused = table.index_select(0, index)  # noqa: F841
        history.append("after")
        print("after")
        log[1] = 1.0

    for compiled in both_ways(look_up):
        log, history = torch.zeros(2), []
        with pytest.raises((IndexError, RuntimeError), match=r"(?s)index 7 .*index_select\(0, index\)"):
            compiled(torch.ones(4, 3), torch.tensor([1, 7]), log, history)
        assert (log.tolist(), history, capsys.readouterr().out) == ([1.0, 0.0], ["before"], "")


def test_the_first_fault_in_the_program_is_the_one_raised():
    def faults(x, index):
        quotient = x // index
        return quotient, x[index + 9], x.view(77)

    for compiled in both_ways(faults):
        with pytest.raises(RuntimeError, match=r"(?s)Zero.*x // index"):
            compiled(torch.arange(3), torch.tensor([1, 0, 1]))
        with pytest.raises(IndexError, match=r"x\[index \+ 9\]"):
            compiled(torch.arange(3), torch.tensor([1, 1, 1]))


def test_try_catches_only_its_own_checks():
    def guarded(x, outer, inner):
        first = x[outer]
        try:
            second = x[inner]
        except IndexError:
            second = -first
        return second

    x, good, bad = torch.arange(3.0), torch.tensor([2]), torch.tensor([10**12])
    for compiled in both_ways(guarded):
        assert compiled(x, good, bad).tolist() == [-2.0]
        with pytest.raises(IndexError, match="outer"):
            compiled(x, bad, good)


def test_handler_sees_nothing_from_after_the_failed_line():
    def attempt(x, index):
        y, done, queue = x + 1, False, iter([1, 2])
        for step in range(3):
            try:
                x[index]
                if step == 0:
                    y.add_(1)
                elif step == 1:
                    next(queue)
                else:
                    done = True
            except IndexError:
                pass
        return y, done, next(queue)

    check(attempt, torch.zeros(2), torch.tensor([5]))


def test_source_that_has_changed_does_not_count_until_it_is_reloaded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited.py").write_text("def f(x):\n    return x + 1\n")
    module = importlib.import_module("edited")
    assert jit.script(module.f)(1) == 2
    (tmp_path / "edited.py").write_text("def f(x):\n    return x + 100\n")
    assert jit.script(module.f)(1) == 2
    assert jit.script(importlib.reload(module).f)(1) == 101


def test_own_exception_keeps_its_class():
    class RefusedError(ValueError):
        pass

    def refuse(n):
        raise RefusedError(f"not {n}")

    with pytest.raises(RefusedError, match="not 3"):
        jit.script(refuse)(3)


def test_endless_recursion_raises_even_on_a_small_stack():
    function, raised = jit.CompilationUnit("def f(n):\n    return f(n + 1) + 1\n").f, []

    def run():
        with pytest.raises(RecursionError):
            function(0)
        raised.append(True)

    run()
    previous = threading.stack_size(256 * 1024)
    thread = threading.Thread(target=run)
    thread.start()
    threading.stack_size(previous)
    thread.join()
    assert raised == [True, True]


def test_signal_stops_an_endless_loop():
    def interrupt(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            jit.CompilationUnit("def f():\n    while True:\n        pass\n").f()
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_too_much_memory_is_an_exception():
    function = jit.CompilationUnit("def f(n):\n    return torch.ones(n, n)\n").f
    with pytest.raises(MemoryError):
        function(2**23)
    with pytest.raises(jit.Error, match="too many elements"):
        function(2**40)
    assert function(2).sum() == 4
