"""The caller's lists, dicts, sets and objects are read and written in place, one item at a time."""

import collections
import io
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, check
from torch import nn

import rushlight as jit
from rushlight import _native

UNREADABLE = 2**100  # reading it raises, so a call that succeeds has not copied its container


def in_threads(call, threads=6, rounds=40):
    workers = [threading.Thread(target=lambda: [call() for _ in range(rounds)]) for _ in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


@pytest.fixture(params=["alone", "beside a thread"])
def company(request):
    """Another thread makes writes keep their order, which takes other paths."""
    done = threading.Event()
    if request.param != "alone":
        threading.Thread(target=done.wait).start()
    yield
    done.set()


def test_one_item_is_read_without_the_rest():
    def f(x, items, table, members):
        first = next(iter(table))
        found = (2 in members, "a" in table.keys(), table.get("z"), len(table.values()), bool(items))  # noqa: SIM118
        return x * items[0] * table["a"] + len(items), items[:1], first, found, [*zip(range(1), items, strict=False)]

    args = torch.ones(2), [3, UNREADABLE], {"a": 2, "b": UNREADABLE}, {2, UNREADABLE}
    compiled = jit.script(f)
    for _ in range(4):
        assert_same(compiled(*args), f(*args))


def test_one_item_is_written_without_the_rest():
    def f(x, items, table, members):
        items.append(x + 1)
        items.insert(0, 5)
        items[0] = x * 2
        table["c"] = x - 1
        table.setdefault("d", []).append(x * 3)
        del table["a"]
        members.add(7)
        members.discard(2)
        return items.pop(1)

    def outcome(function):
        args = torch.ones(2), [3, UNREADABLE], {"a": 2, "b": UNREADABLE}, {2, UNREADABLE}
        return function(*args), args[1:3], sorted(args[3])

    got, want = outcome(jit.script(f)), outcome(f)
    assert repr(got) == repr(want)


def edit_list(x, items):
    items.append(x + 1)
    items.append(2)
    items[0] = x * 2
    seen = [items[-2], items[0], len(items), items[1:], list(reversed(items))]
    items.pop(1)
    items.extend([x - 1, 4])
    items.pop()
    items.insert(1, x / 2)
    del items[:1]
    items[-1:] = [x, x + 5]
    items.reverse()
    return seen, torch.stack([item for item in items if isinstance(item, torch.Tensor)])


def refill_list(x, items):
    items.append(x + 1)
    items.clear()
    items += [x * 2, 3]
    items *= 2
    del items[::2]
    items[:] = [x * 4, *items]
    return len(items)


def edit_dict(x, table):
    table["new"] = x + 1
    table["plain"] = 2
    table["a"] = x * 2
    seen = [list(table), list(table.items()), len(table), "new" in table, table["a"], table.get("plain")]
    for key in table:
        table[key] = table[key] + x
    seen.append(table.pop("new"))
    table["new"] = 3
    table.update(z=x - 1)
    seen.append(table.popitem())
    return seen, dict(table)


def edit_ordered_dict(x, table):
    table["new"] = x + 1
    table.move_to_end("a")
    table["newer"] = x + 2
    oldest = table.popitem(last=False)
    table.move_to_end("newer", last=False)
    return oldest, table.copy()


@pytest.mark.parametrize(
    ("function", "container"),
    [
        (edit_list, [0, 1, 2]),
        (refill_list, [0]),
        (edit_dict, {"a": 1, "b": 2}),
        (edit_dict, collections.OrderedDict(a=1, b=2)),
        (edit_dict, collections.defaultdict(int, a=1)),
        (edit_ordered_dict, collections.OrderedDict(a=1, b=2)),
    ],
)
def test_a_call_sees_its_own_writes_and_so_does_the_caller(function, container, company):
    check(function, torch.ones(2), container)


def test_a_stored_tensor_does_not_split_the_kernel():
    def f(x, history, table):
        for step in range(3):
            x = x * 2 + 1
            history.append(x)
            table[step] = x
        return x + history[0] + table[1]

    if threading.active_count() == 1:
        assert len(jit.explain(jit.script(f), torch.ones(64), [], {}).kernels) == 1
    check(f, torch.ones(64), [], {})


def test_a_stored_tensor_keeps_its_history(company):
    def force(x, state):
        x = x.detach().requires_grad_(True)
        state["square"] = x * x
        state["count"] += 1
        return torch.autograd.grad(state["square"].sum(), x)[0]

    x = torch.randn(3)
    assert_same(jit.script(force)(x, {"count": 0}), 2 * x)


def test_a_list_that_a_call_makes_is_the_one_that_python_gets(company):
    def f(table):
        mine = []
        table["mine"] = mine
        mine.append(1)

        def add():
            mine.append(len(mine))

        return mine, add

    table = {}
    mine, add = jit.script(f)(table)
    mine.append(9)
    add()
    assert mine is table["mine"]
    assert mine == [1, 9, 2]


def test_a_dict_may_go_to_python_in_the_midst_of_its_loop():
    @jit.ignore
    def double(table, key):
        table[key] *= 2

    def f():
        table = {"a": 1, "b": 2, "c": 3}
        seen = []
        for key, value in table.items():
            double(table, "c")
            seen.append((key, value))
        return seen, table

    assert jit.script(f)() == f()


def test_keys_are_found_as_python_finds_them():
    def f(table, x):
        return table[torch.relu], table[int], table[torch.float32], table[x.shape], table[1.0], table[x], x + 1 in table

    x = torch.ones(2)
    table = {torch.relu: 1, int: 2, torch.float32: 3, (2,): 4, True: 5, x: 6}
    assert jit.script(f)(table, x) == f(table, x)


def test_a_replay_notices_a_changed_item():
    scales = {"a": [2.0]}
    compiled, x = jit.script(lambda x: x * scales["a"][0] + 1), torch.ones(64)
    before = _native.replayed_calls()
    for _ in range(6):
        compiled(x)
    assert _native.replayed_calls() > before
    scales["a"][0] = 5.0
    assert compiled(x)[0] == 6


def test_threads_take_each_job_once():
    class Job:
        pass

    jobs, table, done, x = [Job() for _ in range(240)], dict.fromkeys(range(240)), [], torch.randn(64, 64)

    def work(x):
        done.append((jobs.pop(), table.popitem()[0], x.sum()))
        return x @ x

    compiled = jit.script(work)
    in_threads(lambda: compiled(x))
    assert len({id(job) for job, _, _ in done}) == len({key for _, key, _ in done}) == 240


def test_threads_lose_no_count():
    """The lookup leaves a check pending and the store a tensor, and each makes the count wait for a kernel."""
    counts = {"calls": 0}

    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.last = 0, None

        def forward(self, words, table):
            y = F.embedding(words, table) @ table.t()
            self.calls += 1
            self.last = y * 2
            counts["calls"] += 1
            return y

    compiled, words, table = jit.script(Counter()), torch.arange(64), torch.randn(64, 64)
    in_threads(lambda: compiled(words, table))
    assert compiled.calls == counts["calls"] == 240


def test_another_thread_sees_writes_in_their_order():
    box, seen = {"result": None, "ready": False}, []

    def produce(x, out):
        out.copy_(x @ x)
        box["result"] = x + 1
        box["ready"] = True
        for _ in range(20):
            x = (x @ x).tanh()
        return x

    def consume():
        while not box["ready"]:
            pass
        seen.append((box["result"] is not None, float(out[0, 0])))

    out, consumer = torch.zeros(64, 64), threading.Thread(target=consume)
    consumer.start()
    jit.script(produce)(torch.ones(64, 64), out)
    consumer.join()
    assert seen == [(True, 64.0)]


class Holder:
    def __init__(self, value):
        self.value = value


def test_reading_an_instance_dict_keeps_tensors_lazy():
    def force(x, old):
        x = x.detach().requires_grad_(True)
        new, old.value = Holder(2 * x), 3 * x
        vars(new)["other"] = x.sin()
        old.__dict__["other"] = x.cos()
        total = sum(new.__dict__.values()) + new.other + sum(vars(old).values()) + old.other
        return torch.autograd.grad(total.sum(), x)[0]

    x = torch.randn(3)
    assert_same(jit.script(force)(x, Holder(0)), force(x, Holder(0)))


def test_an_instance_dict_stays_the_instances_own():
    def f():
        holder = Holder(1)
        attributes = vars(holder)
        attributes["value"] += 1
        return attributes, holder

    attributes, holder = jit.script(f)()
    assert attributes is vars(holder)
    assert holder.value == 2


def test_a_loaded_module_keeps_its_lists_to_itself():
    class Names(nn.Module):
        def __init__(self):
            super().__init__()
            self.names = ["a"]

        def forward(self):
            return self.names

    loaded = jit.load(io.BytesIO(jit.script(Names()).save_to_buffer()))
    loaded().append("b")
    assert loaded() == ["a"]


def test_a_tensor_is_let_go_once_python_has_run():
    """Each one that is still held is looked at again after every call of Python."""

    @jit.ignore
    def count_references(items):
        return sys.getrefcount(items[0])

    def visit(items):
        torch.stack(items)
        return [count_references(items) for _ in range(3)][-1]

    compiled, items = jit.script(visit), [torch.ones(1), torch.ones(1)]
    assert [compiled(items) for _ in range(3)] == [visit(items)] * 3
