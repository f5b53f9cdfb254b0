"""Python's statements and expressions mean what they mean in Python."""

import math
from typing import NamedTuple

import pytest
import torch
from support import assert_same, check, check_raises

import rushlight as jit

SCALE = 3


def loops_with_exits(limit):
    found = []
    for i in range(limit):
        j = 0
        while j < i:
            j += 1
            if j == 2:
                continue
            if i * j > 20:
                break
            found.append((i, j))
        else:
            found.append(i)
        if i == 7:
            return found, "early"
    return found, "late"


def assigned_in_one_branch(n):
    if n > 0:
        y = n * 2
    for i in range(n):
        last = i
    return y, last


def swaps(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    first, *middle, last = [a, b, a, b]
    return first, middle, last


def short_circuits(n):
    return n and 10 // n, n or "none", 0 < n < 5 != n, not n, 1 if n else 2.5


def comprehensions(n):
    i = "kept"
    pairs = [(i, j) for i in range(n) if i != 1 for j in range(i)]
    return pairs, {k: k * k for k in range(n)}, sum(k for k in range(n)), i, [y for k in range(n) if (y := k * 2) > 2]


def closures(n):
    total = 0

    def add(amount, times=2):
        nonlocal total
        total += amount * times
        return lambda: total + n

    read = add(1)
    add(n, times=3)
    return read()


def variadic(n):
    def collect(first, /, *rest, flag=False, **named):
        return first, rest, flag, named

    return collect(n), collect(*range(n + 1), 9, flag=True, **{"a": 1}, b=2)


def handlers(n):
    log = []
    for divisor in (n, 0, 1):
        try:
            log.append(6 // divisor)
            if divisor == 1:
                raise KeyError("one")
        except (ValueError, ArithmeticError):
            log.append("zero")
            continue
        except KeyError as error:
            log.append(isinstance(error, LookupError))
        else:
            log.append("fine")
        finally:
            log.append("done")
    return log


def continue_under_cleanup(n):
    i = rounds = 0
    while i < n:
        try:
            rounds += 1
            continue
        finally:
            i += 1
    else:
        rounds = -rounds
    return rounds


def generators_stop_early(n):
    seen = []
    found = any(seen.append((i, j)) or i * j > 1 for i in range(n) for j in range(n))
    return found, seen, all(6 // (2 - i) < 6 for i in range(n)), next((9 // (3 - i) for i in range(1, n)), None)


def strings(n):
    return f"{n:03d}|{n / 3:.2f}|{'a'!r}|{n=}|{{}}|{n:>{n + 2}}", "a\tb\x41é" r"\n", """x'"y"""


def literals(n):
    return n + 0x1F + 0b11 + 0o17 + 1_000, 1e-3, 2.0**-1, -(2**2), -9223372036854775808, math.pi


def recursion(n):
    return 1 if n < 2 else n * recursion(n - 1)


def local_import(n):
    import math as m
    from math import floor

    return m.sqrt(n) + floor(2.5)


PROGRAMS = [loops_with_exits, swaps, short_circuits, comprehensions, closures, variadic, handlers, strings, literals]


@pytest.mark.parametrize("n", [0, 3, 9])
@pytest.mark.parametrize("program", [*PROGRAMS, recursion, local_import, continue_under_cleanup, generators_stop_early])
def test_program(program, n):
    check(program, n)


@pytest.mark.parametrize("program", [loops_with_exits, swaps, short_circuits, comprehensions, handlers])
def test_code_is_source_that_means_the_same(program):
    again = getattr(jit.CompilationUnit(jit.script(program).code), program.__name__)
    for n in (0, 3, 9):
        assert_same(again(n), program(n))


def test_variable_with_no_value_raises_only_when_it_is_read():
    check(assigned_in_one_branch, 2)
    check_raises(assigned_in_one_branch, 0)


def test_control_flow_on_tensors():
    def halve(x):
        steps = 0
        while x.abs().max() > 1:
            x = x / 2 if x.sum() > 0 else -x / 3
            steps += 1
        for row in x:
            steps += int(row.sum() > 0)
        return x, steps, float(x[0, 0]), bool(x[0, 0] > 0)

    check(halve, torch.randn(3, 4) * 50)


def test_globals_and_cells_are_read_at_call_time(monkeypatch):
    offset = 1
    compiled = jit.script(lambda x: x * SCALE + offset)
    assert compiled(1) == 4
    monkeypatch.setitem(globals(), "SCALE", 5)
    offset = 10
    assert compiled(1) == 15


def test_variable_that_holds_an_operator_is_read_at_call_time():
    activation = torch.relu
    compiled = jit.script(lambda x: activation(x))
    assert compiled(-torch.ones(1)) == 0
    activation = torch.abs
    assert compiled(-torch.ones(1)) == 1


def test_long_chain_of_lists_is_released():
    source = "def f(n):\n    chain = []\n    for _ in range(n):\n        chain = [chain]\n    return len(chain)\n"
    assert jit.CompilationUnit(source).f(1_000_000) == 1


def test_lambdas_on_one_line_are_told_apart():
    first, second = jit.script(lambda x: x + 1), jit.script(lambda x: (lambda y: y * x)(5))
    assert (first(2), second(2)) == (3, 10)


class Span(NamedTuple):
    low: int
    high: int = 9


def test_named_tuples_keep_their_class():
    result = jit.script(lambda span: Span(low=span.high))(Span(1, 2))
    assert type(result) is Span
    assert result == (2, 9)


def test_changes_to_containers_reach_the_caller():
    def record(items, table, x):
        items.append(x * 2)
        table["nested"][0] = len(items)
        return items

    check(record, [1], {"nested": [0]}, torch.ones(2))
    items = []
    assert jit.script(record)(items, {"nested": [0]}, 1) is items


def test_annotations_are_not_enforced():
    def twice(a: int, b: int):
        before = a + b
        a += 1
        return before, a + b, (a + b) * (a + b)

    check(twice, 1, 2)
    check(twice, torch.ones(2), 2.5)


def test_decorator_keeps_the_name_and_the_docstring():
    @jit.script
    def documented(x):
        """Adds one."""
        return x + 1

    assert (documented.__name__, documented.__doc__, documented(1)) == ("documented", "Adds one.", 2)


@pytest.mark.parametrize("optimize", [True, False])
def test_named_results(optimize):
    unit = jit.CompilationUnit(
        """
        def one(a) -> (b):
            b = a + 1

        def two(a, early: bool = False) -> (a, c):
            c = one(a)
            if early:
                return
            a = c * 2

        def typed(a) -> (Tensor, int):
            return a, 1
        """,
        optimize,
    )
    assert (unit.one(1), unit.two(1), unit.two(1, early=True), unit.typed(5)) == (2, (4, 2), (1, 2), (5, 1))


def test_functions_of_a_unit_call_each_other_in_any_order():
    unit = jit.CompilationUnit(
        "def even(n):\n  return n == 0 or odd(n - 1)\ndef odd(n):\n  return n > 0 and even(n - 1)"
    )
    unit.define("def both(n):\n\treturn even(n), odd(n)\n")
    assert unit.both(7) == (False, True)


def test_source_strings_have_pytorchs_functional():
    unit, x = (
        jit.CompilationUnit("def f(x):\n    return F.elu(x, 1.0, True), torch.nn.functional.relu(x)\n"),
        -torch.ones(2),
    )
    assert unit.f(x)[0] is x
    assert_same(x, torch.nn.functional.elu(-torch.ones(2)))


def test_failed_define_adds_nothing():
    unit = jit.CompilationUnit()
    with pytest.raises(jit.Error, match="undefined value ghost"):
        unit.define("def good(x):\n    return x\ndef bad(x):\n    return ghost\n")
    unit.define("def good(x):\n    return x + 1\n")
    assert unit.good(1) == 2


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_line_endings_comments_and_continuations(ending):
    lines = [
        "﻿# größe",
        "def f(größe,",
        "  b=2):  # note",
        "",
        "    x = größe + \\",
        "  b; y = [x,",
        "]",
        "    return y",
    ]
    assert jit.CompilationUnit(ending.join(lines)).f(1) == [3]


def test_print(capsys):
    jit.CompilationUnit("def f(x):\n    print('x is', x * 2, 1.5, None, sep='|')\n").f(torch.ones(2))
    assert capsys.readouterr().out == "x is|tensor([2., 2.])|1.5|None\n"


def test_unsupported_code_fails_only_when_it_is_reached():
    unit = jit.CompilationUnit("def f(n):\n    if n:\n        return torch.no_such_thing(b'x')\n    return 0\n")
    assert unit.f(0) == 0
    with pytest.raises(jit.Error, match=r"(?s)bytes.*line 3"):
        unit.f(1)
