"""Hot loops over plain numbers run as machine code, and mean what they mean in the interpreter."""

import enum
import io
import math
import random
import signal
import threading

import pytest
import torch

import rushlight as jit
from rushlight import _native

SCALE = 3
STOP = False


def collatz(limit):
    total = 0
    for start in range(1, limit):
        n = start
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            total += 1
    return total


def is_prime(n, first=2):
    for divisor in range(first, math.isqrt(n) + 1):
        if n % divisor == 0:
            return False
    return n > 1


def primes(limit):
    count = 0
    for n in range(limit):
        count += is_prime(n)
    return count


def mandelbrot(size):
    inside = 0
    for cell in range(size):
        x, y = 0, 0
        for _ in range(40):
            x, y = x * x - y * y + cell % 61 / 30 - 1.5, 2 * x * y + cell // 61 / 40
            if x**2 + y**2 > 4:
                break
        else:
            inside += 1
    return inside


def series(count):
    total = 0
    for i in range(count, 0, -3):
        if i % 5 == 0:
            continue
        total += math.sin(i) / math.sqrt(i) + math.hypot(i, SCALE) % 1.5 + max(0, round(i / 7) - 9)
    return total


def fibonacci(count):
    a, b = 0, 1
    while count > 0:
        a, b = b, (a + b) % 1000003
        count -= 1
    return a, b, count


@pytest.mark.parametrize("function", [collatz, primes, mandelbrot, series, fibonacci])
def test_a_hot_loop_leaves_the_interpreter(function):
    compiled = jit.script(function)
    for _ in range(4):
        assert compiled(4000) == function(4000)
    before = _native.interpreted_rounds()
    assert repr(compiled(5001)) == repr(function(5001))
    assert _native.interpreted_rounds() - before < 50


def test_an_error_comes_from_its_own_round_and_line():
    def grow(count):
        n = 1
        for i in range(count):
            n += i
            if i > 5000:
                n *= 3
        return n

    def divide(count):
        total, i = 0, 0
        try:
            for i in range(count):
                total += 100 // (7000 - i)
        except ZeroDivisionError:
            return total, i
        return None

    with pytest.raises(OverflowError, match=r"n \*= 3"):
        jit.script(grow)(9000)
    assert jit.script(divide)(9000) == divide(9000)


def test_a_branch_with_effects_is_left_to_the_interpreter():
    def sample(count, x):
        found = []
        for i in range(count):
            if i % 4000 == 3999:
                found.append(i)
                x = x + i
        return found, x

    found, x = jit.script(sample)(20000, torch.ones(1))
    assert found == list(range(3999, 20000, 4000))
    assert x.item() == 1 + sum(found)


def test_types_globals_and_callees_may_change(monkeypatch):
    class Step(enum.IntEnum):
        ONE = 1

    def total(start, step, change):
        last = step
        for _ in range(3000):
            start = change(start) + step * SCALE
        return start, last

    compiled = jit.script(total)
    for scale in (3, 0.5, True):
        monkeypatch.setitem(globals(), "SCALE", scale)
        for arguments in [
            (0, 1, abs),
            (0.5, 1, abs),
            (0, Step.ONE, abs),
            (0, 1, lambda x: -x),
            (0, 1, lambda x: x - 2),
        ]:
            assert repr(compiled(*arguments)) == repr(total(*arguments))


def test_a_branch_that_never_runs_may_name_what_cannot_be_read():
    huge = 2**70

    def total(count, first):
        result = 0
        for i in range(count):
            if i == first:
                result += huge
            if i == first + 1:
                result += late
            result += i
        return result

    compiled = jit.script(total)
    assert compiled(5000, -5) == total(5000, -5)
    with pytest.raises(NameError, match="late"):
        compiled(5000, -1)
    late = 1
    assert compiled(5000, -1) == total(5000, -1)


def test_an_endless_loop_sees_other_threads_and_signals(monkeypatch):
    def spin():
        n = 0
        while not STOP:
            n ^= 1
        return n

    def interrupt(number, frame):
        raise KeyboardInterrupt

    compiled = jit.script(spin)
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            compiled()
    finally:
        signal.signal(signal.SIGALRM, previous)
    threading.Timer(0.1, monkeypatch.setitem, (globals(), "STOP", True)).start()
    assert compiled() in (0, 1)


def test_an_archive_keeps_torchscripts_meaning():
    unit = torch.jit.CompilationUnit(
        "def f(count: int):\n"
        "    total = 0.0\n"
        "    for i in range(count):\n"
        "        total = total + (i % 3) ** 2 + float(i) // 0.1 + min(1 / (i % 900), 2.0)\n"
        "    return total\n"
    )
    archive = io.BytesIO(unit.f.save_to_buffer())
    assert jit.load(archive)(6000) == unit.f(6000)


BINARY = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "**", "<", "<=", ">", ">=", "==", "!=", "and", "or"]
UNARY = [
    "-",
    "~",
    "not",
    "abs",
    "int",
    "float",
    "bool",
    "round",
    "math.floor",
    "math.ceil",
    "math.sqrt",
    "math.exp",
    "math.log",
    "math.isnan",
]
LEAVES = [
    "a",
    "b",
    "c",
    "i",
    "i",
    "0",
    "1",
    "2",
    "3",
    "-1",
    "-7",
    "64",
    "0.5",
    "-2.25",
    "True",
    "4611686018427387904",
    "9007199254740993",
    "1e308",
]


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES)
    a, b, c = (f"({random_expression(rng, rng.randrange(depth))})" for _ in range(3))
    forms = [f"{a} {rng.choice(BINARY)} {b}"] * 4
    return rng.choice(
        [*forms, f"{rng.choice(UNARY)}{a}", f"{a} if {b} else {c}", f"{rng.choice(['min', 'max'])}({a}, {b})"]
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic_agrees_with_the_interpreter(seed):
    rng = random.Random(seed)
    source = "def f(count, skip, a, b, c):\n    r = a\n    for i in range(-3, count):\n        if skip: continue\n"
    for choice in range(6):
        source += f"        if c == {choice}: r = {random_expression(rng, 3)}\n"
    source += "    return r\n"
    plain, compiled = jit.CompilationUnit(source, optimize=False).f, jit.CompilationUnit(source).f

    def outcome(function, *arguments):
        try:
            return repr(function(*arguments))
        except (ArithmeticError, ValueError, TypeError, jit.Error) as error:
            return type(error)

    values = rng.choice([[0, 1, -5, 2**62, -(2**63), 2**53 + 1], [0.0, -0.0, 2.5, -1e300, math.inf, math.nan]])
    compiled(5000, True, values[0], values[0], 0)
    for _ in range(200):
        arguments = (rng.randrange(-2, 5), False, rng.choice(values), rng.choice(values), rng.randrange(6))
        assert outcome(compiled, *arguments) == outcome(plain, *arguments), f"{source}\n{arguments}"
