"""What a trace follows, what it guards, and what it refuses: sizes, data, arguments and results."""

import collections
import copy
import ctypes
import dataclasses
import functools
import logging
import math
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_same
from torch.utils.checkpoint import checkpoint
from tracing_support import GUARD, check_refused, check_trace, line_of, rand

import rushlight as jit

Pair = collections.namedtuple("Pair", ["first", "second"])


@dataclasses.dataclass
class Batch:
    data: torch.Tensor
    scale: float


def assigned(x):
    y = x.clone()
    y[1:, ::2] = x.size(1)
    y[0] += 1
    y[y > 1] = 0
    return y


def augmented(x):
    y = x.abs() + 1
    y **= 2
    y //= 0.5
    y %= 3
    y /= 2
    return y


FOLLOWED = {
    "arithmetic": lambda x: x.reshape(x.size(0) * 2, x.size(1) // 2)[: x.size(0) % 3 + 1] * (7 - x.size(0) ** 2),
    "bits": lambda x: x + ((x.size(0) << 2) | 1) + (~x.size(1) & 6) + abs(-x.size(0)),
    "floats": lambda x: x * x.size(1) ** -0.5 + 1 / x.size(0) + x.numel() * 0.25,
    "math": lambda x: x / math.sqrt(x.size(-1)) + math.log(x.size(0)) + math.ceil(x.size(1) / 4),
    "rounding": lambda x: x[:, : round(x.size(1) * 0.7)] + math.floor(x.size(0) / 2) + divmod(x.size(1), 3)[1],
    "shape": lambda x: x.view(*x.shape[:-1], 2, -1) + torch.ones(x.shape[:1] + (1, 1)),  # noqa: RUF005
    "whole shape": lambda x: torch.zeros(x.shape) + x.new_ones(x.size()) + torch.ones(torch.Size([x.size(1)])),
    "returned sizes": lambda x: (x.size(0), {"half": x.size(1) / 2}, [x.numel()], tuple(x.shape)),
    "is an int": lambda x: x * 2 if isinstance(x.size(0), int) and not isinstance(x.size(0), float) else x,
    "tensor of sizes": lambda x: torch.tensor([x.size(0), x.size(1)]) + torch.tensor(x.shape),
    "strides": lambda x: x.as_strided((x.size(0),), (x.stride(0),)),
    "item": lambda x: x / (x.max().item() + 10) + x.argmax().item(),
    "item as an index": lambda x: x.flatten()[: x.argmax().item() + 1],
    "data-dependent size": lambda x: x[x > 0].sum() / (x[x > 0].size(0) + 1),
    "reflected": lambda x: (1 - x, 2 / x, 2**x, 7 // (x.abs() + 1), 7 % (x.abs() + 1), 1 & x.long(), x @ x.T, +x),
    "comparisons": lambda x: ((x == 0) | ~(x < 1), (x >= 0) ^ (x != x), x.long() << 1),
    "assignment": assigned,
    "augmented": augmented,
    "named results": lambda x: (x.max(1).values, x.sort().indices, x.min(0)),
    "chunks": lambda x: x.chunk(2, 1)[0] * x.split([1, x.size(1) - 1], 1)[0],
    "functionals": lambda x: F.pad(F.softmax(F.layer_norm(x, x.shape[1:]), 1), (x.size(0), 0)),
    "pooling": lambda x: F.max_pool2d(F.interpolate(x[None, None], scale_factor=2.0), 2),
    "resizing": lambda x: F.interpolate(x[None, None], size=(x.size(0) + 1, x.size(1) * 2)),
    "constants": lambda x: torch.tensor([1.0, 2.0]).add_(x.sum()) + torch.Tensor([3, 4]).mul_(2),
    "arrays": lambda x: torch.from_numpy(np.arange(2)) + torch.tensor(np.ones(2, "f")).add_(x.sum()) * np.float32(2),
    "long constant": lambda x: torch.tensor(list(range(100))).add_(1) + x.sum(),
    "legacy": lambda x: x.new(x.size(0), 2).fill_(1).type(torch.DoubleTensor) + x.new([1, 2]),
    "copies": lambda x: copy.deepcopy(x).add_(1) + x.data + torch.autograd.Variable(x),
    "torch.ops": lambda x: torch.ops.aten.add.Tensor(x, torch.ops.aten.relu(x)),
    "modules made inside": lambda x: torch.nn.Softmax(dim=1)(torch.nn.Dropout().eval()(x)),
    "parameters made inside": lambda x: torch.nn.Parameter(x + 1, requires_grad=False) * 2,
    "checkpoints": lambda x: checkpoint(torch.sin, x.detach().requires_grad_(), use_reentrant=True).detach(),
    "symbolic helpers": lambda x: x * torch.sym_max(x.size(0), 3) * torch.sym_float(x.size(1)),
    "devices": lambda x: torch.arange(x.size(1), device=x.device) + x.to("cpu"),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_followed_to_other_sizes(name):
    check_trace(FOLLOWED[name], rand(2, 4), rand(5, 6), rand(3, 10))


def test_arithmetic_functions_make_tensors_of_sizes():
    def function(x):
        chunks = torch.div(x.size(0), 2, rounding_mode="trunc")
        return x.view(chunks, 2), chunks, torch.mul(x.size(0), 0.5), torch.sub(1, x.size(0), alpha=2).float()

    check_trace(function, rand(4), rand(10))


def test_other_ranks_and_dtypes_work_where_nothing_read_them():
    check_trace(lambda x: x.sum(-1) * x.size(-1), rand(2, 3), rand(4), rand(2, 3, 4).double(), torch.arange(5))


def test_an_operator_that_gave_back_its_input_stays_apart_from_it():
    check_trace(lambda x: (x.float() / 2, x.contiguous(), x + 1), rand(3), torch.arange(3))


SIZE_DECISIONS = {
    "branch": lambda x: x + 1 if x.size(0) < 3 else x,
    "truth": lambda x: x + 1 if x.size(0) - 2 else x,
    "count of a shape": lambda x: x.view(x.shape.numel()),
    "exact type": lambda x: x * 2 if type(x.size(0)) is int else x,
    "exact type of an argument": lambda x: x * (lambda n: type(n) in (int, float))(x.size(0) + 1),
    "len": lambda x: x * len(x),
    "range": lambda x: sum(x[i] for i in range(x.size(0))),
    "iteration": lambda x: torch.stack([row * 2 for row in x]),
    "unbind": lambda x: x.unbind()[-1],
    "split": lambda x: torch.cat(x.split(2)[::-1]),
    "int": lambda x: x * int(x.size(0)),
    "float": lambda x: x * float(x.size(0)),
    "min": lambda x: x * min(x.size(0), 3),
    "dict key": lambda x: x * {2: 10, 5: 20}[x.size(0)],
    "returned key": lambda x: {x.size(0): x},
    "list index": lambda x: x * list(range(9))[x.size(0)],
    "repetition": lambda x: torch.cat([x] * x.size(0)),
    "membership": lambda x: x * (x.size(0) in (1, 2)),
    "shape equality": lambda x: x * (x.shape == (2, 4)),
    "text": lambda x: x * int(f"{x.size(0)}"),
    "text of a shape": lambda x: x * ("2" in str(x.shape)),
    "percent": lambda x: x * int("%d" % x.size(0)),  # noqa: UP031
    "numpy": lambda x: x * np.sqrt(x.size(0)),
    "numpy product": lambda x: x * int(np.prod(x.shape)),
    "other math": lambda x: x * math.factorial(x.size(0)),
    "method": lambda x: x * x.size(0).bit_length(),
    "pickle": lambda x: x * pickle.loads(pickle.dumps(x.size(0))),
    "legacy constructor": lambda x: torch.LongTensor([x.size(0)]),
    "legacy empty": lambda x: torch.Tensor(x.size(0)).zero_(),
    "another thread": lambda x: x * ThreadPoolExecutor(1).submit(lambda n: n + 1, x.size(0)).result(),
    "list of data": lambda x: sum(x[:, 0].tolist()) * x,
}


@pytest.mark.parametrize("name", SIZE_DECISIONS)
def test_a_decision_on_a_size_is_guarded(name):
    check_trace(SIZE_DECISIONS[name], rand(2, 4), rand(2, 4), fails=[rand(5, 4)])


DATA_DECISIONS = {
    "bool": lambda x: x * 2 if x.sum() > 0 else x,
    "item": lambda x: x * 2 if x.sum().item() > 0 else x,
    "int": lambda x: x * int(x[0]),
    "float": lambda x: x * float(x[0]),
    "index": lambda x: x * list(range(9))[x[0].long()],
    "math": lambda x: x * math.exp(x[0]),
    "equal": lambda x: x * torch.equal(x, x.abs()),
    "contains": lambda x: x * (1 in x),
    "sorted": lambda x: x * sorted(x.tolist())[0],
    "bools": lambda x: x * (x > 0).tolist()[0],
    "numpy": lambda x: torch.from_numpy(np.sin(x.numpy())),
    "asarray": lambda x: x * float(np.asarray(x).sum()),
    "text": lambda x: x * len(str(x)),
    "format": lambda x: x * float(f"{x[0]:.1f}"),
    "legacy constructor": lambda x: torch.Tensor([x[0], x[1].item()]),
}


@pytest.mark.parametrize("name", DATA_DECISIONS)
def test_a_decision_on_data_is_guarded(name):
    check_trace(DATA_DECISIONS[name], torch.tensor([1.0, 2.0]), fails=[torch.tensor([-3.0, -4.0])])


def test_guards_on_computed_values_allow_for_rounding():
    x = torch.linspace(1, 2, 999)
    check_trace(lambda x: x / float(x.exp().sum()) + float(x.tanh().numpy().max()), x, fails=[x * 1.0001])


def test_guards_are_as_weak_as_the_decision():
    check_trace(SIZE_DECISIONS["branch"], rand(2, 4), rand(1), fails=[rand(3)])
    check_trace(DATA_DECISIONS["item"], torch.ones(2), torch.rand(7), fails=[-torch.ones(2)])
    check_trace(lambda x: x[: int(x.size(0) / 4)], rand(4), rand(7), fails=[rand(8)])
    check_trace(SIZE_DECISIONS["list of data"], rand(2, 4), rand(2, 9))


@pytest.mark.parametrize(
    ("function", "other"),
    [
        (lambda x: x * x.dim(), rand(2, 2)),
        (lambda x: x * len(x.shape), rand(2, 2)),
        (lambda x: x * (x.dtype == torch.float32), rand(2).double()),
        (lambda x: x * x.is_floating_point(), torch.arange(2)),
        (lambda x: x * (x.type() == "torch.FloatTensor"), torch.arange(2)),
        (lambda x: x * isinstance(x[0].item(), float), torch.arange(2)),
        (lambda x: x * isinstance(x, torch.FloatTensor), torch.arange(2)),
        (lambda x: x * x.nbytes, torch.arange(2)),
        (lambda x: x * x.requires_grad, rand(2).requires_grad_()),
    ],
)
def test_what_is_read_about_a_tensor_is_guarded(function, other):
    check_trace(function, rand(2), rand(3), fails=[other])


def test_strides_and_modes_are_guarded_where_they_are_read():
    with pytest.raises(RuntimeError, match=GUARD):
        jit.trace(lambda x: x * x.is_contiguous(), rand(2, 3))(rand(3, 2).T)
    traced = jit.trace(lambda x: x * torch.is_grad_enabled(), rand(2))
    with torch.no_grad(), pytest.raises(RuntimeError, match=GUARD):
        traced(rand(2))


def test_the_error_names_the_line_and_the_way_out():
    def fold(x):
        y = x.relu()
        return y[:4] if x.size(0) > 4 else y

    with pytest.raises(RuntimeError) as error:
        jit.trace(fold, rand(3))(rand(7))
    for part in (
        "`x.size(0) > 4` is False",
        "test_trace_values.py",
        f"line {line_of(fold, 'y[:4]')}",
        "y[:4] if x.size",
        "script",
    ):
        assert part in str(error.value)


def test_a_decision_is_guarded_once():
    def repeat(x):
        return sum(x * i if x.size(0) > 1 else x for i in range(5))

    assert str(jit.trace(repeat, rand(3)).graph).count("aten::gt") == 1


def test_text_for_people_assumes_nothing(caplog):
    def chatty(x):
        torch._assert(x.dim() == 1, f"expected a vector, not {x.shape}")
        print("input", x, x.size(0))
        logging.warning("%s of %d", x.shape, x.size(0))
        return x + 1

    check_trace(chatty, rand(2), rand(5))
    assert "torch.Size([2]) of 2" in caplog.text


def test_sizes_left_behind_become_plain():
    class Notes:
        pass

    notes, seen, last = Notes(), [], None

    def leave(x):
        nonlocal last
        notes.shape, notes.half, last = x.shape, x.size(0) / 2, x.size(1)
        seen.append((x.size(0), {"n": x.numel()}))
        return x + 1

    check_trace(leave, rand(2, 3), rand(4, 5))
    jit.trace(leave, rand(2, 3))
    assert [type(value) for value in (*notes.shape, last, seen[0][0], seen[0][1]["n"])] == [int] * 5
    assert (type(notes.half), notes.shape, seen[0]) == (float, torch.Size([2, 3]), (2, {"n": 6}))


def test_arrays_that_share_memory():
    def late_write(x, y):
        view = x.numpy()
        x.add_(y)
        return x * float(view[0])

    def write_through(x):
        x.numpy()[0] = 5
        return x + 1

    def write_behind(x):
        array = np.zeros(2)
        tensor = torch.from_numpy(array)
        array[0] = 5
        return x + tensor

    check_refused(write_behind, rand(2), "NumPy array")
    check_trace(late_write, (torch.ones(2), torch.ones(2)), fails=[(torch.ones(2), torch.zeros(2))])
    check_refused(write_through, rand(2), "NumPy array")


def test_other_arguments_are_guarded_by_type_and_value():
    x = torch.arange(3)
    check_trace(lambda x, n: x * n, (x, 1), fails=[(x, 2), (x, 1.0), (x, True), (x, None), (x, torch.tensor(1))])
    check_trace(lambda x, n: x * n, (x, math.nan), fails=[(x, 2.0)])
    check_trace(lambda x, bias: x if bias is None else x + bias, (x, None), fails=[(x, x + 1)])
    check_trace(lambda x, bias: x if bias is None else x * 2, (x, x + 1), fails=[(x, None)])
    check_trace(lambda x, how: getattr(x, how)(), (x, "neg"), fails=[(x, "abs")])
    check_trace(lambda x, dtype: x.to(dtype), (x, torch.float64), fails=[(x, torch.int32)])
    check_trace(lambda x, f: f(x), (x, torch.neg), fails=[(x, torch.abs)], reloads=False)
    check_refused(lambda x, event: x, (x, threading.Event()), "Event")


def test_nested_arguments_and_results():
    def mix(pair, items, table):
        return Pair(sum(items) + pair.first, [{key: value * pair.second for key, value in table.items()}, None])

    a, b, c = rand(3), rand(3), rand(3)
    traced = check_trace(
        mix,
        (Pair(a, 2), [a + 1, b], {"u": c, "v": -c}),
        (Pair(c, 2), [b, a], {"u": a * 2, "v": b * 2}),
        fails=[(Pair(a, 2), [a, b, c], {"u": c, "v": c}), (Pair(a, 2), [a, b], {"v": c, "u": c})],
    )
    assert type(traced(Pair(a, 2), [a, b], {"u": c, "v": c})) is Pair


def test_dataclasses_go_in_and_out():
    traced = jit.trace(lambda batch: Batch(batch.data * batch.scale, 1.0), (Batch(rand(2), 2.0),))
    result = traced(Batch(torch.ones(3), 2.0))
    assert_same((type(result), result.data, result.scale), (Batch, torch.full((3,), 2.0), 1.0))
    with pytest.raises(RuntimeError, match=GUARD):
        traced(Batch(torch.ones(3), 3.0))


def test_changes_to_arguments_reach_the_caller():
    def update(x, items, table):
        x.add_(1)
        items.append(items.pop(0) * x)
        table["new"] = table.pop("old") + x
        return items

    check_trace(
        update, (rand(2), [rand(2), rand(2)], {"old": rand(2)}), (rand(3), [rand(3), rand(3)], {"old": rand(3)})
    )


def test_identity_of_arguments():
    def tell(a, b):
        return a * 2 if a is b else a - b

    x, y = rand(3), rand(3)
    check_trace(lambda a, b: a - 2 * b, (x, x), (x, y))
    check_trace(lambda a, b: a - 2 * b, (x, y), (x, x))
    check_trace(tell, (x, x), (y, y), fails=[(x, y)], reloads=False)
    check_trace(tell, (x, y), (y, x), fails=[(x, x)])
    many = list(rand(20, 2))
    check_trace(lambda items: tell(items[0], items[-1]), (many,), (many[::-1],), fails=[([*many[:-1], many[0]],)])


def test_tensors_from_outside_stay_live_and_apart_from_the_example():
    offset = torch.ones(3)
    traced = jit.trace(lambda x: x + offset, offset)
    assert_same(traced(torch.zeros(3)), offset)
    offset.mul_(2)
    assert_same(traced(torch.zeros(3)), offset)
    offset.data = rand(5)
    assert_same(traced(torch.zeros(5)), offset)


def test_no_grad_blocks_are_kept():
    weight = torch.ones(2, requires_grad=True)

    @torch.no_grad()
    def frozen(x):
        return x * weight

    def step(x):
        with torch.no_grad():
            weight.mul_(1.0)
            with torch.enable_grad():
                inner = x * weight
        with torch.inference_mode():
            inferred = x * weight
        return frozen(x), inner, inferred, x * weight

    with torch.no_grad():
        traced = jit.trace(step, rand(2))
    assert [result.requires_grad for result in traced(rand(2))] == [False, True, False, True]


def test_random_numbers_are_drawn_on_each_call():
    traced = jit.trace(lambda x: F.dropout(x, 0.5) + torch.rand(x.size(0)), rand(4))
    first, second = traced(torch.ones(50)), traced(torch.ones(50))
    assert first.shape == (50,)
    assert not torch.equal(first, second)


def caught(x):
    try:
        return x.view(3, -1)
    except RuntimeError:
        return x


def replaced_data(x):
    x.data = x * 2
    return x


def seeded(x):
    torch.manual_seed(0)
    return torch.rand_like(x)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (caught, "catches an error"),
        (replaced_data, "sets a tensor's data"),
        (seeded, "manual_seed"),
        (lambda x: x * random.random(), "random numbers"),
        (lambda x: x * (np.random.rand() < 2), "random numbers"),
        (lambda x: x * (x.data_ptr() % 2), "memory"),
        (lambda x: x * x.is_leaf, "is_leaf"),
        (lambda x: x.clone().apply_(abs), "each element"),
        (lambda x: torch.autograd.grad(x.requires_grad_().sum(), x), "autograd"),
        (lambda x: ThreadPoolExecutor(1).submit(torch.neg, x).result() + 1, "another thread"),
        (lambda x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)) + 1, "cannot see"),
        (lambda x: torch.func.vmap(torch.neg)(x), "cannot"),
        (lambda x: x + torch.rand(2, generator=torch.Generator().manual_seed(0)), "generator"),
        (lambda x: iter([x]), "returns a list_iterator"),
    ],
)
def test_what_a_trace_cannot_repeat_is_refused(function, reason):
    assert __file__ in check_refused(function, rand(2), reason)


def test_state_outside_a_module_is_refused():
    state, history = {"total": torch.zeros(2)}, []

    def replace(x):
        state["total"] = state["total"] + x
        return state["total"]

    def remember(x):
        history.append(x * 2)
        return history[0]

    check_refused(replace, rand(2), "replaces")
    check_refused(remember, rand(2), "changes what it has read")


def test_caches_outside_a_module_are_fine():
    ramp = functools.lru_cache(lambda size: torch.arange(size) * 2)
    check_trace(lambda x: x + ramp(x.size(0)), rand(3), rand(3), fails=[rand(4)])


def test_check_trace_notices_state_inside_c_code_and_tries_check_inputs():
    count = ctypes.CDLL(None).rand
    check_refused(lambda x: x * count(), rand(2), "mismatch")
    jit.trace(lambda x: x * count(), rand(2), check_trace=False)
    jit.trace(lambda x: x * (1 + count() * 1e-11), rand(2), check_tolerance=0.1)
    jit.trace(SIZE_DECISIONS["branch"], rand(2), check_inputs=[(rand(1),)])
    with pytest.raises(RuntimeError, match=GUARD):
        jit.trace(SIZE_DECISIONS["branch"], rand(2), check_inputs=[(rand(1),), (rand(5),)])


def test_a_failed_guard_names_its_line_once():
    def first_rows(x):
        return x[:4] if x.size(0) > 4 else x

    with pytest.raises(RuntimeError) as failure:
        jit.trace(first_rows, rand(2))(rand(7))
    assert str(failure.value).count("return x[:4] if") == 1
