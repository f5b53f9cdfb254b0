"""Random nests of hot loops, branches and calls on plain numbers agree with Python.

RUSHLIGHT_TEST_SEEDS=first:last tries other ones.
"""

import math
import os
import random

import pytest

import rushlight as jit

SEEDS = range(*map(int, os.environ.get("RUSHLIGHT_TEST_SEEDS", "0:40").split(":")))

# Ints stay far below 64 bits. {n} is an int, {x} any number, and {t} a test.
INTS = ["({n} + {n})", "({n} - {n})", "({n} * {n} % 1009)", "({n} // 4)", "({n} % -7)", "({n} // ({n} | 1))"]
INTS += ["({n} ^ {n})", "({n} >> {n} % 5)", "({n} % 9 << 3)", "abs({n})", "min({n}, {n})", "({n} if {t} else {n})"]
INTS += ["int(math.sin({x}) * 9)", "({t})", "math.gcd({n}, 12)", "({n} or {n})", "(~{n})", "round({x} % 5)"]
NUMBERS = ["({x} * 0.3 + {x} * 0.7)", "({x} / 3)", "({x} - {n})", "math.cos({x})", "({x} % 2.5)", "({x} // 1.5)"]
NUMBERS += ["max({x}, {x})", "({x} if {t} else {x})", "(-{x})", "math.sqrt(abs({x}))", "float({n})", "({x} and {x})"]
NUMBERS += ["math.atan({x}) ** 2", "math.exp(-abs({x}))", "math.log(abs({x}) + 1)"]
TESTS = ["{n} % 3 == 0", "{x} < {x}", "{n} & 1", "{n} <= {n} < {n}", "not {n} % 5", "({t} and {t})", "({t} or {t})"]
TESTS += ["i % 97 == 5", "{x} != {x}"]
STEPS = ["a = {n} % 9973", "b = {n} % 101", "a, b = b, a", "x = {x} % 1000", "y = math.tanh({x})", "x, y = y, x"]
STEPS += ["b += {t}", "y = {n} % 7", "c = {t}", "x += math.sin({x})", "a, b = divmod({n} % 9973, 7)", "c = not c"]
CALLS = ["a, y = helper({n} % 50, {n} % 50, {x} % 9)", "b, x = helper(a, y={x} % 9, b={n} % 9, x=1.5)"]


class Writer:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.depth = 0

    def __getitem__(self, kind):
        leaves = {"n": "a b i j 2 -3 c", "x": "x y x y a 0.5", "t": "c a>b"}[kind].split()
        if self.depth > 1 or self.dice.random() < 0.4:
            return f"({self.dice.choice(leaves)})"
        return self.fill({"n": INTS, "x": NUMBERS, "t": TESTS}[kind], 1)

    def fill(self, templates, deeper=0):
        self.depth += deeper
        text = self.dice.choice(templates).format_map(self)
        self.depth -= deeper
        return text

    def block(self, depth, steps, exits):
        lines = []
        for _ in range(self.dice.randint(1, 3)):
            lines += self.statement(depth, steps, exits)
        return [f"    {line}" for line in lines]

    def statement(self, depth, steps, exits):
        kind = self.dice.choice(["step"] * 3 + ["if", "exit", "for", "while"] if depth < 3 else ["step"])
        if kind == "step":
            return [self.fill(steps)]
        if kind == "exit":
            return [f"if {self['t']}: {self.dice.choice(exits)}"]
        if kind == "if":
            lines = [f"if {self['t']}:"]
        elif kind == "for":
            lines = [
                self.fill(["for j in range({n} % 4):", "for j in range({n} % 6, 0, -2):", "for j in range(1, 3):"])
            ]
        else:
            count = f"k{depth}"
            lines = [f"{count} = {self['n']} % 4", f"while {count}:", f"    {count} -= 1"]
        lines += self.block(depth + 1, steps, exits if kind == "if" else [*exits, "break", "continue"])
        return lines + (["else:", *self.block(depth + 1, steps, exits)] if self.dice.random() < 0.4 else [])

    def source(self):
        loop = self.dice.choice(
            [["for i in range(count):"], ["for i in range(-count, 2 * count, 3):"], ["while i < count:", "    i += 1"]]
        )
        last = self.dice.choice(["pass", "break", "return a, x"])
        helper = ["    i = j = c = 1", *self.block(1, STEPS, ["return b, x"]), "    return a, y"]
        body = [*loop, *self.block(1, STEPS + CALLS, ["continue"]), f"    if i == 2901: {last}"]
        lines = ["def helper(a, b, x, y=0.25):", *helper, "def main(count, a, b, c, x, y):", "    i = j = 0"]
        return "\n".join([*lines, *(f"    {line}" for line in body), "    return a, b, c, x, y, i, j\n"])


@pytest.mark.parametrize("seed", SEEDS)
def test_scalar_program(seed):
    source = Writer(seed).source()
    python = {"math": math}
    exec(source, python)
    compiled = jit.CompilationUnit(source).main
    for arguments in [(3000, 5, -2, True, 0.5, -1.25), (40, 0, 7, False, 3, 0), (300, -9, 1, True, -0.0, 8.5)]:
        assert repr(compiled(*arguments)) == repr(python["main"](*arguments)), f"{arguments}\n{source}"
