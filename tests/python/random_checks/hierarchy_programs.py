"""Random class hierarchies: several levels, mixins and diamonds, whose members override and call each other.

There is one of modules, and one of plain classes that the modules use. A member calls only those that come before it in
`MEMBERS`, and itself further up the hierarchy, so every call ends. All values are small whole numbers, and so exact.
"""

import functools
import random
from dataclasses import dataclass

import torch

MEMBERS = {
    "fixed": "static",
    "size": "property",
    "build": "class",
    "first": "method",
    "width": "property",
    "second": "method",
    "third": "method",
}
HEAD = """\
OFFSET = 3
TABLE = {"low": 1, "high": [2, 5]}


def logged(method):
    @functools.wraps(method)
    def wrapper(self, *args, **kwargs):
        return method(self, *args, **kwargs) + 1

    return wrapper

"""


@dataclass
class Hierarchy:
    source: str
    calls: list  # the shape and the seed of each call's argument
    edits: list  # statements that change a global or a class, each for after one more call

    def scope(self):
        scope = {"torch": torch, "functools": functools, "__name__": "program"}
        exec(compile(self.source, "<program>", "exec"), scope)
        return scope


def argument(shape, seed):
    return torch.randint(0, 9, shape, generator=torch.Generator().manual_seed(seed)).float()


class Family:
    """The classes over one root. Empty ones of the same shape tell which orders of bases Python accepts."""

    def __init__(self, dice, prefix, helpers=None):
        self.dice, self.prefix, self.helpers = dice, prefix, helpers
        self.root = type(f"{prefix}0", (), {})
        self.classes, self.lines = [self.root], []
        self.has_state = dice.random() < 0.3
        self.write_class(self.root)
        mixins = [type(f"{prefix}Mixin{index}", (), {}) for index in range(dice.randint(0, 2))]
        for mixin in mixins:
            self.write_class(mixin)
        for index in range(1, dice.randint(2, 5)):
            self.classes.append(self.derive(f"{prefix}{index}", mixins))
            self.write_class(self.classes[-1])

    def derive(self, name, mixins):
        while True:
            parents = [self.dice.choice(self.classes[-2:]), *self.dice.sample(self.classes, self.dice.random() < 0.4)]
            bases = [mixin for mixin in mixins if self.dice.random() < 0.4] + parents
            try:
                return type(name, tuple(bases), {})
            except TypeError:
                continue

    def pick(self):
        return self.dice.choice(self.classes[-3:]).__name__

    def write_class(self, cls):
        dice, is_root = self.dice, cls is self.root
        bases = ", ".join(base.__name__ for base in cls.__bases__ if base is not object)
        body = [f"{name} = {dice.randint(1, 9)}" for name in ("A", "B") if is_root or dice.random() < 0.4]
        body += [f"__own = {dice.randint(1, 9)}", *self.constructor(cls)]
        for name in MEMBERS:
            if is_root or dice.random() < 0.45:
                body += self.member(cls, name)
        if is_root or dice.random() < 0.4:
            body += self.entry(cls)
        self.lines += ["", f"class {cls.__name__}({'torch.nn.Module' if is_root and self.helpers else bases}):"]
        self.lines += [f"    {line}" for line in body]

    def constructor(self, cls):
        head, gain = f"def __init__(self, gain={self.dice.randint(1, 4)}):", self.dice.randint(1, 3)
        if cls is not self.root:
            return [head, f"    super().__init__(gain + {gain})"] * (self.dice.random() < 0.4)
        lines = [head, "    super().__init__()", "    self.gain, self._level = gain, 0"]
        if self.helpers:
            lines += ["    self.weight = torch.nn.Parameter(torch.tensor(float(gain)))", "    self.child = None"]
            lines += [f"    self.helper = {self.helpers.pick()}()"]
        lines += ["@property", "def level(self):", "    return self._level"]
        return [*lines, "@level.setter", "def level(self, value):", "    self._level = value % 3"]

    def receiver(self, cls, name, member):
        """An expression through which the code of `member` in `cls` reaches `name`."""
        dice, kind = self.dice, MEMBERS[name]
        me = {"static": "", "class": "cls"}.get(MEMBERS.get(member), "self")
        ancestors = [base.__name__ for base in cls.__mro__[1:-1]]
        ways = []
        if cls is not self.root and me:
            ways += ["super()"] * 4 + [f"super({cls.__name__}, {me})"]
            ways += [f"super({base}, {me})" for base in ancestors[:1] if base != self.root.__name__]
        if kind != "property":
            ways += [base for base in ancestors if "Mixin" not in base][:2]
        if name != member:
            ways += [me] * 5 + ["type(self)", "self.__class__"] * (me == "self" and kind in ("static", "class"))
        return dice.choice(ways) if ways else None

    def use(self, cls, name, member):
        """An expression that uses the member `name`, or a constant where there is no way to it."""
        dice, receiver = self.dice, self.receiver(cls, name, member)
        if receiver is None:
            return str(dice.randint(1, 9))
        if MEMBERS[name] == "property":
            return f"{receiver}.{name}"
        is_unbound = MEMBERS[name] == "method" and receiver.startswith(self.prefix)
        more = dice.choice(["", "", "", ", 2", ", k=k", ", scale=3", ", k, scale=scale"])
        arguments = f"{'self, ' * is_unbound}{dice.choice(['x', 'x + 1'])}{more}"
        forms = ["{f}({a})"] * 6 + ["(lambda f: f({a}))({f})", "[f({a}) for f in [{f}]][0]", "getattr({r}, {n!r})({a})"]
        return dice.choice(forms).format(f=f"{receiver}.{name}", a=arguments, r=receiver, n=name)

    def number(self, cls, kind):
        ways = ["OFFSET", "TABLE['low']", "TABLE['high'][-1]", f"{cls.__name__}.__own"]
        if kind == "class":
            ways += ["cls.A", "cls.B", "cls.__own", "len(cls.__name__)"] * 2
        elif kind != "static":
            ways += ["self.A", "self.B", "self.gain", "self.level", "self.__own", "type(self).A"] * 2
            ways += [f"int(isinstance(self, {self.pick()}))"] + ["super().A"] * 2 * (cls is not self.root)
            ways += ["self.helper.size", "self.helper.B"] * bool(self.helpers)
        return self.dice.choice(ways)

    def member(self, cls, name):
        dice, kind, names = self.dice, MEMBERS[name], list(MEMBERS)
        reachable = {"static": [], "property": ["property"], "class": ["static"]}.get(kind, MEMBERS.values())
        earlier = [other for other in names[: names.index(name)] if MEMBERS[other] in reachable]
        used = [name] * (dice.random() < 0.8) + dice.sample(earlier, bool(earlier) and dice.random() < 0.6)
        terms = [*(self.use(cls, other, name) for other in used), self.number(cls, kind)]
        if kind == "property":
            return ["@property", f"def {name}(self):", f"    return ({' + 2 * '.join(terms)}) % 11"]
        steps = []
        if kind == "method" and self.helpers and dice.random() < 0.4:
            others = ["self.helper(x)", "self.helper.first(x, k)", f"{self.helpers.pick()}(k).first(x)", "self.weight"]
            terms.append(dice.choice(others))
        if kind == "method" and self.has_state and dice.random() < 0.3:
            steps.append("    self.level += 1")
        if dice.random() < 0.15:
            test = dice.choice(["k > 2", "x.dim() == 1", "x.size(0) > 2", "x.sum() > 20"])
            steps += [f"    if {test}:", f"        x = x + {self.number(cls, kind)}"]
        is_logged = dice.random() < 0.05
        decorators = ["@logged"] * is_logged if kind == "method" else [f"@{kind}method"]
        me = {"static": "", "class": "cls, "}.get(kind, "self, ")
        k, star, scale = dice.randint(1, 4), dice.choice(["", "*, "]), dice.randint(1, 4)
        head = f"def {name}({me}x, k: int = {k}, {star}scale: int = {scale}):"
        return [*decorators, head, *steps, f"    return (x * k + scale + {' + 2 * '.join(terms)}) % 101"]

    def edit(self):
        cls, root, number = self.pick(), self.root.__name__, self.dice.randint(10, 19)
        method = self.dice.choice(["first", "second", "third"])
        edits = [f"OFFSET = {number}", f"TABLE['low'] = {number}", f"TABLE['high'].append({number})"]
        edits += [f"{cls}.A = {number}", f"{root}.B = {number}", f"{cls}.{method} = {root}.{method}"]
        return self.dice.choice([*edits, f"{cls}.size = {number}"])

    def entry(self, cls):
        name = "forward" if self.helpers else "__call__"
        terms = [self.use(cls, self.dice.choice(["second", "third"] if self.helpers else ["build", "first"]), name)]
        if cls is not self.root:
            terms.append(f"super().{name}(x)")
        elif self.helpers:
            terms.append("(x if self.child is None else self.child(x))")
        return [f"def {name}(self, x):", "    k, scale = 1, 2", f"    return ({' + 2 * '.join(terms)}) % 101"]


def generate(seed):
    dice = random.Random(seed)
    helpers = Family(dice, "Plain")
    modules = Family(dice, "Layer", helpers)
    lines = [*helpers.lines, *modules.lines, "", f"model = {modules.classes[-1].__name__}()"]
    lines += [f"model.child = {modules.pick()}(2)"] * (dice.random() < 0.5) + ["model.eval()", ""]
    shapes = [(3,)] * 4 + [dice.choice([(2,), (5,), (3, 2)]), (3,)]
    calls = [(shape, dice.randrange(2**31)) for shape in shapes]
    return Hierarchy(HEAD + "\n".join(lines), calls, [dice.choice([helpers, modules]).edit() for _ in range(3)])
