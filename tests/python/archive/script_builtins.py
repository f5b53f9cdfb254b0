"""Small TorchScript functions over each builtin that takes no tensor, with hard arguments. torch.jit is the oracle.

`python script_builtins.py` tries many more arguments than the tests do, and counts the differences.
"""

import cmath
import io
import itertools
import math
import random
import re
import warnings

import torch

import rushlight

INF, NAN, LEAST, MOST = math.inf, math.nan, -(2**63), 2**63 - 1
INTS = [0, 1, -1, 2, -2, 3, -3, 5, 7, -7, 21, 64, 200, 2**31, 2**53 + 1, -(2**53) - 1, MOST, LEAST]
SMALL = [0, 1, -1, 2, -2, 3, 4, -4, 7, 8, -20, 20]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.5, -3.5, 0.1, 3.0, 1e-20, -1e-20, 1e10, 2.0**53, 1e19, 1e300]
FLOATS += [INF, -INF, NAN]
PARTS = ["", "a", "b", " ", ",", "aa", "aaa", "abcab", "é", "éb"]
TEXTS = [*PARTS, "aÉ日b", " a  b ", "a,b,,c,", "A b'C1d", "Ab Cd", "AB", "\ra\t\x1c\v", "a\nb\r\nc\r\fd\x1de\n", "\x1c"]
TEXTS += ["\ta\tb\nc\t", "12", "-7", "+3", " 4", "5 ", "1_0", "1.5e3", "1e999", "inf", "0x1f", "_a1", "9" * 20]
POOLS = {
    "int": INTS,
    "float": FLOATS,
    "bool": [False, True],
    "str": TEXTS,
    "complex": [0j, 1 + 0j, -1 + 0j, 1j, 1.5 - 2j, -0.25 + 0.1j, complex(INF, 1), complex(0, NAN)],
    "number": [0, -3, 2, 2.5, -0.5, NAN],
    "List[int]": [[], [0], [2, 1, 2], [3, -1, 0, 7, 5], [2**31, 2**31], [MOST, 1]],
    "List[float]": [
        [],
        [0.0],
        [-0.0],
        [2.5, 1.0, 2.5],
        [0.1, 0.2, 0.3],
        [NAN],
        [1.0, NAN, 0.5],
        [NAN, 1.0],
        [INF, -INF],
    ],
    "List[bool]": [[], [False], [True, False, True], [False, True]],
    "List[str]": [[], [""], ["a"], ["b", "é", "a", "", "B"]],
    "List[complex]": [[], [1j, 2 + 0.5j]],
    "Dict[str, int]": [{}, {"a": 1}, {"b": 1, "é": 2, "a": 3}],
    "Dict[int, int]": [{}, {3: 1, -1: 2, 0: 3}],
    "Dict[bool, int]": [{}, {True: 1, False: 2}],
    "Dict[float, int]": [{}, {0.0: 1, 2.5: 2}],
    "Dict[complex, int]": [{}, {1j: 1, 0j: 2}],
    "List[Tuple[str, int]]": [[], [("b", 1), ("a", 2), ("b", 3)]],
    "List[Tuple[int, int]]": [[], [(2, 1), (1, 2), (2, 0)]],
    "Optional[int]": [None, *SMALL, MOST, LEAST],
    "Optional[str]": [None, *TEXTS[:9]],
    "Tuple[int, str]": [(1, "a"), (-1, "")],
    "Tuple[float]": [(2.0,), (0.1,)],
    "Dict[str, List[float]]": [{}, {"a": [1.0, 0.5], "b": []}],
    "Any": [
        None,
        True,
        3,
        2.0,
        "a",
        1j,
        [1],
        [True],
        [0.5],
        ["a"],
        (1, 2.0),
        (True,),
        {"a": 1},
        {1: "a"},
        torch.ones(1),
    ],
}

# They act on the process, or are no builtins of Python's.
OTHERS = re.compile(
    "_[a-rt-z].*|_size.*|sym_.*|is_.*|manual_seed|set_grad_enabled|save|warn|device|Size|broadcast_shapes|dequantize|"
    "can_cast|promote_types|result_type|get_autocast_dtype|AddStatValue|Autograd.*|IfThenElse|Module.*|Raise.*|"
    "Reduction.*|Tuple.*|unchecked_.*|awaitable.*|rangelist|format|percentFormat"
)
# Their ints are sizes or counts, so that a huge one would take all memory or time.
GROWING = ("center", "ljust", "rjust", "zfill", "expandtabs")
TESTED = """int; float; bool; str; complex; Tensor; list; tuple; (int, float); Optional[int]; List[int]; List[float]
    List[bool]; List[str]; List[Optional[int]]; List[Any]; Dict[str, int]
    Tuple[int, float]; Tuple[int]; Tuple[Any, Any]"""


def schema_cases():
    """Parameter types and a body over a, b, c and d, for each overload and each number of arguments."""
    for schema in torch._C._jit_get_all_schemas():
        package, name = schema.name.split("::")
        if package not in ("aten", "prim") or OTHERS.fullmatch(name):
            continue
        types = [re.sub(r"\bt(Val|\d)?\b", "int", argument.type.annotation_str) for argument in schema.arguments]
        if not types or not set(types) <= POOLS.keys() or "Tensor" in str(schema):
            continue
        required = sum(not argument.has_default_value() for argument in schema.arguments)
        for count in range(max(required, 1), len(types) + 1):
            call = f"torch.ops.{package}.{name}({', '.join('abcd'[:count])})"
            # What a method does to its container counts too, though `sum` empties a complex list by mistake.
            shown = "" if name == "sum" else ", a"
            yield tuple(types[:count]), f"return {call}{shown}" if schema.returns else f"{call}; return a"


def written_cases():
    """What has no schema of its own, or a schema that takes any type."""
    for kind in POOLS:
        if kind != "Any":
            yield (kind,), "return str(a)"
            yield (kind,), "return '<{}>'.format(a)"
            yield (kind,), "return '<%s>' % (a,)"
    for kind in ("int", "float", "bool", "str", "complex", "Optional[int]", "Tuple[int, str]", "List[int]"):
        yield (kind,), "return hash(a)"
    for field in ("d", "i", "f", "F", "e", "E", "c", "%", "5d", ".2f", "x"):
        for kind in ("int", "float", "str", "bool"):
            yield (kind,), f"return '<%{field}>' % (a,)"
    yield ("int",), "return '{{}} {} {0} {'.format(a, a)"
    yield ("int",), "return '{}'.format(a, a)"
    yield ("int",), "return '{} {}'.format(a)"
    yield ("int",), "return '%d' % (a, a)"
    yield ("int",), "return '%d %d %%' % (a, a)"
    for tested in re.split(r";|\n", TESTED):
        yield ("Any",), f"return isinstance(a, {tested.strip()})"
    yield ("str",), "return [ord(letter) for letter in a]"
    yield ("str", "Optional[int]", "Optional[int]"), "return [ord(letter) for letter in a[b:c]]"
    yield ("str", "str"), "return a in b"
    for kind in ("List[int]", "List[float]", "List[bool]"):
        yield (kind,), "return torch.tensor(a).dtype, torch.as_tensor([a]).dtype, torch.tensor(a[:0]).dtype, sum(a[:0])"
        yield (kind,), "return torch.tensor(a, dtype=torch.float64).dtype"
        yield ("bool",), f"items: {kind} = []; return torch.tensor(items).dtype, sum(items)"
    yield ("bool",), "return torch.tensor(torch.tensor(a).size()).dtype"
    yield ("int",), "return ord(chr(a))"
    yield ("int", "int"), "a += b; a *= b; a -= 7; a <<= 3; return a"
    yield ("float", "float"), "table = {a: 1}; table[b] = 2; return table, table.get(a), b in table"
    yield ("List[Tuple[int, int]]",), "return sorted(a)"
    yield ("List[Tuple[str, int]]",), "a.sort(reverse=True); return a"
    yield ("Tuple[float]", "int"), "return a[b]"
    for literal in ("1e400", "-1e400", "1e400 - 1e400", "-0.0", "1e400j", "-1e400j", "-2.5j", "complex(-0.0, -0.0)"):
        yield ("bool",), f"return {literal}"
    yield ("bool",), "return complex(1e400 - 1e400, 1e400 - 1e400), complex(-1e400, 1.0), -9223372036854775807 - 1"
    yield ("bool",), r"return '\a\b\f\v\001\177é\\\'', len('é')"


def cases():
    return list(dict.fromkeys([*schema_cases(), *written_cases()]))


def operator_in(body):
    return re.search(r"torch\.ops\.\w+\.(\w+)|$", body)[1]


def is_undefined(name, a, b=None, c=None, *more):
    """Whether torch.jit would crash, never return or give an arbitrary int."""
    if name in ("floordiv", "remainder", "divmod", "__round_to_zero_floordiv", "gcd") and type(a) is type(b) is int:
        is_unchecked = name in ("remainder", "__round_to_zero_floordiv")
        return (b == 0 and is_unchecked) or {a, b} == {LEAST, -1} or (name == "gcd" and LEAST in (a, b))
    if isinstance(a, str) and name in ("count", "rsplit", "replace"):
        return b == "" and not (name == "replace" and more and more[0] >= 0)
    if name in ("sort", "sorted"):
        return any(item != item for item in a)
    if name == "Int":
        return isinstance(a, float) and not abs(a) < 2**63
    if name == "pow":
        # It raises for an int or a float, as we do, but not for a `number`.
        return a == 0 and isinstance(b, (int, float)) and b < 0
    if name == "factorial":
        return a > 65 or a == LEAST
    if name == "slice":
        return more == (LEAST,)
    return (name == "center" and b < 0) or (name == "floor" and a == MOST)


def arguments_for(types, body, most):
    name = operator_in(body)
    is_growing = name in GROWING or (name in ("mul", "mul_") and "List[int]" in types)
    pools = [SMALL if kind == "int" and is_growing else POOLS[kind] for kind in types]
    if types[0] == "str":
        # Places and parts that are likely to matter.
        pools[1:] = [PARTS if pool is TEXTS else SMALL if pool is INTS else pool for pool in pools[1:]]
    every = list(itertools.product(*pools))
    return [row for row in random.Random(0).sample(every, min(most, len(every))) if not is_undefined(name, *row)]


def loaded_pair(types, body):
    parameters = ", ".join(f"{name}: {kind}" for name, kind in zip("abcd", types, strict=False))
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    data = torch.jit.CompilationUnit(f"def f({parameters}):\n{lines}").f.save_to_buffer()
    return rushlight.load(io.BytesIO(data)), torch.jit.load(io.BytesIO(data))


def outcome(method, arguments):
    try:
        return method(*arguments)
    except (RuntimeError, ArithmeticError, LookupError, TypeError, ValueError):
        return Exception


def is_same(a, b, tolerance=1e-15):
    """The last digits of a float may differ."""
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return is_same(list(a.items()), list(b.items()), tolerance)
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all(is_same(x, y, tolerance) for x, y in zip(a, b, strict=True))
    return repr(a) == repr(b) or (isinstance(a, (float, complex)) and a != b and cmath.isclose(a, b, rel_tol=tolerance))


def differences(group, most):
    """The case, the arguments, our result and torch.jit's. `Exception` stands for any error."""
    for types, body in group:
        pair = loaded_pair(types, body)
        for arguments in arguments_for(types, body, most):
            found, expected = (outcome(module.forward, arguments) for module in pair)
            # PyTorch computes a function of a `number` in float32.
            if not is_same(found, expected, 1e-7 if types == ("number",) else 1e-15):
                yield (types, body), arguments, found, expected


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first = {}
    for case, *rest in differences(cases(), 3000):
        first.setdefault(case, rest)
    for case, rest in first.items():
        print(case, *rest)
    print(f"{len(first)} of {len(cases())} functions differ")
