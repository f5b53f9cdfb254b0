"""Tensors, arrays and objects between Python and compiled code."""

import enum
import functools
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_same, check

import rushlight as jit


def bump(x):
    x += 1
    return x, x[1:], x * 2


def test_torch_tensors_cross_with_no_copy():
    x = torch.zeros(2, 3).t()
    same, view, fresh = jit.script(bump)(x)
    assert same is x
    assert view.data_ptr() == x[1:].data_ptr()
    assert view._base is not None
    assert fresh.tolist() == [[2, 2]] * 3


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8"])
def test_numpy_arrays_cross_with_no_copy(dtype):
    x = np.arange(12, dtype=dtype).reshape(3, 4)[::-1, ::2]
    expected = x + 1
    same, view, fresh = jit.script(bump)(x)
    assert same is x
    assert np.shares_memory(view, x)
    for got, want in ((x, expected), (view, expected[1:]), (fresh, expected * 2)):
        np.testing.assert_array_equal(got, want, strict=True)


def test_awkward_arrays_are_read_but_not_written():
    unaligned = np.frombuffer(b"\0" + np.arange(3, dtype="f4").tobytes(), "f4", offset=1)
    for x in (np.arange(3, dtype=">f4"), unaligned, np.broadcast_to(np.arange(3, dtype="f4"), (3,))):
        assert jit.script(lambda x: x + 1)(x).tolist() == [1, 2, 3]
        with pytest.raises(jit.Error, match="read-only"):
            jit.script(bump)(x)


def test_module_with_torch_weights_gives_arrays_for_arrays():
    layer = torch.nn.Linear(3, 2)
    result = jit.script(layer)(np.ones((1, 3), "f4"))
    assert isinstance(result, np.ndarray)
    assert_same(torch.from_numpy(result), layer(torch.ones(1, 3)).detach())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ones(2, dtype=torch.uint16), "uint16"),
        (lambda: torch.ones(2, device="meta"), "meta"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: np.array(["text"]), "dtype"),
        (lambda: np.ones(2, "uint16"), "uint16"),
        (lambda: np.ma.masked_array([1.0, 2.0], [True, False]), "MaskedArray"),
    ],
)
def test_tensor_that_we_cannot_read_is_refused(make, cause):
    with pytest.raises(jit.Error, match=cause):
        jit.script(lambda x: x + 1)(make())


def test_lazily_negated_tensor():
    assert jit.script(lambda x: x + 1)(torch.tensor([1 + 2j, 3 + 4j]).conj().imag).tolist() == [-1, -3]


def test_arguments_that_overlap_as_different_dtypes():
    def flip_sign(bits, x):
        before = x * 1
        bits ^= -(2**31)
        return before, x * 1

    x = torch.tensor([1.0, -2.0])
    assert [result.tolist() for result in jit.script(flip_sign)(x.view(torch.int32), x)] == [[1, -2], [-1, 2]]


def test_results_are_never_reused():
    function, x = jit.script(lambda x: x + 1), torch.zeros(100_000)
    results = [function(x + i) for i in range(4)]
    assert [result[-1].item() for result in results] == [1, 2, 3, 4]


def test_arguments_are_released():
    x = torch.ones(3)
    reference = weakref.ref(x)
    jit.script(lambda x: x + 1)(x)
    del x
    assert reference() is None


def test_recursive_closure_is_released():
    def climb(x):
        def step(n):
            return x if n == 0 else step(n - 1) + 1

        return step(2)

    x = torch.ones(3)
    reference = weakref.ref(x)
    assert jit.script(climb)(x).tolist() == [3, 3, 3]
    del x
    assert reference() is None


def test_module_with_a_closure_over_itself_is_released():
    class Wrapped(torch.nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.shift = lambda x: x + self.bias

        def forward(self, x):
            return self.shift(x)

    model = Wrapped()
    reference = weakref.ref(model)
    jit.script(model)(torch.ones(2))
    del model
    gc.collect()
    assert reference() is None


def test_entries_that_are_not_changed_keep_their_objects():
    def count(settings):
        settings["calls"] += 1

    kept = {"level": enum.IntEnum("Level", "LOW").LOW, "size": torch.Size([1]), "function": bump, "type": float}
    settings = {"calls": 0, **kept}
    jit.script(count)(settings)
    assert settings["calls"] == 1
    assert all(settings[key] is value for key, value in kept.items())


@torch.jit.ignore
def grow(x):
    x.resize_(100_000).fill_(3)


def test_tensor_that_the_host_resizes_is_followed():
    check(lambda x: (grow(x), x.sum()), torch.ones(2))
    with pytest.raises(jit.Error, match="resized"):
        jit.script(lambda x: (head := x[:1], grow(x), head + 1))(torch.ones(2))


def test_attributes_that_run_code_see_pending_writes():
    class Bag:
        def __init__(self):
            self.items, self.weights = {}, torch.zeros(2)

        def __getattr__(self, name):
            return self.items[name]

        @functools.cached_property
        def total(self):
            return self.weights.sum()

    def fill(bag):
        bag.items["size"] = 5
        bag.weights += 1
        return bag.size, bag.total.item()

    assert jit.script(fill)(Bag()) == (5, 2)


def test_a_mode_that_would_change_the_result_is_refused():
    function = jit.script(lambda x: x @ x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(jit.Error, match="not supported"):
        function(torch.ones(2, 2))


def test_default_dtype_is_followed():
    torch.set_default_dtype(torch.float64)
    try:
        check(lambda x: (x / 2, torch.ones(2)), torch.arange(3))
    finally:
        torch.set_default_dtype(torch.float32)


def test_results_and_written_arguments_require_grad_as_in_eager():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    result, apart = jit.script(lambda w, x: (w * x, w.detach() * x))(weight, x)
    assert (result.requires_grad, apart.requires_grad) == (True, False)
    assert torch.autograd.grad((result + weight).sum(), weight)[0].tolist() == [2, 2, 2]
    jit.script(lambda w, x: x[:1].add_(w[:1]))(weight, x)
    assert torch.autograd.grad((x + weight).sum(), weight)[0].tolist() == [2, 1, 1]
    with torch.no_grad():
        assert not jit.script(lambda w: w * 2)(weight).requires_grad


def test_our_write_is_known_to_autograd():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    jit.script(bump)(x)
    with pytest.raises(RuntimeError, match="modified"):
        loss.backward()


def test_results_that_share_memory_share_their_version():
    whole, part = jit.script(lambda x: (y := x + 1, y[0]))(torch.zeros(2))
    loss = (whole * torch.ones(2, requires_grad=True)).sum()
    part.add_(5)
    with pytest.raises(RuntimeError, match="modified"):
        loss.backward()


class Meter:
    step = 2

    def __init__(self):
        self.total = torch.zeros(2)
        self.__calls = 0

    @property
    def calls(self):
        return self.__calls

    def add(self, x):
        self.total = self.total + x * self.step
        self.__calls += 1
        return self


def test_host_objects_stay_live():
    def feed(meter, x):
        return meter.add(x).add(x), meter.calls, isinstance(meter, Meter)

    meter = Meter()
    assert jit.script(feed)(meter, torch.ones(2)) == (meter, 2, True)
    assert (meter.total.tolist(), meter.calls) == ([4, 4], 2)


def test_host_call_warns_once_and_is_reported(monkeypatch):
    def inverse(x):
        return torch.linalg.tensorinv(x * 2, 1) + 1

    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    compiled, x = jit.script(inverse), torch.eye(2)
    with pytest.warns(RuntimeWarning, match="tensorinv") as warned:
        assert_same(compiled(x), inverse(x))
        [call] = jit.explain(compiled, x).host_calls
        np.testing.assert_allclose(compiled(x.numpy()), inverse(x).numpy(), strict=True)
    assert len(warned) == 1
    assert call.source == "return torch.linalg.tensorinv(x * 2, 1) + 1"


def test_other_threads_run_while_kernels_do():
    # With an endless switch interval, the other thread gets the GIL only if the call gives it up.
    function, x = jit.script(lambda x: (x @ x).sum()), torch.ones(600, 600)
    function(x)
    go, events = threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and events.append("other"))
    interval = sys.getswitchinterval()
    thread.start()
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(500):
            if not events:
                function(x)
        events.append("caller")
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    assert events == ["other", "caller"]


def test_one_module_serves_many_threads():
    model = torch.nn.Sequential(torch.nn.Linear(8, 40), torch.nn.GELU(), torch.nn.Linear(40, 3)).eval()
    frozen, batches = jit.freeze(jit.script(model)), [torch.randn(1 + i % 7, 8) for i in range(80)]
    with ThreadPoolExecutor(6) as pool:
        assert_same(list(pool.map(frozen, batches)), [model(batch).detach() for batch in batches])


def test_threads_keep_each_others_appends():
    function, log, x = jit.script(lambda log, x: (log.append(1), x @ x)), [], torch.ones(100, 100)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: function(log, x), range(400)))
    assert len(log) == 400


def test_results_of_host_calls_are_released_during_the_call():
    results = []

    @torch.jit.ignore
    def advance(x):
        results.append(weakref.ref(result := x + 1))
        assert sum(reference() is not None for reference in results) <= 4
        return result

    def run(x):
        for _ in range(20):
            x = advance(x)
        return x

    assert jit.script(run)(torch.zeros(1)) == 20


def test_it_works_without_torch():
    program = """
import sys
import numpy as np
import rushlight
result = rushlight.CompilationUnit("def f(x):\\n    return x @ x.t(), torch.ones(1)\\n").f(np.ones((90, 90), "f4"))
assert "torch" not in sys.modules
assert all(isinstance(array, np.ndarray) for array in result) and (result[0] == 90).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_fork_and_exit_while_another_thread_is_in_a_call():
    program = """
import itertools, os, signal, threading, time
import numpy as np
import rushlight
f = rushlight.CompilationUnit("def f(x):\\n    return (x @ x).sum()\\n").f
def serve():
    for size in itertools.cycle(range(100, 300)):
        f(np.ones((size, size), "f4"))
threading.Thread(target=serve, daemon=True).start()
for _ in range(10):
    time.sleep(0.01)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(f(np.ones((64, 64), "f4")) != 64**3))
    assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
