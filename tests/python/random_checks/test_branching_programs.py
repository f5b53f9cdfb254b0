"""Random modules agree with eager PyTorch over a series of calls, in results, errors, state and gradients.

RUSHLIGHT_TEST_SEEDS=first:last tries other ones, and `./dev check many_programs` as many as time allows.
"""

import copy
import functools
import os
import sys
from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from branching_programs import generate
from referee import Referee, Undecided
from reloading import load_here, saved
from support import strides_that_matter

import rushlight as jit
from rushlight import _native

SEEDS = range(*map(int, os.environ.get("RUSHLIGHT_TEST_SEEDS", "0:210").split(":")))
# PyTorch refuses these, where compiled code goes on or raises later. The docs list them.
REFUSALS = ["modified by an inplace operation", "leaf Variable", "is a view and", "single memory location"]


def compile_as(form, module):
    scripted = jit.script(module, optimize=form != "plain")
    if form == "frozen":
        return jit.freeze(scripted, ["total", "state", "count", "gain", "report"])
    return load_here(saved(scripted)[0]) if form == "loaded" else scripted


def differentiate(results, leaves, order):
    """The gradients of a weighted sum of the results, and then those of a sum of these."""
    found = []
    for step in range(order):
        results = [result for result in results if result.requires_grad]
        seeds = [(torch.arange(x.numel()) % 5 / 2 - 0.75).view(x.shape).to(x.dtype) for x in results]
        if results:
            results = torch.autograd.grad(results, leaves, seeds, create_graph=step + 1 < order, materialize_grads=True)
        found += results or [torch.zeros_like(leaf) for leaf in leaves]
    return found


def observe(module, program, call, outer=None):
    """All that the caller can see of one call. It is made to `outer`, if the module is inside one."""
    memory = call.memory()
    leaves = []
    if program.gradients == "outside":
        leaves = [base.requires_grad_() for base in memory if base.is_floating_point()]
        memory = [base.clone() for base in memory]
    tensors = call.tensors(memory)
    if program.gradients == "inside":
        tensors = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
        leaves = [x for x in tensors if x.requires_grad]
    if program.gradients:
        leaves.append(module.weight)
        module.weight.grad = None
    if call.edit and (program.form != "frozen" or "weight" not in call.edit):
        with torch.no_grad():
            exec(call.edit, {"m": module})

    seen = {"error": None}
    with torch.set_grad_enabled(bool(program.gradients)):
        try:
            results, seen["k"], sums = (module if outer is None else outer)(
                *tensors, torch.tensor(call.index), *call.scalars
            )
        except (RuntimeError, LookupError, ArithmeticError, ValueError, TypeError, AttributeError) as error:
            seen["error"] = error
        else:
            seen |= {"results": results, "sums": sums, "strides": [strides_that_matter(x) for x in results]}
            seen["aliases"] = [[is_over(x, base) for base in memory + results] for x in results]
            if program.gradients:
                seen["gradients"] = differentiate(results + sums, leaves, program.order)
    seen["grad"] = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
    return seen | {"memory": memory}


def is_over(x, y):
    return bool(x.numel() and y.numel()) and x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr()


@contextmanager
def watching(on_event):
    """Shows each line and each exception of a program."""
    previous = sys.gettrace()

    def trace(frame, event, argument):
        if frame.f_code.co_filename != "<program>":
            return None
        on_event(event, frame.f_lineno, argument)
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def rehearse(module, program, call):
    """Makes the call on a copy. Gives the lines that it ran, or else the reason to leave it out."""
    module, referee, lines, errors = copy.deepcopy(module), Referee(), set(), []

    def on_event(event, line, argument):
        lines.add(line)
        if event == "exception":
            errors.append(str(argument[1]))

    try:
        with referee, watching(on_event):
            observe(module, program, call)
    except Undecided:
        pass
    except RuntimeError as error:
        errors.append(str(error))
        if not referee.objection and not any(words in str(error) for words in REFUSALS):
            raise
    if referee.objection:
        return None, referee.objection
    if any(words in error for words in REFUSALS for error in errors):
        return None, "PyTorch refuses a write"
    if any(x.requires_grad or not referee.is_exact(x) for x in (module.state, module.total)):
        return None, "state that is rounded or has a history"
    return lines, None


def assert_agrees(got, want, where):
    if isinstance(want, dict):
        assert_same_error(got["error"], want["error"], where)
        for key in want.keys() - {"error"}:
            assert_agrees(got[key], want[key], f"{where}, {key}")
    elif isinstance(want, (list, tuple)):
        assert len(got) == len(want), f"{where}: {got} instead of {want}"
        for index, pair in enumerate(zip(got, want, strict=True)):
            assert_agrees(*pair, f"{where}[{index}]")
    elif isinstance(want, torch.Tensor):
        got, want = got.detach(), want.detach()
        if got.dtype == want.dtype and torch.equal(got, want):
            return
        single = want.dtype in (torch.float32, torch.float64)
        tolerance = {"rtol": 1e-4, "atol": 1e-4 * max(1, want.abs().max()) if want.numel() else 0} if single else {}
        torch.testing.assert_close(got, want, msg=lambda text: f"{where}: {text}", **tolerance)
    else:
        assert (type(got), got) == (type(want), want), f"{where}: {got!r} instead of {want!r}"


def assert_same_error(got, want, where):
    # PyTorch picks between these two by the path that its kernel takes.
    kind = (IndexError, RuntimeError) if isinstance(want, (IndexError, RuntimeError)) else type(want)
    assert isinstance(got, kind) and "internal error" not in str(got), f"{where}: {got!r} instead of {want!r}"


def count_paths(program, paths):
    """How many calls met each kind of exit, and how many conditions went both ways."""
    counts, lines = Counter(), [line.strip() for line in program.source.splitlines()]
    for number, line in enumerate(lines[5:-1], 6):
        word = line.split()[0]
        if word in ("break", "continue", "return", "for", "while"):
            counts[f"calls with {word}"] += sum(number in path for path in paths)
        elif word == "except":
            counts["calls with a handler"] += sum(number + 1 in path for path in paths)
        elif word == "if":
            counts["conditions"] += 1
            counts["conditions gone both ways"] += len({number + 1 in path for path in paths if number in path}) == 2
        elif ".backward(" in line or "autograd.grad(" in line:
            counts["calls with gradients inside"] += sum(number in path for path in paths)
    return counts


def check_program(program):
    """Gives counts of what the calls have reached."""
    eager, counts, paths, shapes = program.module(), Counter(), [], set()
    compiled = {form: compile_as(form, program.module()) for form in ("plain", program.form)}
    for number, call in enumerate(program.calls):
        lines, objection = rehearse(eager, program, call)
        if objection:
            counts[f"calls left out: {objection}"] += 1
            continue
        paths.append(lines)
        expected = observe(eager, program, call) | {"state": eager.report()}
        for form, module in compiled.items():
            replayed, actual = _native.replayed_calls(), observe(module, program, call)
            counts[f"calls replayed, {form}"] += _native.replayed_calls() - replayed
            assert_agrees(actual | {"state": module.report()}, expected, f"call {number}, {call}\n{form}")
        counts["calls"] += 1
        sizes = tuple(dict.fromkeys(sizes for sizes, _ in call.bases))
        counts["calls with new shapes"] += bool(shapes) and sizes not in shapes
        shapes.add(sizes)
        counts["calls that raise"] += expected["error"] is not None
        counts[f"calls with derivatives of order {program.order}"] += "gradients" in expected
    return counts + count_paths(program, paths)


@functools.cache
def check_seed(seed):
    program = generate(seed)
    print(program.source)
    return check_program(program)


@pytest.mark.parametrize("seed", SEEDS)
def test_branching_program(seed):
    check_seed(seed)


def test_the_programs_reach_what_they_are_meant_to():
    counts = sum(map(check_seed, range(40)), Counter())
    kinds = ["for", "while", "break", "continue", "return", "a handler", "new shapes", "gradients inside"]
    wanted = [f"calls with {kind}" for kind in [*kinds, "derivatives of order 1", "derivatives of order 2"]]
    wanted += [f"calls replayed, {form}" for form in ("scripted", "frozen", "loaded")]
    assert [name for name in [*wanted, "calls that raise", "conditions gone both ways"] if not counts[name]] == []
    assert counts["calls"] > 5 * sum(count for name, count in counts.items() if name.startswith("calls left out"))
