"""Bodies of `def f(x)` that go on in one way for `n` steps."""


def blocks(header, n, footer=""):
    opening = [" " * depth + header for depth in range(n)]
    closing = [" " * depth + footer for depth in reversed(range(n)) if footer]
    return "\n".join([*opening, " " * n + "x = x", *closing, "return x"])


def wrapped(before, after, n, core="x"):
    return before * n + core + after * n


def chains_in_brackets(link, n):
    """Each bracket is at the deep end of the chain around it."""
    return wrapped("(", link * min(n, 300) + ")", min(n // 30 + 1, 100), "torch.ones(1)")


def matching(pattern):
    return f"match x:\n case {pattern}: return 1"


NESTED = {
    "round brackets": lambda n: "return " + wrapped("(", ",)", n),
    "lists": lambda n: "return " + wrapped("[", "]", n),
    "dicts": lambda n: "return " + wrapped("{1: ", "}", n),
    "calls": lambda n: "return " + wrapped("abs(", ")", n),
    "subscripts": lambda n: "return " + wrapped("[0, 1][", "]", n),
    "targets": lambda n: wrapped("[", "]", n, "y") + " = " + wrapped("[", "]", n),
    "sums": lambda n: "return x" + " + x" * n,
    "powers": lambda n: "return x" + " ** x" * n,
    "signs": lambda n: "return " + "-" * n + "x",
    "nots": lambda n: "return " + "not " * n + "x",
    "ands": lambda n: "return x" + " and x" * n,
    "comparisons": lambda n: "return x" + " <= x" * n,
    "conditionals": lambda n: "return " + "0 if x == 0 else " * n + "x",
    "attributes": lambda n: "return torch.ones(1)" + ".data" * n,
    "methods": lambda n: "return 'a'" + ".lower()" * n,
    "sums in brackets": lambda n: "return " + chains_in_brackets(" + x", n),
    "attributes in brackets": lambda n: "return " + chains_in_brackets(".data", n),
    "sums around a lambda": lambda n: "return (lambda: x" + " + x" * (n * 2 // 3) + ")()" + " + x" * (n // 3),
    "lambdas": lambda n: "return " + "lambda: " * n + "x",
    "walruses": lambda n: "return " + wrapped("(y := ", ")", n),
    "comprehensions": lambda n: "return " + wrapped("[", " for y in [x]]", n),
    "generators": lambda n: "return " + wrapped("(", " for y in [x])", n),
    "clauses": lambda n: "return [x" + " for y in [x]" * n + "]",
    "f-strings": lambda n: "return " + wrapped("f'{", "}'", n),
    "specifications": lambda n: "return f'" + wrapped("{x:", "}", n, "") + "'",
    "types": lambda n: "return isinstance(x, " + wrapped("list[", "]", n, "int") + ")",
    "unions": lambda n: "def g(y: int" + " | str" * n + "): pass",
    "dotted types": lambda n: "def g(y: a" + ".b" * n + "): pass",
    "ifs": lambda n: blocks("if x:", min(n, 500)),
    "loops": lambda n: blocks("for y in [x]:", min(n, 500)),
    "tries": lambda n: blocks("try:", min(n, 500), "finally: pass"),
    "functions": lambda n: blocks("def g(x):", min(n, 500)),
    "elifs": lambda n: "if x == 0: x = 0\n" + "elif x == 0: x = 0\n" * n + "return x",
    "elifs in a generator": lambda n: "if x == 0: yield 0\n" + "elif x == 0: yield 0\n" * (n if n > 1000 else n // 5),
    "handlers": lambda n: "try: x = x\n" + "except KeyError: pass\n" * n,
    "managers": lambda n: "with torch.no_grad()" + ", torch.no_grad()" * n + ": pass",
    "cases": lambda n: "match x:\n" + " case 0: pass\n" * n,
    "patterns": lambda n: matching(wrapped("[", "]", n, "y")),
    "alternatives": lambda n: matching("0" + " | 0" * n),
    "items of a pattern": lambda n: matching("[" + "0, " * n + "]"),
}

LONG = {
    "statements": lambda n: "x = x + 1\n" * n + "return x",
    "variables": lambda n: "".join(f"y{i} = x\n" for i in range(n)),
    "branches": lambda n: "".join(f"if x: y{i} = x\n" for i in range(n // 10)),
    "parameters": lambda n: "def g(" + "".join(f"y{i}, " for i in range(n)) + "): pass",
    "items": lambda n: "return [" + "x, " * n + "]",
    "strings": lambda n: "return " + "'a' " * n,
    "doubled tuples": lambda n: "y = 1\n" + "y = (y, y)\n" * n + "return x",
    "tuples in tuples": lambda n: "y = 1\n" + "y = (y,)\n" * n + "return x",
    "doubled strings": lambda n: "if not x:\n y = 'a'\n" + " y = y + y\n" * n + "return x",
    "padded strings": lambda n: f"if not x: return 'a'.ljust({n} * 10_000_000)",
    "names": lambda n: "if not x: x.__" + "i" * n + "add__()",
}


def function_of(body):
    return "def f(x):\n" + "".join(f" {line}\n" for line in body.split("\n"))
