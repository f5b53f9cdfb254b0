"""Generators, context managers, match, and variables that live in Python."""

import collections
import contextlib
import copy
import functools
import itertools
import operator
from dataclasses import dataclass

import pytest
import torch
from support import check, check_raises

import rushlight as jit


def walk(n, log):
    log.append("start")
    for i in range(n):
        if i % 2:
            yield i
            continue
        while i > 0:
            i -= 2
            yield -i
    else:
        yield 100
    if n > 2:
        return "early"
    yield from (7, 8)


def generators_are_lazy(n):
    log = []
    items = walk(n, log)
    log.append("made")
    for item in items:
        log.append(item)
    return log, list(items), next(items, "ended")


def guarded(log):
    try:
        sent = yield 1
        log.append(sent)
        yield 2
    except KeyError as error:
        yield "caught"
        log.append(error.args)
    else:
        yield "else"
    finally:
        log.append("finally")


def generator_methods(n):
    log = []
    first, second, third = guarded(log), guarded(log), guarded(log)
    results = [next(first), first.send(n), list(first), next(second), second.throw(KeyError(n)), list(second)]
    next(third)
    third.close()
    for _ in guarded(log):
        break
    return results, log


def generator_expressions(n):
    values = [1, 2, 3]
    late = (value * n for value in values if value > 1)
    n += 1
    values.append(4)
    endless = (i * j for i in itertools.count() for j in range(i))
    pairs = list(zip((10 // (3 - i) for i in range(9)), "ab", strict=False))[:1] if n > 9 else None
    found = ((last := value) for value in values)
    return list(late), list(itertools.islice(endless, 5)), pairs, next(found), last


class Tree:
    def __init__(self, depth):
        self.depth = depth

    def __iter__(self):
        yield self.depth
        for _ in range(2 if self.depth else 0):
            yield from Tree(self.depth - 1)


def recursive_generators(n):
    return list(Tree(n % 3)), 0 in Tree(1)


class Swallow:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.log.append(kind and kind.__name__)
        return kind is ZeroDivisionError


@contextlib.contextmanager
def recorded(log):
    log.append("in")
    try:
        yield len(log)
    except IndexError:
        log.append("handled")
    finally:
        log.append("out")


@contextlib.contextmanager
def tidied(log):
    try:
        yield
    finally:
        log.append("tidied")


def context_managers(n):
    log, reached = [], 0
    with Swallow(log), contextlib.nullcontext(5) as five:
        reached = 1
        reached = five // (n - 1)
    with contextlib.suppress(KeyError, IndexError):
        reached += [1, 2][n]
    with recorded(log) as size:
        log.append([size, 0][n])
    try:
        with tidied(log), recorded(log), Swallow(log):
            raise KeyError(n)
    except KeyError:
        log.append("passed")
    with recorded(log):
        return reached, log


@dataclass
class Pair:
    first: int
    second: int


def describe(value):
    match value:
        case None | True:
            return "singleton"
        case 0 | -1.5 | "zero" as found:
            return found
        case int(n) if n > 2:
            return "large"
        case []:
            return "empty"
        case [first, *middle, (last, _)]:
            return first, middle, last
        case (only,):
            return only
        case {"kind": "a", "size": size, **rest}:
            return size, rest
        case Pair(1, second=second):
            return second
        case torch.float32:
            return "dtype"
        case a, b:
            return b, a
        case _:
            return "other"


def matching(n):
    values = [None, 0, -1.5, n, [], [1, 2, 3, (4, 5)], (n,), {"size": n, "kind": "a", "z": 1}, {}, Pair(n, 2)]
    return [describe(value) for value in [*values, torch.float32, "ab", [1, 2]]]


def dict_views(n):
    table = {"a": 1}
    keys, values = table.keys(), table.values()
    table["b"] = n
    same = keys == {"b", "a"}, keys == {"b": 0, "a": 0}.keys(), sorted(keys & {"b", "c"}), sorted(keys - ["a"])
    for key, value in table.items():
        table[key] = value + 1
    return list(keys), sum(values), len(keys), "b" in keys, same, str(table.items()), dict.fromkeys("xy", n)


def default_dicts(n):
    groups = collections.defaultdict(list)
    for i in range(n):
        groups[i % 2].append(i)
    counts = collections.defaultdict(lambda: 5)
    counts["a"] += 1
    return dict(groups), groups.get(9), dict(counts), "b" in counts


def sets_of_ints(n):
    return list({n + 2, 0, n + 1}), list(set(range(20, 0, -3))), 2 in frozenset([n, 2])


SCALE = functools.partial(operator.mul, 3)


def standard_functions(n):
    rows = [(2, "b"), (n, "a")]
    power = functools.partial(pow, exp=2)
    return (
        sorted(rows, key=operator.itemgetter(1, 0)),
        operator.attrgetter("first")(Pair(n, 0)),
        operator.methodcaller("upper")("a"),
        functools.reduce(operator.add, range(n), 10),
        (SCALE(n), power(n), operator.iadd([1], [n]), operator.neg(n), operator.index(n), operator.abs(-n)),
        (operator.contains(rows, n), operator.getitem(rows, 0), operator.is_(n, None), operator.ior(1, n)),
    )


def iteration_tools(n):
    made = [
        itertools.chain("ab", range(n)),
        itertools.chain.from_iterable([[1], [n]]),
        itertools.accumulate(range(n), initial=1),
        itertools.accumulate([2, n], operator.mul),
        itertools.product("ab", range(n), repeat=1),
        itertools.combinations(range(n), 2),
        itertools.permutations("abc", 2),
        itertools.pairwise(range(n)),
        itertools.zip_longest("ab", range(n), fillvalue=0),
        itertools.islice(itertools.cycle("abc"), 1, 8, n),
        itertools.repeat("a", n),
        itertools.starmap(pow, [(2, n)]),
    ]
    return [list(items) for items in made]


def copies(n):
    inner = [n]
    nested = {"a": inner, "b": (inner, 1)}
    shallow, deep = copy.copy(nested), copy.deepcopy(nested)
    deep["a"].append(0)
    inner.append(1)
    return shallow, deep


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) * 2

    return wrapper


@doubled
def successor(n):
    return n + 1


def decorators(n):
    @doubled
    def local(value):
        return successor(value)

    return local(n), successor.__name__


def string_methods(n):
    texts = ["A Title", "a_1", "1a", "", "a\tbc\td"]
    return [(t.istitle(), t.isidentifier(), t.isprintable(), t.expandtabs(n), t.casefold()) for t in texts]


@pytest.mark.parametrize(
    "program",
    [
        generators_are_lazy,
        generator_methods,
        generator_expressions,
        recursive_generators,
        context_managers,
        matching,
        dict_views,
        default_dicts,
        sets_of_ints,
        standard_functions,
        iteration_tools,
        copies,
        decorators,
        string_methods,
    ],
)
@pytest.mark.parametrize("n", [1, 5])
def test_program(program, n):
    check(program, n)


def test_a_dict_cannot_grow_under_its_view():
    def grow(table):
        for key in table.keys():  # noqa: SIM118
            table[key + 1] = 0

    check_raises(grow, {1: 1})


def test_python_steps_a_compiled_generator():
    @jit.script
    def powers(x):
        while True:
            x = yield x * x

    steps = powers(torch.tensor(2))
    assert (next(steps), steps.send(3)) == (4, 9)
    steps.close()
    assert list(steps) == []


def test_a_yield_inside_an_expression_is_refused():
    def nested():
        print((yield))

    with pytest.raises(jit.Error, match=r"(?s)a yield must be.*print\(\(yield\)\)"):
        jit.script(lambda: list(nested()))()


CALLS = 0


def calls_so_far():
    return CALLS


def test_assignment_to_globals_and_cells(monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    total = torch.zeros(2)

    @jit.script
    def count(x):
        global CALLS
        nonlocal total
        for _ in range(2):
            CALLS += 1
        total = total + x
        return calls_so_far()

    assert [count(torch.ones(2)) for _ in range(2)] == [2, 4]
    assert (CALLS, total.tolist()) == (4, [2, 2])


def test_a_default_list_is_pythons_own():
    def remember(value, seen=[]):  # noqa: B006
        seen.append(value)
        return len(seen)

    compiled = jit.script(remember)
    assert [compiled(1), remember(2), compiled(3), compiled(4, [])] == [1, 2, 3, 1]
    assert remember.__defaults__ == ([1, 2, 3],)
