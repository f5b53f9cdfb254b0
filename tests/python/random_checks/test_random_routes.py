"""Random modules agree with eager PyTorch by every route. A trace may raise instead, where a guard fails.

RUSHLIGHT_TEST_SEEDS=first:last tries other ones, and `./dev check many_programs` as many as time allows.
"""

import functools
import os
from collections import Counter
from dataclasses import replace

import branching_programs
import hierarchy_programs
import pytest
import torch
from routes import GUARD_FAILED, REFUSED, draw_routes
from test_branching_programs import assert_agrees, observe, rehearse
from torch.utils._pytree import tree_map_only

import rushlight as jit

SEEDS = range(*map(int, os.environ.get("RUSHLIGHT_TEST_SEEDS", "0:6").split(":")))
STATE = ["total", "state", "count", "gain"]


class BranchingCase:
    """A module of `branching_programs`, with what eager PyTorch makes of its calls."""

    def __init__(self, seed):
        program = branching_programs.generate(seed)
        self.source, self.routes = program.source, draw_routes(seed, 1, freezes=not program.gradients)
        self.program = replace(program, form="frozen")  # so that no call changes the weight
        eager, self.expected = program.module(), []
        for call in program.calls:
            if rehearse(eager, self.program, call)[1] is None:
                seen = observe(eager, self.program, call) | {"state": eager.report()}
                self.expected.append((call, tree_map_only(torch.Tensor, lambda x: x.detach().clone(), seen)))

    def example(self):
        call = self.expected[0][0]
        return (*call.tensors(call.memory()), torch.tensor(call.index), *call.scalars)

    def check(self, route):
        program, counts = self.program, Counter()
        traces = route.has_guards or route.steps == ("compile",)
        if traces and (program.gradients == "inside" or not self.expected or self.expected[0][1]["error"]):
            return counts
        initial = program.module().report()
        try:
            with torch.set_grad_enabled(bool(program.gradients)):
                module, inner = route.follow(program.module(), self.example, [*STATE, "report"])
        except jit.Error as error:
            if REFUSED not in str(error) and not (route.has_guards and GUARD_FAILED in str(error)):
                raise
            return Counter(["routes refused"])
        set_state(inner, initial)
        for number, (call, expected) in enumerate(self.expected):
            actual = observe(inner, program, call, module)
            if traces and actual["error"] is not None and "try:" in program.source:
                counts["calls stopped, since a trace has no handlers"] += 1
            elif route.has_guards and GUARD_FAILED in str(actual["error"]):
                counts["calls stopped by a guard"] += 1
            elif traces and expected["error"] is not None:
                assert_agrees({"error": actual["error"]}, {"error": expected["error"]}, f"call {number}, {call}")
            else:
                assert_agrees(actual | {"state": inner.report()}, expected, f"call {number}, {call}")
                counts[f"calls right, by {route.steps[0]}"] += 1
                continue
            set_state(inner, expected["state"])
        return counts


def set_state(module, report):
    total, state, module.count, module.gain = report
    with torch.no_grad():
        module.total.copy_(total)
    module.state = state.clone()


class HierarchyCase:
    """A module of `hierarchy_programs`. Each route gets classes of its own."""

    def __init__(self, seed):
        self.program = hierarchy_programs.generate(seed)
        self.source, self.routes = self.program.source, draw_routes(seed, 2, ends_in_torch=True)

    @torch.no_grad()
    def check(self, route):
        program, counts = self.program, Counter()
        theirs, ours = program.scope(), program.scope()
        eager, has_state = theirs["model"], "level +=" in program.source
        may_stop = route.has_guards and (has_state or "if x." in program.source)

        def example():
            """A trace has the effects of one call."""
            eager(hierarchy_programs.argument(*program.calls[0]))
            return (hierarchy_programs.argument(*program.calls[0]),)

        def compare(call):
            expected = eager(hierarchy_programs.argument(*call))
            with torch.jit.optimized_execution(False):
                actual = module(hierarchy_programs.argument(*call))
            assert torch.equal(actual, expected), f"call {call}, edits {done}: {actual} instead of {expected}"
            counts[f"calls of hierarchies right{' after an edit' * bool(done)}, by {route.steps[0]}"] += 1

        done = []
        try:
            module, _ = route.follow(ours["model"], example)
            for call in program.calls:
                compare(call)
            for edit in program.edits if "torch.jit" not in route.steps else ():
                for scope in (ours,) if route.fixes_state else (ours, theirs):
                    exec(edit, scope)
                done.append(edit)
                may_stop |= route.has_guards and not route.fixes_state
                compare(program.calls[0])
        except (RuntimeError, torch.jit.Error) as error:
            if not (may_stop and GUARD_FAILED in str(error)) and not (has_state and REFUSED in str(error)):
                raise
            counts["hierarchies stopped by a guard or refused"] += 1
        return counts


@functools.cache
def check_seed(kind, seed):
    case, counts = kind(seed), Counter()
    print(case.source)
    for route in case.routes:
        print(route)
        counts += case.check(route)
    return counts


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [BranchingCase, HierarchyCase])
def test_every_route(kind, seed):
    check_seed(kind, seed)


def test_the_routes_reach_what_they_are_meant_to():
    counts = sum((check_seed(kind, seed) for kind in (BranchingCase, HierarchyCase) for seed in range(6)), Counter())
    wanted = [
        f"calls{of} right, by {first}" for of in ("", " of hierarchies") for first in ("script", "trace", "compile")
    ]
    assert [name for name in [*wanted, "calls stopped by a guard"] if not counts[name]] == []
