"""A function under `lru_cache` runs just when eager would run it."""

import functools

import pytest
import torch
from calling import frozen
from reloading import load_here, load_in_torch, run_alone, saved
from torch.testing import assert_close

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:only Rushlight can load")

X = torch.arange(4.0)


def loaded(function):
    return load_here(jit.script(function).save_to_buffer())


def loaded_again(function):
    return load_here(load_here(frozen(function).save_to_buffer()).save_to_buffer())


each_form = pytest.mark.parametrize("make", [jit.script, frozen, loaded, loaded_again])


def counter(**settings):
    """A cached function that gives the number of its misses."""
    misses = []

    @functools.lru_cache(**settings)
    def count(*args, **kwargs):
        misses.append(None)
        return len(misses)

    return count


@each_form
def test_a_computed_tensor_is_a_key(make):
    count = counter()

    def f(x):
        y = x + 1
        return count(y), count(y), count(x + 1), count(key=(y, 1)), count(key=(y, 1))

    compiled = make(f)
    for start in range(0, 12, 3):
        assert compiled(X) == tuple(start + step for step in (1, 1, 2, 3, 3))


@each_form
def test_a_tensor_that_outlives_the_call_is_a_key(make):
    count, state = counter(), {"kept": None}

    def f(x):
        if state["kept"] is None:
            state["kept"] = x * 2
        return count(state["kept"])

    compiled = make(f)
    assert [compiled(X) for _ in range(5)] == [1] * 5


@each_form
def test_an_argument_is_a_key(make):
    count = counter()

    def f(x):
        return count(x)

    compiled, other = make(f), X.clone()
    assert [compiled(x) for x in (X, X, other, X, other)] == [1, 1, 2, 1, 2]


@each_form
def test_a_result_that_comes_back_is_the_same_key(make):
    count = counter()

    def f(x):
        y = x + 1
        return count(x), count(y), y

    compiled = make(f)
    *first, y = compiled(X)
    assert first == [1, 2] and compiled(y)[:2] == (2, 3)


def test_gradients_pass_through_a_miss():
    square = functools.cache(lambda x: x * x)

    def f(x):
        y = x + 1
        return (square(y) + square(y)).sum()

    x = X.clone().requires_grad_()
    assert_close(torch.autograd.grad(jit.script(f)(x), x)[0], 4 * (X + 1))


@pytest.mark.parametrize("settings", [{"maxsize": size} for size in (0, 1, 2, 3, None)] + [{"typed": True}])
def test_a_file_goes_on_from_the_cache_as_it_is(settings):
    count = counter(**settings)

    def f(x):
        size = len(x)
        return count(1), count(size), count(float(size)) if size == 2 else count(1, by=size)

    for size in (3, 2, 1):
        f(X[:size])
    archive = jit.script(f).save_to_buffer()
    inputs = [X[:size] for size in (1, 1, 3, 4, 2, 3, 2, 1)]
    results = run_alone(archive, [("forward", (x,)) for x in inputs])
    assert [result for result, _ in results] == [f(x) for x in inputs]


@each_form
def test_a_result_keeps_its_identity(make):
    @functools.cache
    def notes(size):
        return [torch.rand(size)]

    def f(x):
        notes(len(x)).append(x)
        return len(notes(len(x))), notes(4) is notes(len(x)), notes(4)[0]

    first = f(X)[2]
    compiled = make(f)
    assert [compiled(x)[:2] for x in (X, X[:1], X, X[:1])] == [(3, True), (2, False), (4, True), (3, False)]
    assert_close(compiled(X)[2], first)


def test_a_known_result_may_be_changed():
    notes = functools.cache(lambda: [])

    def f(x):
        notes().append(1)
        return len(notes())

    f(X)
    compiled = loaded(f)
    assert [compiled(X) for _ in range(3)] == [2, 3, 4]


def test_saving_and_freezing_call_nothing():
    count = counter()

    def f(x):
        return x + count(1) if x.sum() < 0 else x

    archive = frozen(f).save_to_buffer()
    assert count.cache_info().misses == 0
    assert_close(load_here(archive)(-X), 1 - X)


def test_hits_are_constants_for_torch_jit():
    noise = functools.cache(lambda size: torch.rand(size))

    def f(x):
        return x + noise(4)

    want = f(X)
    archive, is_portable = saved(jit.script(f))
    assert is_portable
    assert_close(load_in_torch(archive)(X), want)
