"""Scripted, frozen and loaded modules wherever an nn.Module goes."""

import copy
import enum
import gc
import io
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
from support import assert_same
from torch import nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X = torch.linspace(-1, 1, 12).view(3, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4, bias=False))
        self.body[2].weight = self.body[0].weight
        self.heads = nn.ModuleDict({"a": nn.Tanh(), "b": nn.ReLU()})
        self.register_buffer("shift", torch.ones(4))
        self.gain = 2.0

    def forward(self, x):
        return self.heads["a"](self.body(x)) * self.gain + self.shift

    @torch.jit.export
    def size(self):
        return self.shift.numel()


def loaded(module, **options):
    return jit.load(io.BytesIO(torch.jit.script(copy.deepcopy(module)).save_to_buffer()), **options)


def scripted(module):
    return jit.script(copy.deepcopy(module))


def frozen(module):
    return jit.freeze(scripted(module), ["body", "heads", "shift", "gain", "training"])


@pytest.fixture(params=[scripted, loaded, frozen])
def pair(request):
    eager = Net().eval()
    return request.param(eager), eager


def agree(compiled, eager, x=X):
    with torch.no_grad():
        assert_same(compiled(x), eager(x))


def test_tree_and_names(pair):
    compiled, eager = pair
    for listing in ("named_parameters", "named_buffers", "named_children", "named_modules"):
        first, again = dict(getattr(compiled, listing)()), dict(getattr(compiled, listing)())
        assert list(first) == list(dict(getattr(eager, listing)()))
        assert all(first[name] is again[name] for name in first)
    visited = []
    compiled.apply(visited.append)
    assert all(isinstance(part, nn.Module) and isinstance(part, jit.ScriptModule) for part in visited)
    assert {part.original_name for part in visited} == {type(part).__name__ for part in eager.modules()}
    assert compiled.body[0].weight is compiled.get_parameter("body.2.weight")
    assert type(compiled.body[0].weight) is nn.Parameter
    assert compiled.body[2].bias is None
    assert {"body", "shift", "gain", "size", "forward", "to"} <= set(dir(compiled))
    assert "(1): ScriptModule(original_name=BatchNorm1d)" in repr(compiled)
    assert "forward" in compiled.code
    assert str(compiled.inlined_graph).startswith("graph")


def test_containers(pair):
    compiled, eager = pair
    assert (len(compiled.body), list(compiled.heads), "b" in compiled.heads) == (3, ["a", "b"], True)
    assert list(compiled.body) == list(compiled.body.children())
    assert compiled.body[-1] is compiled.body[2]
    assert dict(compiled.heads.items()) == {"a": compiled.heads["a"], "b": compiled.heads.b}
    agree(compiled.body[:2], eager.body[:2])
    with pytest.raises(TypeError):
        len(compiled)


@pytest.mark.parametrize("assign", [False, True])
def test_state_dict(pair, assign):
    compiled, eager = pair
    assert_same(dict(compiled.state_dict()), dict(eager.state_dict()))
    agree(compiled, eager)
    other, parent = Net().eval(), nn.Sequential(compiled)
    parent.load_state_dict(nn.Sequential(other).state_dict(), assign=assign)
    agree(parent, other)
    assert (compiled.shift.data_ptr() == other.shift.data_ptr()) == assign
    with pytest.raises(RuntimeError, match="Missing key"):
        compiled.load_state_dict({})


def test_changes_reach_compiled_code(pair):
    for change in (
        lambda m: m.body[0].weight.data.mul_(2),
        lambda m: setattr(m.body[0].weight, "data", torch.eye(4)),
        lambda m: setattr(m.body[0], "bias", nn.Parameter(torch.ones(4))),
        lambda m: setattr(m, "shift", torch.zeros(4)),
        lambda m: setattr(m, "gain", 3.0),
        lambda m: m.train(),
        lambda m: m.body.add_module("1", nn.Sigmoid()),
    ):
        agree(*pair)
        for module in pair:
            change(module)
        assert_same(dict(pair[0].state_dict()), dict(pair[1].state_dict()))
    agree(*pair)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_conversion(pair, dtype):
    compiled, eager = pair
    agree(compiled, eager)
    weight = compiled.body[0].weight
    assert compiled.to(dtype) is compiled
    assert compiled.body[2].weight is weight
    agree(compiled, eager.to(dtype), X.to(dtype))
    agree(compiled.float().share_memory(), eager.float())
    assert weight.is_shared()


def test_requires_grad(pair):
    compiled, _ = pair
    assert compiled.requires_grad_()(X).requires_grad
    assert not compiled.requires_grad_(False)(X).requires_grad


def test_loading_keeps_requires_grad():
    eager = nn.Linear(2, 2)
    eager.bias.requires_grad_(False)
    for module in (loaded(eager), jit.load(io.BytesIO(jit.script(eager).save_to_buffer()))):
        assert [weight.requires_grad for weight in copy.deepcopy(module).parameters()] == [True, False]


def test_save_sees_changes_to_weights(pair):
    for module in pair:
        module.body[0].weight.data = torch.eye(4)
        module.shift = torch.zeros(4)
    again = jit.load(io.BytesIO(pair[0].save_to_buffer({"note": "text"})), _extra_files=(files := {"note": ""}))
    agree(again, pair[1])
    assert files == {"note": b"text"}
    assert again.body[0].weight is again.body[2].weight


def test_functional_call(pair):
    compiled, eager = pair
    others = {"shift": torch.zeros(4), "body.0.bias": torch.ones(4)}
    assert_same(*(torch.func.functional_call(module, others, X) for module in pair))
    agree(compiled, eager)


def test_hooks_are_run_by_python(pair):
    compiled, eager = pair
    seen = []

    def record(module, args, kwargs, output):
        seen.append((module, sorted(output.detach().numpy().tolist())))
        return -output

    outer = jit.script(nn.Sequential(compiled, nn.ReLU()))
    handles = [module.register_forward_pre_hook(lambda module, args: args[0] + 1) for module in pair]
    handles += [module.register_forward_hook(record, with_kwargs=True) for module in pair]
    agree(compiled, eager)
    agree(outer, nn.Sequential(eager, nn.ReLU()))
    agree(twin := copy.deepcopy(compiled), eager)
    assert [module for module, _ in seen[::2]] == [compiled, compiled, twin]
    for handle in handles:
        handle.remove()
    agree(outer, nn.Sequential(eager, nn.ReLU()))
    assert len(seen) == 6


def test_hooks_on_submodules():
    eager = Net().eval()
    compiled, seen = scripted(eager), []
    for module in (compiled, eager):
        module.body[1].register_forward_hook(lambda module, args, output: seen.append(module) or output.flip(0))
    agree(compiled, eager)
    assert seen == [compiled.body[1], eager.body[1]]
    agree(jit.freeze(compiled), eager)
    assert len(seen) == 4
    with pytest.raises(jit.Error, match="whole module"):
        loaded(Net()).body.register_forward_hook(print)
    with pytest.raises(jit.Error, match="whole module"):
        jit.trace(Net(), X).body[0].register_forward_hook(print)


@pytest.mark.parametrize("handed_out", [False, True])
def test_copies(pair, handed_out):
    compiled, eager = pair
    if handed_out:
        compiled.requires_grad_(False)
    deep, shallow = copy.deepcopy(compiled), copy.copy(compiled)
    assert shallow.body[0].weight is compiled.body[0].weight
    assert deep.body[0].weight is deep.body[2].weight
    assert deep.body[0].weight.requires_grad == compiled.body[0].weight.requires_grad
    compiled.body[0].weight.data.zero_()
    compiled.gain = 0.0
    agree(deep, eager)
    assert shallow.gain == 2.0


def negate(module, args, output):
    return -output


def through_torch_save(value):
    torch.save(value, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


@pytest.mark.parametrize("round_trip", [lambda value: pickle.loads(pickle.dumps(value)), through_torch_save])
def test_pickle(pair, round_trip):
    compiled, eager = pair
    agree(round_trip(compiled), eager)
    for module in pair:
        module.register_forward_hook(negate)
        module.register_buffer("shift", torch.full((4,), 3.0), persistent=False)
    again, bias = round_trip((compiled, compiled.body[0].bias.requires_grad_(False)))
    agree(again, eager)
    assert again.body[0].bias is bias
    assert not bias.requires_grad
    assert list(again.state_dict()) == list(eager.state_dict())
    assert again.size() == 4


class NeedsPython(nn.Linear):
    @jit.ignore
    def forward(self, x):
        return x.flip(0)


def test_pickle_of_what_an_archive_cannot_hold():
    eager = nn.Sequential(NeedsPython(1, 1), nn.Tanh())
    compiled = scripted(eager)
    agree(pickle.loads(pickle.dumps(compiled)), eager)
    for module in (compiled, eager):
        module[1].register_forward_hook(negate)
    agree(pickle.loads(pickle.dumps(compiled)), eager)


def test_pickle_holds_each_weight_once():
    assert len(pickle.dumps(jit.script(nn.Linear(300, 300)))) < 1.2 * 4 * 300 * 300


def test_function_is_copied_pickled_and_saved():
    function = jit.script(lambda x: x.tanh() + 1)
    assert pickle.loads(pickle.dumps(jit.script(lambda x, n: x.sum(n))))(X, 1).shape == (3,)
    assert copy.deepcopy(function) is function
    for again in (pickle.loads(pickle.dumps(function)), jit.load(io.BytesIO(function.save_to_buffer()))):
        assert_same(again(X), X.tanh() + 1)


def test_weights_stay_constants_until_they_are_handed_out():
    eager, x = nn.Sequential(nn.Linear(70, 90)), torch.randn(2000, 70)
    module = loaded(eager)
    parent = nn.Sequential(module).eval().to("cpu").float()
    repr(parent), dir(module), list(parent.modules()), jit.freeze(module, ["0.weight"]), copy.deepcopy(parent)
    module(x)
    assert len(jit.explain(module, x).kernels) == 1
    assert [weight.requires_grad for weight in parent.parameters()] == [True, True]
    assert len(jit.explain(module, x).kernels) > 1


def test_recurrent_layer_follows_its_new_weights():
    eager, other = nn.GRU(4, 2), nn.GRU(4, 2)

    class Last(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return self.layer(x)[1]

    for compiled in (scripted(Last(eager)), loaded(Last(eager))):
        compiled.load_state_dict(copy.deepcopy(Last(other).state_dict()), assign=True)
        agree(compiled.double(), copy.deepcopy(Last(other)).double(), X.double())


def test_module_is_released_with_its_weights(pair):
    module = copy.deepcopy(pair[0])
    module.register_forward_hook(negate)
    references = [weakref.ref(module), weakref.ref(module.body[0].weight)]
    module(X)
    del module
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_module_that_was_loaded_before_torch(tmp_path):
    torch.jit.script(nn.Sequential(nn.Linear(2, 2))).save(tmp_path / "m.pt")
    program = """
import copy, sys
import rushlight
first = rushlight.load(sys.argv[1]).eval()
second = copy.deepcopy(first)
assert first[0].weight.shape == (2, 2) and "Sequential" in repr(first) and "torch" not in sys.modules
import torch
assert len(torch.nn.Sequential(first).state_dict()) == 2 and isinstance(first, torch.nn.Module)
second.register_forward_hook(lambda module, args, output: 0 * output)
assert second.double()(torch.ones(2).double()).tolist() == [0, 0]
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "m.pt"], check=True)


@pytest.mark.parametrize("mark", [jit.script_method, torch.jit.script_method])
def test_subclass_of_script_module(mark):
    class Old(jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)

        @mark
        def forward(self, x):
            return self.layer(x) + self.compiled()

        @mark
        def compiled(self):
            return float(jit.is_scripting())

    module = Old().eval()
    for compiled in (module, copy.deepcopy(module), jit.freeze(module), jit.script(nn.Sequential(module))):
        agree(compiled, lambda x: module.layer(x) + 1)
    assert (module.compiled(), len(module.state_dict())) == (1.0, 2)
    assert "def forward" in module.code


def test_function_as_a_member_of_a_class():
    plain = jit.script(lambda x: x + 1)

    class Holder(nn.Linear):
        increment = plain

        @jit.script
        def shifted(self, x):
            return x + self.bias

        def forward(self, x):
            return self.shifted(self.increment(x))

    module = Holder(4, 4).eval()
    for compiled in (module, jit.script(module), jit.freeze(jit.script(module))):
        agree(compiled, lambda x: x + 1 + module.bias)


def test_script_of_classes_objects_and_containers():
    @jit.script
    class Counter:
        def __init__(self):
            self.items = []

        def add(self, item):
            self.items = [*self.items, item]
            return jit.is_scripting()

        def __len__(self):
            return len(self.items)

    color = enum.Enum("Color", "RED")
    assert jit.script(color) is color
    counter = jit.script(original := Counter())
    assert (counter.add(1), original.add(2), counter.items, len(counter)) == (True, False, [1], 1)
    numbers = jit.script([1])
    jit.script(lambda numbers, table: numbers.append(table["a"]), example_inputs=[()])(numbers, jit.script({"a": 2}))
    assert numbers == [1, 2]
    for refused in (nn.Linear, 5):
        with pytest.raises(jit.Error, match="script takes"):
            jit.script(refused)


def test_script_of_what_torch_has_scripted():
    def soften(x):
        return x * x.sigmoid()

    original = torch.jit.script(Net().eval())
    compiled = jit.script(original)
    assert compiled.body[0].weight is original.body[0].weight
    agree(compiled, original)
    agree(jit.script(nn.Sequential(original)), original)
    agree(jit.script(torch.jit.script(soften)), soften)


def test_prepare_scriptable_and_attributes():
    class Swapped(nn.Module):
        def __prepare_scriptable__(self):
            return nn.Tanh()

    class Holder(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Swapped()
            self.sizes = torch.jit.Attribute([2], list[int])

        def forward(self, x):
            return self.inner(x) * self.sizes[0]

    agree(jit.script(Swapped()), torch.tanh)
    agree(compiled := jit.script(Holder()), lambda x: 2 * x.tanh())
    assert compiled.sizes == [2]


@pytest.mark.parametrize(
    "restore", [copy.deepcopy, through_torch_save, lambda module: jit.load(io.BytesIO(module.save_to_buffer()))]
)
def test_freezing_hides_what_it_drops(restore):
    eager = Net().eval()
    module = restore(jit.freeze(scripted(eager), ["body.0.bias"]))
    for use in (lambda: module.shift, lambda: setattr(module, "shift", X), lambda: module.heads, lambda: module.ghost):
        with pytest.raises(AttributeError, match="preserved_attrs"):
            use()
    assert {"body.0.bias", "body.1.bias", "shift"} & set(module.state_dict()) == {"body.0.bias"}
    assert module.size() == 4
    assert jit.optimize_for_inference(module) is module
    agree(nn.Sequential(module).train().double(), eager.double(), X.double())


def test_optimize_for_inference_freezes():
    class Extra(nn.Linear):
        def total(self):
            return self.bias.sum()

    eager = Extra(4, 4)
    module = jit.optimize_for_inference(scripted(eager), ["total"])
    agree(module, eager)
    assert_same(module.total(), eager.total())
    assert not list(module.parameters())


def test_export_opnames(pair):
    names = jit.export_opnames(pair[0])
    assert names == sorted(set(names))
    assert {"aten::linear", "aten::batch_norm", "aten::tanh", "aten::mul", "aten::numel"} <= set(names)
    assert jit.export_opnames(jit.script(nn.Linear(2, 2))) == ["aten::linear"]


def test_map_location():
    eager = Net().eval()
    for place in ("cpu", torch.device("cpu")):
        agree(loaded(eager, map_location=place), eager)
    assert all(weight.is_meta for weight in loaded(eager, map_location="meta").state_dict().values())
    with pytest.raises(ValueError, match="map_location"):
        loaded(eager, map_location={"cuda": "cpu"})
