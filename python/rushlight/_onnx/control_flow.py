"""Branches and loops that depend on the inputs, as ONNX's If and Loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from rushlight._onnx.arithmetic import cast, negation
from rushlight._onnx.checks import fixed, learn, require
from rushlight._onnx.graph import Body, Scope, add_node, current, fresh_name, inside
from rushlight._onnx.merging import Form, describe, join, lift, lower
from rushlight._onnx.values import BOOL, INT64, Operand, Raised, Refusal, Size, Value, example_of

_MOST_TRIES = 32


def _state(scope: Scope) -> dict[Any, Any]:
    return {**scope.variables, **scope.memory}


def _lift_all(forms: dict[Any, Form]) -> list[Any]:
    carriers: list[Any] = []
    scope = current().scope
    for key, form in forms.items():
        (scope.variables if isinstance(key, str) else scope.memory)[key] = lift(form, carriers)
    return carriers


def _lower_all(forms: dict[Any, Form], scope: Scope) -> list[Any]:
    state = _state(scope)
    with inside(scope):
        return [carrier for key, form in forms.items() for carrier in lower(form, state[key])]


def _describe_in(scope: Scope, value: Any) -> Form:
    with inside(scope):
        return describe(value)


def _merge(condition: Value, sides: list[Scope]) -> None:
    a, b = map(_state, sides)
    before = _state(current().scope)
    keys = [key for key in a if key in b and not (a[key] is b[key] and a[key] is before.get(key, before))]
    forms = {key: join(_describe_in(sides[0], a[key]), _describe_in(sides[1], b[key])) for key in keys}
    bodies = [Body(side.nodes, [], _lower_all(forms, side)) for side in sides]
    node = add_node("If", [cast(condition, BOOL)], [], then_branch=bodies[0], else_branch=bodies[1])
    node.outputs = [carrier.name for carrier in _lift_all(forms)]


def branch(condition: Value, if_true: Callable[[], None], if_false: Callable[[], None]) -> None:
    graph = current()
    place = graph.place
    sides = [graph.scope.nested(), graph.scope.nested()]
    endings: list[Refusal | Raised | None] = [None, None]
    for index, run in enumerate((if_true, if_false)):
        with inside(sides[index]):
            learn(condition, index == 0)
            try:
                run()
            except (Refusal, Raised) as ending:
                endings[index] = ending
        graph.place = place
        if isinstance(endings[0], Raised):
            require(negation(condition), str(endings[0]))
            return if_false()
    if isinstance(endings[1], Raised):
        require(condition, str(endings[1]))
        return if_true()
    refusal = endings[0] or endings[1]
    if refusal is None:
        try:
            return _merge(condition, sides)
        except Refusal as found:
            refusal = found
    taken = example_of(condition)
    if taken is None or endings[not taken] is not None:
        raise (refusal if taken is None else endings[not taken] or refusal)
    fixed(condition, f"a condition cannot stay open ({refusal})")
    return if_true() if taken else if_false()


def _sharing(forms: dict[Any, Form], before: Scope) -> int:
    """How much is known of what may share memory. It only grows."""
    roots = [leaf.roots for form in forms.values() for leaf in form.leaves() if leaf.roots]
    old = sum(root in before.memory or bool(getattr(root, "owner", "")) for some in roots for root in some)
    return old + sum(not a.isdisjoint(b) for a, b in itertools.combinations(roots, 2))


def repeat(count: Size | None, goes_on: Operand, run_round: Callable[[Value], Operand]) -> None:
    """`run_round` takes the round's number, and says whether another is to follow."""
    outer = current().scope
    before = _state(outer)
    forms: dict[Any, Form] = {}
    for _ in range(_MOST_TRIES):
        with inside(outer.nested()) as body:
            index = Value(fresh_name("round"), INT64, is_number=True, is_size=True)
            inputs = [index, Value(fresh_name("goes_on"), BOOL), *_lift_all(forms)]
            start = _state(body)
            again = cast(run_round(index), BOOL)
            end = _state(body)
        wider = dict(forms)
        for key in (key for key in before if end[key] is not start[key]):
            wider[key] = join(forms.get(key) or describe(before[key]), _describe_in(body, end[key]))
        if wider == forms and _sharing(wider, outer) == _sharing(forms, outer):
            break
        forms = wider
    else:
        raise Refusal("the types of a loop's variables do not settle")
    outputs = [again, *_lower_all(forms, body)]
    limits = [None if count is None else cast(count, INT64), cast(goes_on, BOOL)]
    node = add_node("Loop", [*limits, *_lower_all(forms, outer)], [], body=Body(body.nodes, inputs, outputs))
    node.outputs = [carrier.name for carrier in _lift_all(wider)]
