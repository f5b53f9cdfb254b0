"""Python's own values and built-in functions, against CPython."""

# These tests use on purpose the spellings that the linter would replace.
# ruff: noqa: C408, C417, RUF005, RUF017, SIM905, UP030, UP031, UP032

import inspect
import itertools
import math
import random

import pytest
import torch
from support import check, check_raises

import rushlight

INTS = [0, 1, -1, 2, -3, 7, 63, -64, True, False]
FLOATS = [0.0, -0.0, 0.1, 1.0, -2.5, 3.5, 1e300, -1e-300, math.inf, -math.inf, math.nan]
LARGEST = 2**63 - 1
TEXT = "  héllo, wörld 🙂, a,,b\n"


def cases(*functions):
    return pytest.mark.parametrize("function", functions, ids=lambda f: inspect.getsource(f).strip(" ,\n"))


def outcome(function, args):
    """The result's repr, which tells 1 from 1.0 and 0.0 from -0.0, or the built-in type of the exception."""
    try:
        return repr(function(*args))
    except Exception as error:
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")


def check_grid(function, *axes):
    scripted = rushlight.script(function)
    for args in itertools.product(*axes):
        assert outcome(scripted, args) == outcome(function, args), args


@cases(
    lambda a, b: divmod(a, b),
    lambda a, b: (min([a, b]), max(a, b, 1)),
    lambda a, b: math.pow(a, b),
    lambda a, b: math.fmod(a, b),
    lambda a, b: math.log(a, b),
    lambda a, b: (math.atan2(a, b), math.copysign(a, b), math.isclose(a, b, abs_tol=0.2)),
)
def test_pairs_of_numbers(function):
    check_grid(function, INTS + FLOATS, INTS + FLOATS)


@cases(
    lambda x: (str(x), repr([x])),
    lambda x: (round(x, 2), round(x, 0), round(x, -1), round(x, -400), round(x, 400)),
    lambda x: math.sqrt(x),
    lambda x: math.exp(x),
    lambda x: (math.log(x), math.log2(x), math.log10(x), math.log1p(x)),
    lambda x: (math.sin(x), math.cos(x), math.tan(x)),
    lambda x: (math.asin(x), math.acos(x), math.atanh(x)),
    lambda x: (math.tanh(x), math.erf(x), math.fabs(x), math.degrees(x), math.radians(x)),
    lambda x: (math.isnan(x), math.isinf(x), math.isfinite(x), math.frexp(x), math.modf(x), math.ldexp(x, 3)),
    lambda x: (hex(x), oct(x), bin(x), x.bit_length()),
    lambda x: (math.isqrt(x), math.gcd(x, 12, -18), math.lcm(x, 6), math.comb(x, 3), pow(x, 5, -7)),
)
def test_single_numbers(function):
    check_grid(function, INTS + [25, 35, 0.0, -0.0, 0.5, 2.5, -2.675, 1e15, 1234.5, math.inf, math.nan])


def test_floats_print_as_in_python():
    check_grid(lambda x: repr(x), [1e16, 9999999999999998.0, 1e-4, 9.9e-5, 1.5e300, 5e-324, 0.1 + 0.2, 123456.0])


@cases(
    lambda n: int(str(n) + "0"),
    lambda n: round(n, -1),
    lambda n: math.factorial(n),
    lambda n: len(range(-n, n)),
)
def test_ints_overflow(function):
    with pytest.raises(OverflowError):
        rushlight.script(function)(LARGEST)


def test_numbers_are_read_from_text():
    numerals = ["12", " -7\n", "+1_000", "1__0", "_1", "", "-", "--1", "0x1f", "1.5", "1e3", ".5", "1e999", "z"]
    check_grid(lambda text: int(text), numerals + [str(-LARGEST - 1)])
    check_grid(lambda text, base: int(text, base), ["101", "0x1f", "0b11", "-0o7", "z"], [0, 1, 2, 16, 36])
    check_grid(lambda text: float(text), numerals + ["inf", "-Infinity", "NaN", "nan(1)", "1e", "1."])


def test_slices_of_every_sequence():
    bounds = [None, -9, -2, 0, 3, LARGEST]
    steps = [None, 2, -1, -3, 0]
    check_grid(
        lambda a, b, c: ([0, 1, 2, 3, 4][a:b:c], (0, 1, 2)[a:b:c], "aé🙂cd"[a:b:c], range(2, 20, 3)[a:b:c]),
        bounds,
        bounds,
        steps,
    )

    def assign(a, b, c):
        items = [0, 1, 2, 3, 4]
        items[a:b:c] = "xy"
        return items

    def delete(a, b, c):
        items = [0, 1, 2, 3, 4]
        del items[a:b:c]
        return items

    check_grid(assign, bounds, bounds, steps)
    check_grid(delete, bounds, bounds, steps)


@cases(
    lambda a: (a[0], a[-1], len(a), a + a, a * 2, 0 * a, tuple(a) * 2, 3 in a, 9 not in a),
    lambda a: (a < a + [0], a <= a, a > [3, 0], (1, "b") >= (1, "a"), a == tuple(a)),
    lambda a: (a.append(5), a.extend(a), a.extend("ab"), a.insert(-1, 7), a.insert(99, 8)),
    lambda a: (a.pop(), a.pop(0), a.remove(1), a.reverse()),
    lambda a: (a.index(1), a.index(1, 2), a.count(1), tuple(a).count(1.0), a.copy(), a.clear()),
    lambda a: a.sort(key=lambda n: n % 2, reverse=True),
    lambda a: (sorted(a), sorted(a, reverse=True), sorted(["b", "C", "a"], key=lambda s: s.lower())),
    lambda a: (sum(a), sum(a, 0.5), sum([a, a], []), math.prod(a), any(a), all(a + [0]), any([])),
    lambda a: (min(a), max(a, key=lambda n: -n), max([], default=None), min("b", "a", "c")),
    lambda a: (list(enumerate(a, 1)), list(zip(a, "xyz", strict=False)), list(zip(strict=True))),
    lambda a: (list(reversed(a)), list(reversed("aé")), list(reversed(range(1, 9, 3)))),
    lambda a: (list(map(str, a)), list(map(max, a, a[1:])), list(filter(None, [0, 2])), next(iter(a))),
    lambda a: (list(filter(lambda n: n > 1, a)), next(iter([]), 7), callable(len), callable(a), hash(5)),
    lambda a: (4 in range(0, 9, 2), 5 in range(9, 0, -2), 9 in range(9), 2.0 in range(3), range(5)[-1]),
    lambda a: (slice(1, None).indices(5), slice(2).stop, range(1, 5, 2).step, torch.Size(a).numel()),
    lambda a: repr((a, (1,), (), {"k": None}, {2}, set(), range(3), slice(1), ..., "it's", "\t\\\x00'\"é\xa0")),
)
def test_sequences(function):
    check(function, [3, 1, 4, 1, 2])


@cases(
    lambda a: a[5],
    lambda a: a["0"],
    lambda a: a[1.0],
    lambda a: a.pop(-6),
    lambda a: [].pop(),
    lambda a: a.remove(9),
    lambda a: a.index(3, 1),
    lambda a: a < tuple(a),
    lambda a: a + 1,
    lambda a: a * 2**62,
    lambda a: sorted(a + ["x"]),
    lambda a: max([]),
    lambda a: sum(["a"], ""),
    lambda a: next(iter([])),
    lambda a: next(a),
    lambda a: list(zip(a, [1], strict=True)),
    lambda a: list(zip([1], a, strict=True)),
    lambda a: reversed({1}),
    lambda a: range(1, 2, 0),
    lambda a: len(a[0]),
    lambda a: {1: 2}[3],
    lambda a: {1: 2}.pop(3),
    lambda a: {}.popitem(),
    lambda a: {1: 2}[a],
    lambda a: dict([a]),
    lambda a: {1}.remove(2),
    lambda a: {1} + 2,
    lambda a: 1 in "1",
    lambda a: ",".join(a),
    lambda a: ord("ab"),
    lambda a: chr(-1),
)
def test_misuse_raises_as_in_python(function):
    check_raises(function, [3, 1, 4, 1, 2])


def test_augmented_assignment_changes_containers_in_place():
    def augment(items, table):
        same_items, same_table, members = items, table, {1, 2, 3}
        same_members = members
        same_items += (7,)
        same_items *= 2
        same_table |= {"z": 0}
        same_members |= {4}
        same_members -= {1}
        same_members &= {2, 4, 9}
        same_members ^= {2, 5}
        del table["a"], items[0]
        return sorted(members)

    check(augment, [1, 2], {"a": 1})


def test_tuples_and_lists_join():
    assert rushlight.script(lambda a, b: (a + b, b + a))((1,), [2]) == ([1, 2], [2, 1])


def test_a_list_that_holds_itself_prints():
    def loop():
        items = [1]
        items.append(items)
        text = str(items)
        items.clear()
        return text

    check(loop)


def test_iterators_are_lazy():
    def consume():
        seen = []
        first = iter([1, 2, 3, 4, 5])
        found = any(map(lambda n: seen.append(n) or n > 1, first))
        return found, seen, list(zip(first, first, strict=False))

    check(consume)


@cases(
    lambda d: (d["a"], d[2.0], len(d), "a" in d, 5 in d, d.get("x"), d.get("x", 3), d.get("a")),
    lambda d: (list(d), list(d.keys()), list(d.values()), list(d.items()), list(reversed(d))),
    lambda d: (d.setdefault("a", 5), d.setdefault("n"), d.pop("a"), d.pop("a", 0), d.popitem()),
    lambda d: (d.update({"a": 9}), d.update([("p", 1)]), d.update(q=2), d | {"r": 3}),
    lambda d: (dict(), dict(d), dict(d, a=0), dict(zip("ab", "cd", strict=True)), d.copy(), d.clear()),
    lambda d: [sorted(s) for s in ({1, 2} | {3}, {1, 2} & {2, 3}, {1, 2} - {2}, {1, 2} ^ {2, 3}, set("aba"))],
    lambda d: ({1} < {1, 2}, {1} < {1}, {1} <= {1}, {1, 2} > {3}, {1} >= set(), {1}.isdisjoint([2])),
    lambda d: (sorted({1}.union([2], (3,))), {1, 2}.intersection([2]).pop(), len({1, 2}.difference([1], [2]))),
    lambda d: [(s.add(3), s.discard(9), s.remove(1), s.update([4]), sorted(s)) for s in [{1, 2}]],
)
def test_dicts_and_sets(function):
    check(function, {"a": 1, 2: "b", (1, 2): [3]})


@cases(
    lambda s: (len(s), s[3], s[-9], s * 2, s + "é", "wö" in s, s < "é", ord(s[3]), chr(0x1F642), list(s)),
    lambda s: (s.strip(), s.lstrip(), s.rstrip("\nb,"), s.removeprefix("  h"), s.removesuffix("x")),
    lambda s: (s.split(), s.split(None, 1), s.split(","), s.split(", ", 1), "".split(), "".split(",")),
    lambda s: (s.rsplit(None, 1), s.rsplit(",", 2), s.partition(", "), s.rpartition(","), s.rpartition("x")),
    lambda s: (s.replace("l", "LL"), s.replace(",", "", 2), s.replace("", "-"), s.replace("", "-", 2)),
    lambda s: ("é".join(["a", "b"]), "a\r\nb\n\nc".splitlines(), s.splitlines(True), s.index("w")),
    lambda s: ("é".center(4, "*"), "ab".center(5), "é".ljust(3), "é".rjust(3, "ö"), "-5".zfill(4), "".zfill(2)),
    lambda s: [(t.lower(), t.upper(), t.title(), t.capitalize(), t.swapcase()) for t in ["aB c1d", ""]],
    lambda s: [(t.isalpha(), t.isdigit(), t.isalnum(), t.islower(), t.isupper()) for t in ["ab", "1", "A1", ""]],
    lambda s: (s.startswith(("x", "  hé")), s.endswith("b"), s[:2].isspace(), s.isspace(), ascii(s)),
    lambda s: (f"{s!r:>40}|{s!a}|{len(s):{'0'}{4}}|{None}|{[s]}|{{}}", format(1.5), str(ValueError(s))),
    lambda s: ("{} {}".format(1, s), "{1}{0!r}{{}}".format(s, 2), "{:>{}}".format(s, 30)),
    lambda s: "{0[1]} {0[0].start} {x[k]:.1f}".format([range(2), 5], x={"k": 0.25}),
)
def test_strings(function):
    check(function, TEXT)


def test_string_searches():
    bounds = [None, -30, -1, 0, 2, 5, 6]
    check_grid(
        lambda p, a, b: [(s.find(p, a, b), s.rfind(p, a, b), s.count(p, a, b), s.endswith(p, a, b)) for s in ["éaaéa"]],
        ["", "a", "éa"],
        bounds,
        bounds,
    )


def test_the_case_of_other_alphabets_is_refused():
    with pytest.raises(Exception, match="ASCII only"):
        rushlight.script(lambda text: text.upper())("straße")


def test_format_specifications():
    values = [0, -42, 1234567, True, 0.0, -0.0004, 2.5, 100.0, 1234567.891, 1e22, math.inf, math.nan, "héllo", None]
    layouts = ["", "8", "<8", "é^9", "=+9", "09", " ", "#", "012,", "_", "z.2", ".0", "#.0", ".3", "+#12.7", "."]
    types = ["", "d", "x", "X", "b", "f", "e", "E", "g", "G", "%", "s", "q"]
    check_grid(lambda value, layout, kind: format(value, layout + kind), values, layouts, types)


def test_percent_formatting():
    layouts = ["", "6", "-6", "06", "+", " ", "#", ".2", "+08.3"]
    check_grid(
        lambda value, layout, kind: ("<%" + layout + kind + ">") % value,
        [7, -255, 2.5, "é", None, (1,), (), (1, 2)],
        layouts,
        "sdrxofeg",
    )
    check_grid(lambda text, values: text % values, ["%(a)s%%", "%*d", "%c", "%", "%y"], [{"a": 1}, (4, 65), (65,)])


def test_bad_format_strings():
    check_grid(lambda text: text.format(1), ["{", "}", "{}{}", "{1}", "{}{0}", "{x}", "{!z}", "{:", "{0[}"])


@cases(
    lambda x: (sum(x), sum([x, x]), abs(-x), pow(x, 2), max(x[0]), min(x[0, 0], x[1, 1]), sorted(x[1])),
    lambda x: (any(x[0] > 1), all(x[0] > 1), 5.0 in x, 9 in x, list(reversed(x)), list(enumerate(x))),
    lambda x: (math.sqrt(x[1, 1]), [1, 2][x[0, 1].long()], list(range(x[1, 0].long())), "ab" * len(x)),
    lambda x: (f"{x[1, 1]:.2f} {x[0, 1]} {x}", str(x), repr([x]), "%.1f %d" % (x[1, 1], x[1, 2])),
    lambda x: (str(x.dtype), x.dtype.is_floating_point, x.dtype.itemsize, x.device.type, str(x.device)),
    lambda x: (x.device == torch.device("cpu"), repr(torch.device("cpu")), x is None, x == None),  # noqa: E711
)
def test_builtins_on_tensors(function):
    check(function, torch.arange(6.0).view(2, 3))


class Shelf:
    def __init__(self, *items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]

    def __iter__(self):
        return iter(self.items)

    def __lt__(self, other):
        return len(self) < len(other)

    def __radd__(self, count):
        return count + len(self)

    def __abs__(self):
        return [abs(item) for item in self]

    def __repr__(self):
        return f"Shelf{tuple(self.items)}"


@cases(
    lambda a, b: (repr(sorted([a, b])), str(min(a, b)), f"{max(a, b)}", sum([a, b]), abs(a)),
    lambda a, b: (list(reversed(a)), -2 in a, 5 in b, bool(b), list(zip(a, b, strict=False)), callable(a)),
)
def test_builtins_on_objects(function):
    check_grid(function, [Shelf(1, -2, 3)], [Shelf(), Shelf(4)])


def test_print(capsys):
    def show(x):
        print()
        print("a", 1.0, [x, "b"], None, sep="|", end="!")

    show(torch.ones(2))
    expected = capsys.readouterr().out
    rushlight.script(show)(torch.ones(2))
    assert capsys.readouterr().out == expected


ARCHIVED = """
def numbers(n: int, x: float):
    return 2 ** n, round(x), x // 0.1, x / 0.0, n // -2, n % -2, max(n, 2), abs(-x), divmod(n, 2), chr(97), ord("a")
def maths(n: int, x: float):
    return math.sqrt(x), math.floor(x), math.ceil(x), math.log(x, 2.0), math.isinf(x), math.gcd(n, 6), math.fabs(x)
def lists(n: int, x: float):
    items = [n, 1, 2]
    items.append(4)
    items[0] = 7
    items += items[1:3]
    del items[1]
    items.sort(True)
    for i in range(1, 6, 2):
        items.insert(0, i)
    return items, sum(items), min(items), sorted(items), items * 2, n in items, any([n > 1]), list("ab")
def dicts(n: int, x: float):
    table = {"a": n}
    table["b"] = 2
    return table, table.keys(), table.values(), table.get("c", 0), "a" in table, len(table)
def texts(n: int, x: float):
    text = "{} {} {} {}".format(n, x, [2.0, 0.1], (True, "s"))
    return text, str(x * 2), text[1:4], text.split(), text.endswith(")"), text.find("2", 0, -1), "%d!" % n
def devices(n: int, x: float):
    return torch.zeros(n).device.type, torch.device("cpu") == torch.zeros(n).device
"""


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", ["numbers", "maths", "lists", "dicts", "texts", "devices"])
def test_archives_keep_the_meaning_of_torchscript(name, tmp_path):
    function = getattr(torch.jit.CompilationUnit(ARCHIVED), name)
    function.save(str(tmp_path / "function.pt"))
    assert repr(rushlight.load(tmp_path / "function.pt")(3, 2.5)) == repr(function(3, 2.5))


def test_arithmetic_on_ints_with_more_digits_than_a_float():
    def f(a, b):
        real = float(b)
        return (
            a / b,
            a < real,
            real <= a,
            a == real,
            math.isqrt(abs(a)),
            a.bit_length(),
            round(a // 2, -3),
            round(a // 4, -18),
        )

    dice, compiled = random.Random(0), rushlight.script(f)
    roots = [dice.randrange(2**26, 3 * 10**9) for _ in range(100)]
    values = [root * root + step for root in roots for step in (-1, 0)] + [2**63 - 1, 2**53 + 1, 5000, 7000, -5000]
    for a in values:
        for b in (a, -a, 3, dice.randrange(1, 2**63)):
            assert compiled(a, b) == f(a, b)
