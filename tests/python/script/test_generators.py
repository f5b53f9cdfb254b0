"""When a generator is closed, and what `yield from` passes on."""

import contextlib
import itertools

import pytest
import torch
from support import check
from torch import nn

import rushlight as jit


def rows(log, name="closed"):
    try:
        yield 1
        yield 2
    finally:
        log.append(name)


def until_the_return(log):
    items = rows(log)
    next(items)
    log.append("after")


def until_it_is_assigned_again(log):
    items = rows(log, "first")
    next(items)
    log.append("one")
    items = rows(log, "second")
    next(items)
    log.append("two")
    items = None
    log.append("three")


def until_it_is_deleted(log):
    items = rows(log)
    other = items
    next(items)
    del items
    log.append("one")
    del other
    log.append("two")


def in_containers_and_other_iterators(log):
    held = []
    held.append(rows(log))
    first, second = itertools.chain(rows(log)), (row for row in rows(log))
    log.append(next(held[0]) + next(first) + next(second))
    log.append("after")


def in_branches_and_loops(log):
    items = rows(log) if log else iter([1])
    for index in range(2):
        items = rows(log, index)
        for _ in items:
            break
        log.append("round")
    for _ in rows(log, "unnamed"):
        break
    log.append("after")


def take_one(items, log):
    next(items)
    log.append("taken")


def as_an_argument(log):
    take_one(rows(log), log)
    log.append("after")


def fails_midway(log):
    items = rows(log)
    next(items)
    log.append("raising")
    raise KeyError


def on_an_error(log):
    with contextlib.suppress(KeyError):
        fails_midway(log)
    log.append("after")


def echo(log):
    try:
        while (yield_count := len(log)) < 5:
            try:
                sent = yield yield_count
                log.append(sent)
            except KeyError:
                log.append("caught")
        return "result"
    finally:
        log.append("inner ended")


def relay(log, source):
    try:
        sent = yield "ready"
        log.append(sent)
        result = yield from source
        log.append(result)
        yield from [7, 8]
        return 9
    finally:
        log.append("outer ended")


def sends_and_throws(log):
    items = relay(log, echo(log))
    seen = [next(items), items.send("a"), items.send("b"), items.throw(KeyError()), next(items), items.send("c")]
    try:
        seen += [next(items), next(items)]
    except StopIteration as stop:
        seen.append(stop.value)
    log.append(seen)


def closes_and_fails(log):
    source = echo(log)
    items = relay(log, source)
    next(items), next(items), items.close()
    log.append(list(source))
    for source, method, argument in ((rows(log), "throw", IndexError), ([1, 2], "send", 1), ([1], "throw", IndexError)):
        items = relay(log, source)
        next(items), next(items)
        try:
            getattr(items, method)(argument)
        except (IndexError, AttributeError) as error:
            log.append(type(error).__name__)


class Logs(nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program

    def forward(self):
        log = []
        program = self.program
        program(log)
        return log


@pytest.mark.parametrize(
    "program",
    [
        until_the_return,
        until_it_is_assigned_again,
        until_it_is_deleted,
        in_containers_and_other_iterators,
        in_branches_and_loops,
        as_an_argument,
        on_an_error,
        sends_and_throws,
        closes_and_fails,
    ],
)
def test_the_order_of_events_is_pythons(program):
    module = Logs(program).eval()
    check(module)
    assert jit.freeze(jit.script(module))() == module()


def test_a_mode_lasts_as_long_as_its_generator():
    def without_gradients():
        with torch.no_grad():
            yield

    def modes():
        scope = without_gradients()
        next(scope)
        return torch.is_grad_enabled()

    assert jit.script(modes)() is modes() is False
    assert torch.is_grad_enabled()


def test_python_gets_what_a_generator_returns():
    items = jit.script(lambda: relay([], ()))()
    assert [next(items) for _ in range(3)] == ["ready", 7, 8]
    with pytest.raises(StopIteration) as stop:
        next(items)
    assert stop.value.value == 9
