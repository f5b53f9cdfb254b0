"""What other libraries' code does, in small programs that need none of them."""

import functools
import importlib
import io
import itertools
import math
import sys
import textwrap
import types
import zipfile

import numpy as np
import pytest
import torch
from calling import Calls
from reloading import load_here, run_alone, saved
from torch import nn
from torch.testing import assert_close

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_numbers = itertools.count()


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes a package from its modules' sources, and imports only its __init__."""
    name = f"habits{next(_numbers)}"
    monkeypatch.syspath_prepend(tmp_path)

    def write(**sources):
        (tmp_path / name).mkdir()
        for module, source in sources.items():
            (tmp_path / name / f"{module}.py").write_text(textwrap.dedent(source).replace("PACKAGE", name))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write
    for module in [module for module in sys.modules if module.partition(".")[0] == name]:
        del sys.modules[module]


def check_every_way(module, *args):
    scripted = jit.script(module.eval())
    frozen = jit.freeze(scripted)
    results = [compiled(*args) for compiled in (scripted, frozen) for _ in range(4)]
    results.append(run_alone(saved(frozen)[0], [("forward", args)])[0][0])
    for result in results:
        assert_close(result, module(*args))


def test_a_global_that_only_another_machine_defines(package):
    library = package(
        __init__="""
        import sys
        if sys.platform == "other":
            import accelerator

        def double(x, is_fast=False):
            return accelerator.double(x) if is_fast else x * 2
        """
    )
    check_every_way(Calls(library.double), torch.ones(2))
    with pytest.raises(NameError, match="accelerator"):
        jit.script(library.double)(torch.ones(2), True)
    library.accelerator = types.SimpleNamespace(double=torch.neg)
    assert jit.script(library.double)(torch.ones(1), True) == -1


def test_a_helper_that_a_package_hides_from_torch_jit(package):
    library = package(
        __init__="""
        import rushlight, torch

        @torch.jit.unused
        def gain():
            return 3

        @rushlight.unused
        def refused():
            return 3

        def scale(x, refuses=False):
            return x * (refused() if refuses else gain())
        """
    )
    check_every_way(Calls(library.scale), torch.ones(2))
    with pytest.raises(jit.Error, match="refused is marked as unused"):
        jit.script(library.scale)(torch.ones(2), True)


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("from .parts import triple", "triple"),
        ("from . import parts", "parts.triple"),
        ("from PACKAGE.parts import triple as function", "function"),
        ("import PACKAGE.parts", "PACKAGE.parts.triple"),
        ("import PACKAGE.parts as parts", "parts.triple"),
    ],
)
def test_an_import_on_first_use(package, statement, call):
    library = package(
        __init__=f"def apply(x):\n    {statement}\n    return {call}(x)\n", parts="def triple(x):\n    return 3 * x\n"
    )
    check_every_way(Calls(library.apply), torch.ones(2))


def test_imports_that_fail_or_differ_by_branch(package):
    library = package(
        __init__="""
        def apply(x):
            try:
                import a_package_that_nobody_has
            except ModuleNotFoundError as error:
                x = x + len(str(error))
            try:
                from .parts import missing
            except ImportError:
                x = x * 2
            return x

        def choose(x, is_own):
            if is_own:
                from .parts import neg
            else:
                from torch import neg
            return neg(x)
        """,
        parts="def neg(x):\n    return x * 7\n",
    )
    x = torch.ones(2)
    for compiled in (jit.script(library.apply), jit.freeze(jit.script(Calls(library.apply).eval()))):
        assert_close(compiled(x), library.apply(x))
    assert_close(load_here(saved(compiled)[0])(x), library.apply(x))
    for is_own in (True, False):
        assert_close(jit.script(library.choose)(x, is_own), library.choose(x, is_own))


def test_saving_imports_nothing_for_a_branch_that_has_not_run(package):
    library = package(
        __init__="""
        def apply(x, is_rare: bool = False):
            if is_rare:
                from .parts import triple
                return triple(x)
            return x + 1
        """,
        parts="def triple(x):\n    return 3 * x\n",
    )
    archive, is_portable = saved(jit.script(library.apply))
    assert is_portable
    assert f"{library.__name__}.parts" not in sys.modules
    assert load_here(archive)(torch.ones(1)) == 2
    with pytest.raises(jit.Error, match="import had not been made"):
        load_here(archive)(torch.ones(1), True)


@pytest.mark.parametrize("runs_first", [False, True])
def test_a_backend_that_is_found_among_subclasses(package, runs_first):
    library = package(
        __init__="""
        import sys
        _backends = {}

        class Backend:
            pass

        class Absent(Backend):
            name = "a_package_that_nobody_has"

        class Torch(Backend):
            name = "torch"

            def __init__(self):
                import torch
                from . import effects
                self.torch = torch

        def twice(x):
            if type(x) not in _backends:
                for cls in Backend.__subclasses__():
                    if cls.name in sys.modules:
                        _backends[type(x)] = cls()
            return _backends[type(x)].torch.cat([x, x])
        """,
        effects="",
    )
    scripted, x = jit.script(library.twice), torch.randn(2)
    if runs_first:
        assert_close(scripted(x), x.repeat(2))
    assert_close(run_alone(saved(scripted)[0], [("forward", (x,))])[0][0], x.repeat(2))


def test_a_new_subclass_is_seen():
    class Base:
        pass

    count = jit.script(lambda x: x * len(Base.__subclasses__()))
    assert [count(torch.ones(1)) for _ in range(4)] == [0] * 4
    kept = type("Kept", (Base,), {})
    assert count(torch.ones(1)) == len([kept])


class Configured(nn.Module):
    def __init__(self):
        super().__init__()
        self.config = {"gain": 3}
        self.layer = nn.Linear(2, 2)
        self.shift = 0.5
        self.register_buffer("offset", torch.ones(2))

    def __getattr__(self, name):
        if "config" in self.__dict__ and name in self.__dict__["config"]:
            return self.config[name]
        return super().__getattr__(name)

    def forward(self, x):
        own = self.__dict__
        own["last"] = x.sum()
        found = [name in own for name in ("layer", "offset", "shift", "last", "nothing")]
        found += [hasattr(self, "nothing"), "shift" in list(own), "layer" in dict(own.items())]
        result = super().__getattr__("layer")(x) * self.gain + own.get("shift") + own.get("offset", 4) + self.last
        return result + super().__getattr__("offset"), found


def test_a_module_that_reads_its_own_dict():
    with torch.no_grad():
        check_every_way(Configured(), torch.randn(2))


def test_a_frozen_dict_refuses_what_it_cannot_do():
    class Forgets(nn.Module):
        def forward(self, x):
            return self.__dict__.pop("training", x)

    with pytest.raises(jit.Error, match="does not support this use of pop"):
        jit.freeze(jit.script(Forgets().eval()))(torch.ones(1))


class Walks(nn.Module):
    """Each part looks through its own buffers, as a part of an equivariant network does."""

    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList(nn.BatchNorm1d(2) for _ in range(3))
        self.again = self.parts[0]
        self.register_buffer("table_2", torch.randn(2))
        self.register_buffer("same", self.table_2)
        self.register_module("nothing", None)

    def forward(self, x):
        names = [name for name, _ in self.named_modules()] + [name for name, _ in self.named_parameters("p")]
        names += [name for name, _ in self.named_buffers(remove_duplicate=False)]
        names += [name for name, _ in self.named_modules(remove_duplicate=False)]
        return x * dict(self.named_buffers())[f"table_{x.dim()}"], [ord(letter) for letter in " ".join(names)]


def test_walks_of_the_module_tree():
    check_every_way(Walks(), torch.randn(3, 2))


def test_a_generator_leads_only_to_what_it_yields():
    class Part:
        def __init__(self):
            self.used, self.unused = "a kept text", "a text that is left out"

    def members(parts):
        for part, name in parts:
            yield getattr(part, name)

    parts = [(Part(), "used")]

    def scale(x):
        try:
            return x * sum(text.count("e") for text in members(parts))
        except KeyError:
            return x

    archive = saved(jit.script(scale))[0]
    assert load_here(archive)(torch.ones(1)) == 2
    with zipfile.ZipFile(io.BytesIO(archive)) as records:
        contents = b"".join(map(records.read, records.namelist()))
    assert b"a kept text" in contents
    assert b"a text that is left out" not in contents


@pytest.mark.parametrize("name", ["ceil", "floor", "rint", "sqrt", "exp", "log", "log2", "log10"])
def test_numpy_functions_of_a_number(name):
    function = getattr(np, name)
    compiled = jit.script(lambda value: function(value))
    values = [0.3, 2.5, 3.5, 8, np.int64(7), np.float64(99.9)] + ([] if name[:2] in ("lo", "sq") else [-0.3, -2, 0.0])
    for value in values:
        got, want = compiled(value), function(value)
        assert (type(got), math.copysign(1, got)) == (type(want), math.copysign(1, want))
        assert abs(got - want) <= math.ulp(want)
    for value in (math.nan, np.float32(2), [1.0], True):
        with pytest.raises(jit.Error, match=f"{name} is not written in Python"):
            compiled(value)


def test_numpy_in_the_arithmetic_of_sizes():
    def padded(x):
        width = int(np.ceil(np.prod(x.shape[1:]) / 4)) * 4
        return nn.functional.pad(x.flatten(1), (0, width - x[0].numel())) / np.sqrt(np.prod(x.shape))

    check_every_way(Calls(padded), torch.randn(2, 3, 3))
    for items in ((), [2, 3], (2, 0.5)):
        got = jit.script(lambda items: np.prod(items))(items)
        assert (type(got), got) == (type(np.prod(items)), np.prod(items))


def test_questions_about_pytorch():
    def ask(x):
        answers = [
            torch._C._are_functorch_transforms_active(),
            torch._C._functorch.is_functorch_wrapped_tensor(x),
            torch.are_deterministic_algorithms_enabled(),
            torch.__version__ >= "2.1",
            "indexing" in torch.meshgrid.__kwdefaults__,
        ]
        return x * torch.tensor(answers, device=torch.get_default_device())

    x = torch.ones(5)
    check_every_way(Calls(ask), x)
    compiled = jit.script(ask)
    assert [compiled(x)[2] for _ in range(4)] == [0] * 4
    torch.use_deterministic_algorithms(True)
    try:
        assert compiled(x)[2] == 1
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("method", ["isalnum", "isalpha", "isdigit", "isidentifier", "isprintable", "islower", "title"])
def test_signs_beyond_ascii(method):
    signs = [*range(0x2010, 0x2028), *range(0x2030, 0x203F), *range(0x2190, 0x2400), *range(0x2500, 0x2776)]
    texts = [text for sign in map(chr, signs) for text in (sign, f"a{sign}b")]

    def apply(texts):
        return [getattr(text, method)() for text in texts]

    assert jit.script(apply)(texts) == apply(texts)


def test_a_method_that_is_copied_under_another_name():
    class Base(nn.Module):
        def forward(self, x, gain=2):
            return x * gain

    original = Base.forward
    code = original.__code__.replace(co_name="Copy.forward")
    copy = types.FunctionType(code, original.__globals__, "forward", original.__defaults__, original.__closure__)
    check_every_way(type("Copy", (Base,), {"forward": functools.update_wrapper(copy, original)})(), torch.ones(2))


def test_questions_about_classes_are_replayed():
    class Asks(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)

        @staticmethod
        def gain(x):
            return 2 if type(x) is nn.Parameter else 3

        def forward(self, x):
            return x * self.gain(x) * self.gain(self.layer.bias) * isinstance(self.layer, nn.Linear)

    module, x = Asks().eval(), torch.ones(2)
    with torch.no_grad():
        for compiled in (jit.script(module), jit.freeze(jit.script(module))):
            for given in [x] * 4 + [nn.Parameter(x, requires_grad=False)] * 4 + [x]:
                assert_close(compiled(given), module(given))
            assert jit.explain(compiled, x).replay_obstacle is None
