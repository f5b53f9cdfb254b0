"""Python's arithmetic on bools, ints and floats is written four times. One table holds each of them to CPython."""

import itertools
import math
import re

import pytest
import torch
from reloading import load_here, load_in_torch, saved

import rushlight as jit
from rushlight import _native

LEAST, GREATEST, EXACT = -(2**63), 2**63 - 1, 2**53
OPERANDS = {
    bool: [False, True],
    int: [0, 1, -1, 2, -3, 7, -7, 62, 63, 64, 2**31, EXACT + 1, -EXACT - 1, 2**62, GREATEST - 1, GREATEST, LEAST],
    float: [
        *(0.0, -0.0, 5e-324, -1e-20, 0.1, -0.5, 1.0, -1.0, 2.5, 3.0, -7.5),
        *(2.0**53, 1e16, 2.0**63, -(2.0**63), 1e300, math.inf, -math.inf, math.nan),
    ],
}
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "<", "<=", ">", ">=", "==", "!="]
FUNCTIONS = ["abs", "bool", "int", "float", "round", "math.floor", "math.ceil", "math.trunc"]
EXPRESSIONS = [
    *(f"a {operator} b" for operator in OPERATORS),
    *(f"{function}(a)" for function in FUNCTIONS),
    *("min(a, b)", "max(a, b)", "-a", "+a", "~a", "not a", "a != a"),
    # A constant on the right gets code of its own.
    *("a // 4", "a % 4", "a // 3", "a % 3", "a // -3", "a % -3", "a ** 2", "a ** 3", "a ** -1"),
]


class TooLarge(Exception):
    """Python's result is an int of more than 64 bits."""


class Complex(Exception):
    """Python's result is a complex number."""


def in_cpython(expression, operands):
    """The result, or the exception."""
    a, b = operands[0], operands[-1]
    # Python would take for ever over these.
    grows = {"a ** b": abs(a) > 1, "a << b": a != 0}.get(expression)
    if grows and isinstance(a, int) and isinstance(b, int) and b > 64:
        return TooLarge()
    result = outcome(eval, expression, {"a": a, "b": b, "math": math})
    if isinstance(result, int) and not LEAST <= result <= GREATEST:
        return TooLarge()
    return Complex() if isinstance(result, complex) else result


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return error


def table(expression):
    """For each choice of types: those by the operand's name, and pairs of operands and what CPython makes of them."""
    count = 2 if re.search(r"\bb\b", expression) else 1
    for types in itertools.product(OPERANDS, repeat=count):
        rows = itertools.product(*(OPERANDS[kind] for kind in types))
        yield dict(zip("ab", types, strict=False)), [(operands, in_cpython(expression, operands)) for operands in rows]


def declared(types):
    return ", ".join(f"{name}: {kind.__name__}" for name, kind in types.items())


def raises(outcome):
    return isinstance(outcome, Exception)


def agree(actual, expected):
    """A repr tells 1 from 1.0 and from True, and 0.0 from -0.0."""
    if isinstance(expected, TooLarge):
        return isinstance(actual, OverflowError) and "an int has 64 bits" in str(actual)
    if isinstance(expected, Complex):
        return raises(actual) and "complex" in str(actual)
    return isinstance(actual, type(expected)) if raises(expected) else repr(actual) == repr(expected)


def has_one_result_type(expression, types):
    """False where the values of the operands decide it, as for min(1, 2.5) and 2 ** -1."""
    if expression.startswith(("min", "max")):
        return types["a"] is types["b"]
    return expression != "a ** b" or float in types.values()


class Loop:
    """The expression in a loop of one round, which shows who ran it."""

    def __init__(self, expression, types, optimize):
        source = f"def f(rounds, runs, result, {declared(types)}):\n"
        source += f"    for _ in range(rounds):\n        if runs: result = {expression}\n    return result\n"
        self.function = jit.CompilationUnit(source, optimize=optimize).f

    def heat(self, result_type, operands):
        self.function(5000, False, result_type(), *operands)

    def run(self, result_type, operands):
        """The outcome, and whether the interpreter finished the round."""
        before = _native.interpreted_rounds()
        return outcome(self.function, 1, True, result_type(), *operands), _native.interpreted_rounds() != before


def in_the_interpreter(expression, types, rows):
    loop = Loop(expression, types, optimize=False)
    for operands, expected in rows:
        actual, is_interpreted = loop.run(int, operands)
        assert agree(actual, expected), (operands, actual, expected)
        assert is_interpreted or raises(expected)


def in_machine_code(expression, types, rows):
    """It may hand an error, a rare value or a change of type back to the interpreter, but nothing else."""
    loop = Loop(expression, types, optimize=True)
    result_types = [*dict.fromkeys(type(expected) for _, expected in rows if not raises(expected))] or [int]
    for result_type in result_types:
        loop.heat(result_type, rows[0][0])
    for operands, expected in rows:
        actual, is_interpreted = loop.run(result_types[0] if raises(expected) else type(expected), operands)
        assert agree(actual, expected), (operands, actual, expected)
        if is_interpreted and not raises(expected) and math.isfinite(expected):
            is_rare = not all(abs(operand) <= EXACT for operand in operands)
            is_rare |= expression in ("a << b", "a >> b") and operands[1] > 63
            if "**" in expression and float not in types.values():
                assert is_rare or types["a"] is bool or isinstance(expected, float), operands
            else:
                assert is_rare or not has_one_result_type(expression, types), operands


def outside_rushlight(expression, operands, expected):
    """What another runtime must give. It differs from CPython only in the two ways that docs/saving.md lists."""
    if isinstance(expected, TooLarge) and expression in ("a + b", "a - b", "a * b", "-a", "abs(a)"):
        whole = eval(expression, {"a": operands[0], "b": operands[-1]})
        return (whole - LEAST) % 2**64 + LEAST
    if expression.startswith(("min", "max")) and float in map(type, operands):
        return (min if expression.startswith("min") else max)(operands, key=float)
    compares = re.fullmatch(r"a (<|<=|>|>=|==|!=) b", expression)
    if expression == "a / b" or (compares and float in map(type, operands)):
        return in_cpython(expression, [float(operand) for operand in operands])
    return expected


def in_a_portable_file(expression, types, rows):
    if all(isinstance(expected, TypeError) for _, expected in rows):
        return
    archive, is_portable = saved(jit.CompilationUnit(f"def f({declared(types)}):\n    return {expression}\n").f)
    assert is_portable
    here, in_torch = load_here(archive), load_in_torch(archive)
    assert isinstance(in_torch, torch.jit.ScriptModule)
    for operands, expected in rows:
        actual = outcome(here, *operands)
        assert raises(actual) if isinstance(expected, Complex) else agree(actual, expected), (
            operands,
            actual,
            expected,
        )
        # torch.jit has its own types of error.
        actual, expected = outcome(in_torch, *operands), outside_rushlight(expression, operands, expected)
        assert raises(actual) if raises(expected) else agree(actual, expected), (operands, actual, expected)


def in_onnx_runtime(expression, types, rows):
    """Each operand is an input of the file. That checks for a zero divisor, but not for other errors."""
    from onnx_support import Exported

    def tensors(operands):
        return tuple(torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else None) for x in operands)

    if all(isinstance(expected, TypeError) for _, expected in rows):
        return
    numbers = "".join(f"    {name} = {kind.__name__}({name}_in)\n" for name, kind in types.items())
    source = f"def f({', '.join(f'{name}_in' for name in types)}):\n{numbers}    return {expression}\n"
    function, example = jit.CompilationUnit(source).f, tensors(kind(1) for kind in types.values())
    if expression in ("a << b", "a >> b") or not has_one_result_type(expression, types):
        with pytest.raises(jit.Error, match="depends on the inputs"):
            Exported(function, example)
        return
    exported = Exported(function, example, check=False)
    assert len(exported.session.get_inputs()) == len(types)
    for operands, expected in rows:
        actual = outcome(lambda given: exported(*given)[0].item(), tensors(operands))
        expected = outside_rushlight(expression, operands, expected)
        if isinstance(expected, ZeroDivisionError):
            assert raises(actual), (operands, actual)
        elif not raises(expected):
            assert agree(actual, expected), (operands, actual, expected)


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("route", [in_the_interpreter, in_machine_code, in_a_portable_file, in_onnx_runtime])
def test_arithmetic_is_pythons(route, expression):
    for types, rows in table(expression):
        route(expression, types, rows)
